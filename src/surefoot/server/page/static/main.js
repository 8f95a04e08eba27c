// Starts the page.

import * as attaching from "./attaching.js";
import { changed } from "./changes.js";
import * as composer from "./composer.js";
import { byId, icon } from "./dom.js";
import * as modelDialog from "./model_dialog.js";
import * as models from "./models.js";
import * as notices from "./notices.js";
import { onDevice } from "./preferences.js";
import * as pull from "./pull.js";
import { stopAll } from "./replies.js";
import * as settings from "./settings.js";
import * as shortcuts from "./shortcuts.js";
import * as sidebar from "./sidebar.js";
import * as store from "./store.js";
import * as thread from "./thread.js";
import * as transfer from "./transfer.js";
import * as viewer from "./viewer.js";

/** Switching back to the system's theme follows the system again. */
function startTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = onDevice.get("theme") ?? "";
  byId("theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (dataset.theme || system) === "dark" ? "light" : "dark";
    dataset.theme = other === system ? "" : other;
    onDevice.set("theme", dataset.theme);
  };
}

startTheme();
for (const element of document.querySelectorAll("[data-icon]")) {
  element.prepend(icon(element.dataset.icon));
  if (element.ariaLabel) element.title = element.ariaLabel;
}
for (const dialog of document.querySelectorAll("dialog:has([data-close])")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  // Its children fill it, so only the backdrop is the dialog itself.
  dialog.addEventListener("mousedown", ({ target }) => target === dialog && dialog.close());
}

addEventListener("pagehide", () => {
  stopAll();
  store.keepUnsaved();
});
// While it was in the browser's history, the page heard nothing from other tabs.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

await store.load();
for (const part of [
  thread,
  composer,
  attaching,
  viewer,
  sidebar,
  modelDialog,
  pull,
  settings,
  transfer,
  notices,
  shortcuts,
]) {
  part.start();
}
byId("unstarted").remove();
byId("app").hidden = false;
changed("chats", "storage");
models.start();
