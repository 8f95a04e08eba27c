// What the server can run, and what it is running.

import { call } from "./api.js";
import { changed } from "./changes.js";
import { current } from "./chats.js";

const POLL_MS = 4000;

/** As /api/tags lists them. Undefined until the server has answered. */
export let models;
/** Why the server gave no list the last time that it was asked. */
export let failure;

let loaded = [];

export const shortName = (name) => name.replace(/:latest$/, "");
export const lastName = (name) => shortName(name).split("/").at(-1);

const plainName = (name) => shortName(name.toLowerCase()).replace(/^(hf|huggingface)\.co\//, "");
const named = (list, name) => list?.find((each) => plainName(each.name) === plainName(name ?? ""));

export const find = (name) => named(models, name);
export const whereabouts = (name) => named(loaded, name);
export const can = (model, what) => model?.capabilities.includes(what);
export const canChat = (model) => !can(model, "embedding");

/** A conversation keeps its model even if the server has lost it, so that no other answers unasked. */
export function chosen(chat = current()) {
  const kept = find(chat.model)?.name ?? (chat.leaf && chat.model);
  const usable = models?.filter(canChat) ?? [];
  return kept || (usable.find((model) => whereabouts(model.name)?.where) ?? usable[0])?.name;
}

/** With `all`, it lists the models too, which makes the server look at its disk. */
export async function refresh({ all = false, quiet = true } = {}) {
  try {
    loaded = (await call("page/loaded", undefined, { quiet })).models;
    if (all || failure || !models) models = (await call("api/tags", undefined, { quiet })).models;
    failure = undefined;
  } catch (error) {
    failure = error;
    loaded = [];
  }
  changed("models");
}

export async function unload(name) {
  await call("api/chat", { model: name, keep_alive: 0, stream: false });
  await refresh();
}

export async function start() {
  addEventListener("focus", () => refresh({ all: true }));
  await refresh({ quiet: false });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden && !failure?.needsKey) await refresh();
  }
}
