// One message on the page, with what can be done to it.

import { current, showVersion, update } from "./chats.js";
import { button, copyButton, counted, el, icon, iconButton, redraw } from "./dom.js";
import { edit } from "./editor.js";
import { Markdown } from "./markdown.js";
import { lastName, whereabouts } from "./models.js";
import { answer, stateOf, write } from "./replies.js";
import { isBlind, mayAnswer } from "./sight.js";
import { messages } from "./store.js";
import { gallery } from "./thumbnails.js";

// The server's advice to programs, for which the page has a button.
const OVERFLOW_ADVICE = /\. To drop old turns.*/;

/** Steps between the messages that a retry or an edit has left in one place. */
function versionSwitch(message, versions, busy) {
  if (versions.length < 2) return undefined;
  const at = versions.findIndex((each) => each.id === message.id);
  const step = (name, label, version) => {
    const isOff = busy || !version;
    const element = iconButton(name, label, () => isOff || showVersion(current(), version));
    return Object.assign(element, { ariaDisabled: String(isOff) });
  };
  return el(
    "span",
    { className: "versions" },
    step("left", "Previous version", versions[at - 1]),
    `${at + 1} / ${versions.length}`,
    step("right", "Next version", versions[at + 1]),
  );
}

export class Question {
  #footer = el("footer");
  #message;

  constructor(message) {
    this.#message = message;
    this.element = el(
      "article",
      { className: "user", ariaLabel: "You" },
      message.pictures?.length && gallery(message.pictures),
      message.content.trim() && el("div", { className: "bubble", dir: "auto" }, message.content),
      this.#footer,
    );
  }

  update(message, { versions, busy }) {
    redraw(this.#footer, [versions.length, busy], () => [
      versionSwitch(message, versions, busy),
      message.content && copyButton("Copy message", () => message.content),
      !busy && iconButton("edit", "Edit", () => this.edit()),
    ]);
  }

  edit() {
    if (this.#footer.isConnected) edit(this.element, this.#message);
  }
}

export class Reply {
  #thought = new Markdown();
  #text = new Markdown();
  #summary = el("span");
  #fold = el("details", {}, el("summary", {}, icon("right"), this.#summary), this.#thought.element);
  #status = el("div", { className: "status" });
  #footer = el("footer");
  element = el(
    "article",
    { className: "assistant", ariaLabel: "Reply" },
    this.#fold,
    this.#text.element,
    this.#status,
    this.#footer,
  );

  update(message, { versions, busy, isLast }) {
    const state = stateOf(message);
    const isWriting = state === "writing";
    const isEmpty = !message.content && !message.thinking;
    const isLoaded = isWriting && Boolean(whereabouts(message.model)?.where);
    this.element.ariaBusy = String(isWriting);
    this.#updateThought(message, isWriting && !message.content);
    redraw(this.#status, [state, isEmpty, isLoaded, isLast && !busy], () =>
      isWriting
        ? [isEmpty && waiting(message, isLoaded)]
        : [ending(message, state, isLast && !busy)],
    );
    redraw(this.#footer, [state, versions.length, busy], () =>
      isWriting ? [] : this.#actions(message, versions, busy),
    );
    return this.#text.show(message.content, isWriting);
  }

  retryRendering() {
    this.#text.retry();
    this.#thought.retry();
  }

  #updateThought(message, isThinking) {
    const seconds = Math.max(1, Math.round((message.thinkingMs ?? 0) / 1000));
    const label = isThinking ? "Thinking…" : `Thought for ${counted(seconds, "second")}`;
    redraw(this.#summary, label, () => [label]);
    this.#summary.className = isThinking ? "waiting" : "";
    this.#fold.hidden = !message.thinking?.trim();
    this.#fold.ontoggle = () => this.#fold.open && this.#thought.show(message.thinking, isThinking);
    this.#fold.ontoggle();
  }

  #actions(message, versions, busy) {
    return [
      message.content && copyButton("Copy reply", () => message.content),
      !busy && iconButton("retry", "Retry", () => retry(message)),
      versionSwitch(message, versions, busy),
      facts(message),
    ];
  }
}

function retry({ parent }) {
  if (mayAnswer(current(), parent)) answer(current(), parent);
}

/** What is said until the first token. */
function waiting({ parent, model }, isLoaded) {
  const count = isBlind(model) ? 0 : messages.get(parent)?.pictures?.length;
  const reading = count ? `Reading ${counted(count, "picture")}…` : "Reading…";
  return el("p", { className: "waiting" }, isLoaded ? reading : "Loading the model…");
}

function facts({ model, usage }) {
  const name = el("span", { className: "name" }, lastName(model ?? ""));
  if (!usage) return el("span", { className: "facts" }, name);
  const title = [
    `Prompt: ${counted(usage.prompt, "token")}, ${usage.cached.toLocaleString()} of them cached`,
    `First token after ${usage.wait.toFixed(2)} s`,
  ].join("\n");
  const speed = usage.reply > 1 && el("span", {}, `${usage.speed.toFixed(1)} tokens/s`);
  return el(
    "span",
    { className: "facts", title },
    speed,
    el("span", {}, counted(usage.reply, "token")),
    name,
  );
}

/** What is said under a reply that did not end well. */
function ending(message, state, canAct) {
  const carryOn = () =>
    mayAnswer(current(), message.parent, [], message.model) &&
    write(current(), messages.get(message.id));
  const cure = message.content
    ? button("Continue", carryOn)
    : button("Try again", () => retry(message));
  if (state === "failed") {
    const canShorten = OVERFLOW_ADVICE.test(message.error) && messages.get(message.parent)?.parent;
    const shorten = button("Leave out the oldest turns", () => {
      update(current(), { settings: { ...current().settings, truncate: true } });
      cure.click();
    });
    const text = message.error.replace(OVERFLOW_ADVICE, ".");
    const properties = { className: "failure", role: "alert" };
    return el("div", properties, el("p", {}, text), canAct && (canShorten ? shorten : cure));
  }
  const text = {
    stopped: "Stopped before the end.",
    cut: "Cut off at the length limit.",
    done: !message.content && "The model gave no answer.",
  }[state];
  return text && el("div", { className: "ending" }, el("p", {}, text), canAct && cure);
}
