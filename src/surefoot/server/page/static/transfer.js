// Conversations to files and back.

import { watch } from "./changes.js";
import { branch, current, usualSettings } from "./chats.js";
import { byId, counted, el, toast } from "./dom.js";
import { readExport, writeExport } from "./export_file.js";
import { shortName } from "./models.js";
import { toDataUrl } from "./picture_files.js";
import { bytesOf, idsOf, picturesOf } from "./pictures.js";
import { chats, messages, pictureIds, save, savePictures } from "./store.js";

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function exportMarkdown() {
  const { title, settings, leaf } = current();
  const parts = [`# ${title}`];
  // The pictures' data goes at the end, where it is in no reader's way.
  const definitions = [];
  if (settings.system.trim()) parts.push("## System", settings.system);
  for (const { role, model, thinking, content, pictures = [] } of branch(leaf)) {
    parts.push(`## ${role === "user" ? "You" : shortName(model ?? "Model")}`);
    for (const picture of pictures) {
      const bytes = await bytesOf(picture);
      const name = picture.name.replace(/\s+/g, " ").replace(/[&*<>[\\\]`]/g, "\\$&");
      const label = `[picture-${definitions.length + 1}]`;
      if (bytes) definitions.push(`${label}: ${await toDataUrl(bytes)}`);
      parts.push(bytes ? `![${name}]${label}` : `(${name} is not stored.)`);
    }
    parts.push((thinking?.trim() || undefined)?.replace(/^/gm, "> "), content);
  }
  const text = `${[...parts, ...definitions].filter(Boolean).join("\n\n")}\n`;
  const name = title.replace(/[^\p{L}\p{N}]+/gu, " ").trim() || "Conversation";
  download(`${name}.md`, new Blob([text], { type: "text/markdown" }));
}

export async function exportAll() {
  const day = new Date().toISOString().slice(0, 10);
  download(`surefoot-chats-${day}.json`, await writeExport());
}

/** It only adds, so an old export cannot undo what was said since. */
async function importAll(file) {
  const all = await readExport(file);
  if (!all) return toast(`${file.name} is not an export of this page, or is damaged.`);
  const stored = new Set(await pictureIds());
  const newChats = all.chats.filter(({ id }) => !chats.has(id));
  const newMessages = all.messages.filter(({ id }) => !messages.has(id));
  for (const chat of newChats) chat.settings = { ...usualSettings(), ...chat.settings };
  for (const message of newMessages) if (message.state === "writing") message.state = "stopped";
  save([...newChats, ...newMessages]);
  const used = idsOf(picturesOf(messages.values()));
  const newPictures = all.pictures.filter(({ id }) => used.has(id) && !stored.has(id));
  savePictures(newPictures);
  const counts = [counted(newChats.length, "conversation"), counted(newMessages.length, "message")];
  if (newPictures.length) counts.push(counted(newPictures.length, "picture"));
  toast(`Added ${counts.slice(0, -1).join(", ")} and ${counts.at(-1)}.`);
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
