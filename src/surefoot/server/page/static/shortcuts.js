// The keys that work anywhere on the page, and the list of all keys.

import { chooseFiles } from "./attaching.js";
import { current } from "./chats.js";
import { byId, el } from "./dom.js";
import { openModels } from "./model_dialog.js";
import { stop } from "./replies.js";
import { openSettings } from "./settings.js";
import { newChat, startSearch, toggleSidebar } from "./sidebar.js";

const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.userAgent);
const openList = () => byId("keys").showModal();

// Each with Ctrl, or on a Mac with Command.
const COMMANDS = [
  ["Shift+O", "New chat", newChat],
  ["K", "Search conversations", startSearch],
  ["B", "Show or hide conversations", toggleSidebar],
  ["U", "Attach pictures", () => chooseFiles(document.activeElement)],
  [".", "Models", openModels],
  [",", "Settings", openSettings],
  ["/", "This list", openList],
];
const OTHERS = [
  ["Enter", "Send"],
  ["Shift+Enter", "New line"],
  ["Esc", "Stop the reply"],
  ["↑", "Edit your last message"],
];

function obey(event) {
  if (document.querySelector("dialog[open]") || event.defaultPrevented || event.isComposing) return;
  if (event.key === "Escape" && !event.target.closest("input")) stop(current().id);
  if (!(IS_APPLE ? event.metaKey : event.ctrlKey) || event.altKey) return;
  // Some layouts need Shift for punctuation, so it counts only with letters.
  const shift = event.shiftKey && /^[a-z]$/i.test(event.key) ? "Shift+" : "";
  const command = COMMANDS.find(([keys]) => keys === shift + event.key.toUpperCase());
  if (!command) return;
  event.preventDefault();
  command[2]();
}

export function start() {
  const prefix = IS_APPLE ? "⌘+" : "Ctrl+";
  for (const [keys, effect] of [
    ...OTHERS,
    ...COMMANDS.map(([keys, effect]) => [prefix + keys, effect]),
  ]) {
    const caps = keys.split("+").map((key) => el("kbd", {}, key));
    byId("key-list").append(el("dt", {}, effect), el("dd", {}, ...caps));
  }
  byId("open-keys").onclick = openList;
  document.addEventListener("keydown", obey);
}
