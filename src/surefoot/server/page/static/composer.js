// The box in which a message is written, and the gauge of the context under it.

import { chooseFiles, receiveFiles } from "./attaching.js";
import { changed, watch } from "./changes.js";
import { branch, current, update as updateChat } from "./chats.js";
import { button, byId, el, fill, fitHeight, hasKeyboard, isSending, redraw, toast } from "./dom.js";
import { openModels } from "./model_dialog.js";
import { chosen, lastName, whereabouts } from "./models.js";
import { freeAbandoned, picturesOf, withoutBytes } from "./pictures.js";
import { inTab } from "./preferences.js";
import { ask, isBusy, isRunning, stop } from "./replies.js";
import { isBlind, obstacle } from "./sight.js";
import { chats } from "./store.js";
import { editLastQuestion } from "./thread.js";
import { Tray } from "./tray.js";

const [form, draft, sendButton, stopButton] = ["composer", "draft", "send", "stop"].map(byId);
// Each conversation has its own unsent pictures, by its draft's key.
const trays = new Map();
let draftKey;

const keyOf = (chat) => `draft:${chat.leaf ? chat.id : ""}`;
const attached = () => inTab.get("attached") ?? {};

export function tray(key = keyOf(current())) {
  const note = () => {
    const pictures = trays.get(key).pictures.map(withoutBytes);
    inTab.set("attached", { ...attached(), [key]: pictures.length ? pictures : undefined });
    changed("draft");
  };
  if (!trays.has(key)) {
    trays.set(key, new Tray(attached()[key] ?? [], draft, note));
    trays.get(key).holdBytes();
  }
  return trays.get(key);
}

/** The draft, or else an `opener`, with the attached pictures once they are ready. */
export async function send(opener) {
  const sent = tray();
  if (!(await sent.isReady()) || sent !== tray()) return;
  const chat = current();
  const text = (opener ?? draft.value).trimEnd();
  if (!(text || sent.size) || isRunning(chat)) return;
  if (isBusy(chat)) return toast("Another tab is still writing this conversation's reply.");
  if (!chosen()) return openModels();
  if (obstacle(chat, chat.leaf, sent.pictures))
    return byId("sight").querySelector("button")?.focus();
  ask(chat, chat.leaf, text, sent.take());
  if (!opener) draft.value = "";
  noteDraft();
}

function noteDraft() {
  inTab.set(draftKey, draft.value || undefined);
  fitHeight(draft);
  updateSendButton();
}

function updateSendButton() {
  sendButton.disabled =
    !byId("sight").matches("[hidden], .agreed") || !(draft.value.trim() || tray().size);
}

/** Says that the model cannot see, as soon as that matters. */
function updateSight(chat) {
  const notice = byId("sight");
  const reason = obstacle(chat, chat.leaf, tray().pictures);
  const isAgreed = !reason && isBlind(chosen()) && picturesOf(branch(chat.leaf)).length > 0;
  const text = isAgreed
    ? `${lastName(chosen())} gets this conversation without its pictures.`
    : reason;
  // Either cure removes its own button.
  const cure = (label, act) =>
    button(label, () => {
      if (hasKeyboard()) draft.focus();
      act();
    });
  const agree = () => updateChat(current(), { leavesOutPictures: true });
  notice.hidden = !text;
  notice.className = isAgreed ? "agreed" : "";
  redraw(notice, [text], () => [
    el("p", {}, text),
    cure("Choose a model", openModels),
    reason && !tray().pictures.length && cure("Go on without them", agree),
  ]);
}

function update() {
  const chat = current();
  const key = keyOf(chat);
  if (key !== draftKey) {
    draftKey = key;
    draft.value = inTab.get(key) ?? "";
    fill(byId("attached"), tray().element);
    fitHeight(draft);
    if (hasKeyboard() && !document.activeElement.closest("#chats")) draft.focus();
  }
  updateSight(chat);
  updateSendButton();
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
  const drafts = attached();
  watch(["chats", "messages", "models", "draft"], update);
  receiveFiles(form, draft, tray);
  byId("attach").onclick = () => chooseFiles(form);
  freeAbandoned([{}, ...chats.values()].flatMap((chat) => drafts[keyOf(chat)] ?? []));
  draft.oninput = noteDraft;
  draft.onkeydown = (event) => {
    if (isSending(event)) send();
    else if (event.key === "ArrowUp" && !draft.value) editLastQuestion();
    else return;
    event.preventDefault();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    send();
    if (hasKeyboard()) draft.focus();
  };
  stopButton.onclick = () => stop(current().id);
  addEventListener("resize", () => fitHeight(draft));
}
