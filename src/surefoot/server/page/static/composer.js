// The box in which a message is written, and the gauge of the context under it.

import { watch } from "./changes.js";
import { branch, current } from "./chats.js";
import { byId, el, fitHeight, hasKeyboard, isSending, redraw, toast } from "./dom.js";
import { openModels } from "./model_dialog.js";
import { chosen, whereabouts } from "./models.js";
import { inTab } from "./preferences.js";
import { ask, isBusy, isRunning, stop } from "./replies.js";
import { editLastQuestion } from "./thread.js";

const [draft, sendButton, stopButton] = ["draft", "send", "stop"].map(byId);
let draftKey;

function send() {
  const chat = current();
  if (!draft.value.trim() || isRunning(chat)) return;
  if (isBusy(chat)) return toast("Another tab is still writing this conversation's reply.");
  if (!chosen()) return openModels();
  ask(chat, chat.leaf, draft.value.trimEnd());
  draft.value = "";
  noteDraft();
}

function noteDraft() {
  inTab.set(draftKey, draft.value || undefined);
  sendButton.disabled = !draft.value.trim();
  fitHeight(draft);
}

function update() {
  const chat = current();
  const key = `draft:${chat.leaf ? chat.id : ""}`;
  if (key !== draftKey) {
    draftKey = key;
    draft.value = inTab.get(key) ?? "";
    noteDraft();
    if (hasKeyboard() && !document.activeElement.closest("#chats")) draft.focus();
  }
  sendButton.hidden = isRunning(chat);
  stopButton.hidden = !isRunning(chat);

  const usage = branch(chat.leaf).findLast((message) => message.usage)?.usage;
  const max = whereabouts(chosen())?.context_length ?? usage?.limit;
  const value = usage && Math.min(usage.prompt + usage.reply, max ?? Infinity);
  redraw(byId("context"), [value, max], () =>
    value && max
      ? [
          el("meter", { max, value, high: 0.85 * max, optimum: 0, ariaLabel: "Context used" }),
          `${value.toLocaleString()} of ${max.toLocaleString()} tokens of context`,
        ]
      : [],
  );
}

export function start() {
  watch(["chats", "messages", "models"], update);
  draft.oninput = noteDraft;
  draft.onkeydown = (event) => {
    if (isSending(event)) send();
    else if (event.key === "ArrowUp" && !draft.value) editLastQuestion();
    else return;
    event.preventDefault();
  };
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
    if (hasKeyboard()) draft.focus();
  };
  stopButton.onclick = () => stop(current().id);
  addEventListener("resize", () => fitHeight(draft));
}
