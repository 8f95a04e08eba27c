// Editing a message. Sending it adds a version.

import { chooseFiles, receiveFiles } from "./attaching.js";
import { current } from "./chats.js";
import { button, byId, el, fitHeight, hasKeyboard, iconButton, isSending } from "./dom.js";
import { ask, isBusy } from "./replies.js";
import { mayAnswer } from "./sight.js";
import { Tray } from "./tray.js";

/** Takes the place of the article's children until it is sent or cancelled. */
export function edit(article, { content, parent, pictures = [] }) {
  const shown = [...article.children];
  const text = el("textarea", {
    value: content,
    dir: "auto",
    rows: 1,
    ariaLabel: "Edited message",
  });
  const tray = new Tray(pictures, text);
  const close = () => {
    const hadFocus = element.contains(document.activeElement);
    tray.discard();
    article.replaceChildren(...shown);
    if (hadFocus && hasKeyboard()) byId("draft").focus();
  };
  const send = async () => {
    if (!(await tray.isReady()) || !element.isConnected) return;
    if (!(text.value.trim() || tray.size) || isBusy(current())) return;
    if (!mayAnswer(current(), parent, tray.pictures)) return;
    ask(current(), parent, text.value, tray.take());
    close();
  };
  const buttons = el(
    "div",
    { className: "row" },
    iconButton("attach", "Add pictures", () => chooseFiles(element)),
    button("Cancel", close),
    button("Send", send, "primary"),
  );
  const element = el("div", { className: "editor" }, tray.element, text, buttons);
  text.oninput = () => fitHeight(text);
  element.onkeydown = (event) => {
    if (event.key === "Escape") close();
    else if (event.target === text && isSending(event)) send();
    else return;
    event.preventDefault();
  };
  receiveFiles(element, text, () => tray);
  article.replaceChildren(element);
  fitHeight(text);
  text.focus();
}
