// A conversation is a tree of messages, so a retry or an edit adds a branch and loses nothing.
// Its `leaf` is the last message of the branch that is shown.

import { changed } from "./changes.js";
import { onDevice } from "./preferences.js";
import { chats, messages, newId, save } from "./store.js";

const LONGEST_TITLE = 60;

export const usualSettings = () => ({ system: "", options: {}, think: null, truncate: false });

// It is stored once it has a message.
let blank;

export function current() {
  blank ??= {
    id: newId(),
    model: onDevice.get("model"),
    settings: onDevice.get("settings") ?? usualSettings(),
  };
  return chats.get(location.hash.slice(1)) ?? blank;
}

export function show(id = "") {
  location.hash = id;
  changed("chats");
}

export function update(chat, changes) {
  const latest = Object.assign(chats.get(chat.id) ?? chat, changes);
  if (chats.has(chat.id)) save([latest]);
  changed("chats");
}

/** Sets the current conversation's model or settings, which new ones then start with. */
export function prefer(name, value) {
  update(current(), { [name]: value });
  blank[name] = value;
  onDevice.set(name, value);
}

export function append(chat, parent, fields) {
  const message = { id: newId(), chat: chat.id, parent, created: Date.now(), ...fields };
  chat.title ??= titleOf(message.content.trim() || message.pictures[0].name);
  save([message, Object.assign(chat, { leaf: message.id, updated: message.created })]);
  if (chat === blank) {
    blank = undefined;
    show(chat.id);
    navigator.storage?.persist(); // Or the browser may evict the conversations to make room.
  }
  return message;
}

function titleOf(text) {
  const characters = [...text.trim().slice(0, 1000).replace(/\s+/g, " ")];
  return characters.slice(0, LONGEST_TITLE).join("") + (characters[LONGEST_TITLE] ? "…" : "");
}

export function messagesOf(chat) {
  const own = [...messages.values()].filter((message) => message.chat === chat.id);
  return own.sort((a, b) => a.created - b.created);
}

/** The messages from the first to this one. */
export function branch(id) {
  const found = new Set();
  for (let at = messages.get(id); at && !found.has(at); at = messages.get(at.parent)) found.add(at);
  return [...found].reverse();
}

/** Shows the branch through this message that was written last. */
export function showVersion(chat, message) {
  const below = new Set([message.id]);
  for (const each of messagesOf(chat)) if (below.has(each.parent)) below.add(each.id);
  update(chat, { leaf: [...below].at(-1) });
}

addEventListener("hashchange", () => changed("chats"));
