// Conversations to files and back.

import { watch } from "./changes.js";
import { branch, current, usualSettings } from "./chats.js";
import { byId, counted, el, toast } from "./dom.js";
import { shortName } from "./models.js";
import { chats, messages, save } from "./store.js";

const FORMAT = "surefoot-chats-1";

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function exportMarkdown() {
  const { title, settings, leaf } = current();
  const parts = [`# ${title}`];
  if (settings.system.trim()) parts.push("## System", settings.system);
  for (const { role, model, thinking, content } of branch(leaf)) {
    const thought = (thinking?.trim() || undefined)?.replace(/^/gm, "> ");
    parts.push(`## ${role === "user" ? "You" : shortName(model ?? "Model")}`, thought, content);
  }
  const name = title.replace(/[^\p{L}\p{N}]+/gu, " ").trim() || "Conversation";
  download(`${name}.md`, "text/markdown", `${parts.filter(Boolean).join("\n\n")}\n`);
}

export function exportAll() {
  const all = { format: FORMAT, chats: [...chats.values()], messages: [...messages.values()] };
  const day = new Date().toISOString().slice(0, 10);
  download(`surefoot-chats-${day}.json`, "application/json", JSON.stringify(all, null, 1));
}

const has = (record, type, names) =>
  names.split(" ").every((name) => typeof record?.[name] === type);
const mayHave = (record, type, names) =>
  names.split(" ").every((name) => record[name] === undefined || has(record, type, name));

const isChat = (chat) =>
  has(chat, "string", "id title leaf") &&
  /^\w+$/.test(chat.id) &&
  has(chat, "number", "updated") &&
  has(chat.settings, "string", "system") &&
  mayHave(chat, "string", "model") &&
  !chat.role;

const isMessage = (message) =>
  has(message, "string", "id chat content") &&
  ["user", "assistant"].includes(message.role) &&
  mayHave(message, "string", "parent thinking model") &&
  (message.state !== "failed" || has(message, "string", "error")) &&
  (!message.usage || has(message.usage, "number", "prompt cached reply speed wait"));

async function read(file) {
  try {
    const all = JSON.parse(await file.text());
    return all.format === FORMAT && all.chats.every(isChat) && all.messages.every(isMessage) && all;
  } catch {
    return false;
  }
}

/** It only adds, so an old export cannot undo what was said since. */
async function importAll(file) {
  const all = await read(file);
  if (!all) return toast(`${file.name} is not an export of this page, or is damaged.`);
  const newChats = all.chats.filter(({ id }) => !chats.has(id));
  const newMessages = all.messages.filter(({ id }) => !messages.has(id));
  for (const chat of newChats) chat.settings = { ...usualSettings(), ...chat.settings };
  for (const message of newMessages) if (message.state === "writing") message.state = "stopped";
  save([...newChats, ...newMessages]);
  toast(
    `Added ${counted(newChats.length, "conversation")} and ${counted(newMessages.length, "message")}.`,
  );
}

export function start() {
  const chooser = byId("import-file");
  byId("export").onclick = exportMarkdown;
  byId("export-all").onclick = exportAll;
  byId("import").onclick = () => chooser.click();
  chooser.onchange = async () => {
    if (chooser.files.length) await importAll(chooser.files[0]);
    chooser.value = "";
  };
  watch(["chats"], () => {
    byId("export").hidden = !current().leaf;
    byId("export-all").disabled = !chats.size;
  });
}
