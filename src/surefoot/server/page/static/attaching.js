// The ways in which files come to a tray: the file chooser, pasting and dropping.

import { byId, hasKeyboard } from "./dom.js";

const [chooser, dropHint] = ["picture-files", "drop-hint"].map(byId);
// By the element in which a message is written, its field and what gives its tray.
const receivers = new WeakMap();

export function receiveFiles(element, text, trayOf) {
  receivers.set(element, { text, trayOf });
}

/** To the message that is being edited there, or else to the new one. */
function give(files, place) {
  const { text, trayOf } = receivers.get(place.closest(".editor") ?? byId("composer"));
  trayOf().add(files);
  if (hasKeyboard()) text.focus();
}

export function chooseFiles(place) {
  chooser.onchange = () => {
    give([...chooser.files], place);
    chooser.value = "";
  };
  chooser.click();
}

const isCovered = () => Boolean(document.querySelector("dialog[open]"));
const hasFiles = ({ dataTransfer }) => dataTransfer.types.includes("Files");

function paste(event) {
  const { files, types } = event.clipboardData;
  // Office programs put a picture of the copied text beside it. A copied image has at most its URL.
  const text = event.clipboardData.getData("text/plain").trim();
  const isText = types.includes("text/html") && text && !/^(https?|data|blob|file):\S+$/.test(text);
  if (!files.length || isText || isCovered()) return;
  event.preventDefault();
  give([...files], document.activeElement);
}

export function start() {
  // Each element that a drag crosses is entered before the last is left.
  let entered;
  document.addEventListener("paste", paste);
  document.addEventListener("dragenter", (event) => {
    entered = event.target;
    dropHint.hidden = !hasFiles(event) || isCovered();
  });
  document.addEventListener("dragleave", ({ target }) => {
    if (target === entered) dropHint.hidden = true;
  });
  // Left to itself, the browser would leave the page to show the file.
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    event.dataTransfer.dropEffect = isCovered() ? "none" : "copy";
  });
  document.addEventListener("drop", (event) => {
    dropHint.hidden = true;
    if (!hasFiles(event)) return;
    event.preventDefault();
    const place = event.target.closest(".editor") ?? document.activeElement;
    if (!isCovered()) give([...event.dataTransfer.files], place);
  });
  // No such event comes during a drag, so this one ended unseen.
  document.addEventListener("pointermove", () => {
    if (!dropHint.hidden) dropHint.hidden = true;
  });
}
