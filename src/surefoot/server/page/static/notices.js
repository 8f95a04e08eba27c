// What the page says when there is nothing to show, or something is wrong.

import { watch } from "./changes.js";
import { current } from "./chats.js";
import { send, tray } from "./composer.js";
import { button, byId, el, redraw } from "./dom.js";
import { openModels } from "./model_dialog.js";
import { chosen, models, refresh, failure as serverFailure, shortName } from "./models.js";
import { pull } from "./pull.js";
import { failure as storageFailure } from "./store.js";
import { exportAll } from "./transfer.js";

const FIRST_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
const OPENERS = [
  "Explain how a rainbow forms, in simple words.",
  "Write a Python function that checks for a palindrome.",
  "Plan three easy dinners for a busy week.",
];
const PICTURE_OPENERS = [
  "Describe what you see.",
  "Write out all the text that you can read.",
  "Explain what this shows, in simple words.",
];

function welcome(model, hasSystem, hasPictures) {
  if (model) {
    const also = hasSystem ? ", and a system prompt is set" : "";
    return [
      el("h1", {}, "What shall we work on?"),
      el("p", {}, "You are talking to ", el("strong", {}, shortName(model)), `${also}.`),
      el(
        "div",
        { className: "openers" },
        ...(hasPictures ? PICTURE_OPENERS : OPENERS).map((text) => button(text, () => send(text))),
      ),
    ];
  }
  if (!models) return [el("h1", {}, serverFailure ? "Not connected" : "Connecting…")];
  const pullFirst = () => {
    openModels();
    pull(`hf.co/${FIRST_MODEL}`);
  };
  return [
    el("h1", {}, "First, get a model"),
    el(
      "p",
      {},
      "This server has no model to chat with yet. SmolLM2 1.7B is a small one to start with: a download of 3.4 GB.",
    ),
    el(
      "div",
      { className: "row" },
      button("Pull SmolLM2 1.7B", pullFirst, "primary"),
      button("Pull another", openModels),
    ),
  ];
}

function drawWelcome() {
  const element = byId("welcome");
  const hasSystem = Boolean(current().settings.system.trim());
  const hasPictures = tray().size > 0;
  element.hidden = Boolean(current().leaf);
  redraw(element, [chosen(), hasSystem, hasPictures, !models, !serverFailure], () => [
    el("img", { src: new URL("logo.svg", import.meta.url), alt: "", width: 52, height: 52 }),
    ...welcome(chosen(), hasSystem, hasPictures),
  ]);
}

function banner(id, text, label, action) {
  byId(id).hidden = !text;
  redraw(byId(id), [text], () => [el("p", {}, text), button(label, action)]);
}

function drawBanners() {
  const reconnect = () => refresh({ all: true, quiet: false });
  banner(
    "offline",
    serverFailure?.message,
    serverFailure?.needsKey ? "Enter the key" : "Try again",
    reconnect,
  );
  const reason =
    storageFailure?.name === "QuotaExceededError"
      ? "The browser's storage is full, so new messages and pictures may not be saved. Export them, or delete old conversations."
      : `The browser is not saving conversations (${storageFailure?.message}). Export them before you close this tab.`;
  banner("unsaved", storageFailure && reason, "Export all", exportAll);
}

export function start() {
  watch(["chats", "models", "draft"], drawWelcome);
  watch(["models", "storage"], drawBanners);
}
