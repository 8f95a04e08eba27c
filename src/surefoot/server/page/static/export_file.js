// The file that holds all conversations. It is JSON, with each picture on a line of its own,
// so that a file that is longer than a browser's longest string can be written and read.

import { textLines } from "./api.js";
import { fromBase64, toBase64 } from "./picture_files.js";
import { idsOf, picturesOf } from "./pictures.js";
import { chats, messages, readPicture } from "./store.js";

const FORMAT = "surefoot-chats-2";
const READABLE = ["surefoot-chats-1", FORMAT]; // The first had no pictures.
const PICTURE_LINE = /^(\{"id":"\w+","base64":"[^"]*"\})(,?)\s*$/;

export async function writeExport() {
  const all = { format: FORMAT, chats: [...chats.values()], messages: [...messages.values()] };
  const start = JSON.stringify({ ...all, pictures: [] }, null, 1).replace(/\]\n\}$/, "");
  const lines = [];
  for (const id of idsOf(picturesOf(all.messages))) {
    const bytes = await readPicture(id);
    const line = bytes && JSON.stringify({ id, base64: await toBase64(bytes) });
    if (line) lines.push(new Blob([lines.length ? ",\n" : "\n", line]));
  }
  return new Blob([start, ...lines, "\n ]\n}\n"], { type: "application/json" });
}

const has = (record, type, names) =>
  names.split(" ").every((name) => typeof record?.[name] === type);
const mayHave = (record, type, names) =>
  names.split(" ").every((name) => record[name] === undefined || has(record, type, name));
const hasPlainId = (record) => has(record, "string", "id") && /^\w+$/.test(record.id);

const isChat = (chat) =>
  hasPlainId(chat) &&
  has(chat, "string", "title leaf") &&
  has(chat, "number", "updated") &&
  has(chat.settings, "string", "system") &&
  mayHave(chat, "string", "model") &&
  !chat.role;

const isPicture = (picture) =>
  hasPlainId(picture) &&
  has(picture, "string", "name") &&
  [picture.width, picture.height].every((side) => Number.isInteger(side) && side > 0) &&
  !("bytes" in picture);

const isMessage = (message) =>
  has(message, "string", "id chat content") &&
  ["user", "assistant"].includes(message.role) &&
  mayHave(message, "string", "parent thinking model") &&
  (message.pictures === undefined ||
    (message.role === "user" && message.pictures.every(isPicture))) &&
  (message.state !== "failed" || has(message, "string", "error")) &&
  (!message.usage || has(message.usage, "number", "prompt cached reply speed wait"));

/** Its chats, messages and pictures, or undefined if any of them is not as this page writes it. */
export async function readExport(file) {
  const pictures = [];
  const take = async ({ id, base64 }) => pictures.push({ id, bytes: await fromBase64(base64) });
  try {
    const rest = [];
    for await (const line of textLines(file.stream())) {
      const [, picture, comma] = PICTURE_LINE.exec(line) ?? [];
      if (picture) await take(JSON.parse(picture));
      rest.push(picture ? `null${comma}` : line);
    }
    const all = JSON.parse(rest.join("\n"));
    if (!READABLE.includes(all.format)) return;
    if (!all.chats.every(isChat) || !all.messages.every(isMessage)) return;
    // Another program may have laid the file out anew.
    for (const picture of all.pictures ?? []) if (picture) await take(picture);
    return { ...all, pictures };
  } catch {
    return undefined;
  }
}
