// The messages of the current conversation, and keeping their end in view.

import { watch } from "./changes.js";
import { branch, current, messagesOf } from "./chats.js";
import { byId } from "./dom.js";
import { Question, Reply } from "./message.js";
import { failure } from "./models.js";
import { isBusy } from "./replies.js";
import { messages } from "./store.js";

const NEAR_END_PX = 24;

const [scroller, thread, toEnd] = ["scroller", "thread", "to-end"].map(byId);
let views = new Map();
let places = new Map();
let shownChat;
let follows = true;
let lastTop = 0;

function update() {
  const chat = current();
  const path = branch(chat.leaf);
  const siblings = Map.groupBy(messagesOf(chat), (message) => message.parent ?? "");
  const busy = isBusy(chat);
  const old = views;
  const viewOf = (message) =>
    old.get(message.id) ?? (message.role === "user" ? new Question(message) : new Reply());
  const placeOf = (message) => ({
    versions: siblings.get(message.parent ?? ""),
    busy,
    isLast: message === path.at(-1),
  });
  views = new Map(path.map((message) => [message.id, viewOf(message)]));
  places = new Map(path.map((message) => [message.id, placeOf(message)]));

  const hadFocus = thread.contains(document.activeElement);
  for (const [id, view] of old) if (!views.has(id)) view.element.remove();
  for (const [id, view] of views) if (!old.has(id)) thread.append(view.element);
  // The last first, since those are in view.
  for (const message of path.toReversed())
    views.get(message.id).update(message, places.get(message.id));
  if (hadFocus && !thread.contains(document.activeElement)) {
    const firstNew = [...views].find(([id]) => !old.has(id))?.[1].element;
    (firstNew?.querySelector(".versions button") ?? scroller).focus({ preventScroll: true });
  }
  if (chat.id !== shownChat || (busy && !old.has(chat.leaf))) follow();
  shownChat = chat.id;
  document.title = chat.title ? `${chat.title} – Surefoot` : "Surefoot";
}

/** For each token, so it looks only at the message that is being written. */
function updateLast() {
  const { leaf } = current();
  views.get(leaf)?.update(messages.get(leaf), places.get(leaf));
}

function follow() {
  follows = true;
  scroller.scrollTop = scroller.scrollHeight;
}

const distanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

export function editLastQuestion() {
  if (!isBusy(current())) [...views.values()].findLast((view) => view instanceof Question)?.edit();
}

export function start() {
  watch(["chats", "messages", "models"], update);
  watch(["text"], updateLast);
  watch(["models"], () => {
    if (!failure) for (const view of views.values()) view.retryRendering?.();
  });
  toEnd.onclick = follow;
  scroller.onscroll = () => {
    if (distanceToEnd() < NEAR_END_PX) follows = true;
    else if (scroller.scrollTop < lastTop) follows = false;
    lastTop = scroller.scrollTop;
    toEnd.hidden = follows;
  };
  // Whoever unfolds a thought wants to read it from its start.
  thread.onclick = ({ target }) => {
    if (target.closest("summary") && !isBusy(current())) follows = false;
  };
  const resizes = new ResizeObserver(() => follows && follow());
  resizes.observe(thread);
  resizes.observe(scroller);
}
