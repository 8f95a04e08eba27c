// The list of conversations, and searching them.

import { watch } from "./changes.js";
import { branch, current, messagesOf, show, showVersion, update } from "./chats.js";
import { button, byId, el, fill, hasKeyboard, iconButton, redraw, toast } from "./dom.js";
import { free, picturesOf } from "./pictures.js";
import { onDevice } from "./preferences.js";
import { stop } from "./replies.js";
import { chats, messages, remove, save, savePictures } from "./store.js";

const DAY_MS = 86_400_000;

const [app, list, search] = ["app", "chats", "search"].map(byId);
// There, the list lies over the conversation. layout.css has the same width.
const narrow = matchMedia("(max-width: 760px)");

function setOpen(isOpen) {
  app.classList.toggle("with-sidebar", isOpen);
  byId("toggle-sidebar").ariaExpanded = String(isOpen);
}

const settle = () => setOpen(!narrow.matches && !onDevice.get("hides sidebar"));

export function toggleSidebar() {
  const isOpen = app.classList.contains("with-sidebar");
  if (!narrow.matches) onDevice.set("hides sidebar", isOpen);
  setOpen(!isOpen);
}

export function startSearch() {
  setOpen(true);
  search.focus();
  search.select();
}

export function newChat() {
  show();
  settle();
  if (hasKeyboard()) byId("draft").focus();
}

function ageOf({ updated }) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - updated) / DAY_MS);
  return days <= 0 ? "Today" : days === 1 ? "Yesterday" : days <= 7 ? "Last 7 days" : "Earlier";
}

/** By conversation, a message that has the pattern. Every version of each is searched. */
function hitsOf(pattern) {
  const hits = [...messages.values()].filter((message) => pattern.test(message.content));
  return new Map(hits.map((message) => [message.chat, message]));
}

function excerpt({ content }, pattern) {
  const { index, 0: found } = pattern.exec(content);
  const before = (index > 14 ? "…" : "") + content.slice(Math.max(index - 14, 0), index);
  const end = index + found.length;
  return el("small", {}, before, el("mark", {}, found), content.slice(end, end + 60));
}

function row({ id, title }, hit, pattern) {
  const link = el(
    "a",
    { href: `#${id}`, title },
    el("span", { dir: "auto" }, title),
    hit && excerpt(hit, pattern),
  );
  if (id === current().id) link.ariaCurrent = "page";
  link.onclick = (event) => {
    const chat = chats.get(id);
    if (hit && !branch(chat.leaf).some((each) => each.id === hit.id)) showVersion(chat, hit);
    if (narrow.matches) settle();
    if (event.detail && hasKeyboard()) byId("draft").focus();
  };
  const item = el(
    "li",
    {},
    link,
    iconButton("edit", "Rename", () => rename(chats.get(id), item)),
    iconButton("trash", "Delete", () => discard(chats.get(id))),
  );
  return item;
}

function rename(chat, item) {
  const input = el("input", {
    type: "text",
    value: chat.title,
    ariaLabel: "Title",
    maxLength: 200,
  });
  input.onkeydown = ({ key, isComposing }) => {
    if (key === "Escape") input.value = chat.title;
    if ((key === "Enter" || key === "Escape") && !isComposing) input.blur();
  };
  input.onblur = () => {
    list.drawn = undefined;
    update(chat, { title: input.value.trim() || chat.title });
  };
  fill(item, input);
  input.focus();
  input.select();
}

function discard(chat) {
  stop(chat.id);
  const records = [chat, ...messagesOf(chat)];
  if (chat === current()) show();
  remove(records);
  const freed = free(picturesOf(records));
  const undo = async () => {
    savePictures(await freed);
    save(records);
  };
  toast(`Deleted “${chat.title}”`, button("Undo", undo));
}

function draw() {
  const query = search.value.trim();
  const pattern = new RegExp(query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "i");
  const hits = query ? hitsOf(pattern) : new Map();
  const found = [...chats.values()]
    .filter((chat) => hits.has(chat.id) || pattern.test(chat.title))
    .sort((a, b) => b.updated - a.updated);
  const facts = [query, current().id, found.map((chat) => [chat.id, chat.title, ageOf(chat)])];
  const none = query
    ? "No conversation has those words."
    : "Your conversations will be listed here. They are kept in this browser.";
  redraw(list, facts, () =>
    found.length
      ? [...Map.groupBy(found, ageOf)].flatMap(([age, group]) => [
          el("h2", {}, age),
          el("ul", {}, ...group.map((chat) => row(chat, hits.get(chat.id), pattern))),
        ])
      : [el("p", { className: "note" }, none)],
  );
}

export function start() {
  watch(["chats"], draw);
  search.oninput = draw;
  search.onkeydown = ({ key }) => {
    if (key === "Enter") list.querySelector("a")?.click();
  };
  byId("new-chat").onclick = newChat;
  byId("toggle-sidebar").onclick = toggleSidebar;
  byId("scrim").onclick = settle;
  narrow.onchange = settle;
  settle();
}
