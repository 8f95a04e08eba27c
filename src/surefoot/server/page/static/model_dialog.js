// Choosing and unloading models, and seeing where each runs.

import { watch } from "./changes.js";
import { prefer } from "./chats.js";
import { button, byId, el, hasKeyboard, icon, redraw, size } from "./dom.js";
import {
  can,
  canChat,
  chosen,
  find,
  lastName,
  models,
  refresh,
  shortName,
  unload,
  whereabouts,
} from "./models.js";

const dialog = byId("models");
// By name, why a model could not be unloaded.
const problems = new Map();

export function openModels() {
  dialog.showModal();
  (dialog.querySelector("[aria-current]") ?? byId("pull-name")).focus();
  refresh({ all: true, quiet: false });
}

function badge(name) {
  const { where, why, state, problem } = whereabouts(name) ?? {};
  const text = where ?? (state && state !== "unloaded" ? "Loading" : problem && "Failed");
  const className = `badge ${problem ? "warning" : ""}`;
  return text && el("span", { className, title: why ?? problem ?? "" }, text);
}

function choose(name) {
  prefer("model", name);
  dialog.close();
  if (hasKeyboard()) byId("draft").focus();
}

async function unloadAndReport(name) {
  problems.delete(name);
  await unload(name).catch((error) => problems.set(name, error.message));
  draw();
}

function row(model) {
  const { name, details } = model;
  const { where, why, devices, problem, context_length } = whereabouts(name) ?? {};
  const facts = [
    details.parameter_size,
    details.quantization_level,
    size(model.size),
    can(model, "thinking") && "reasons",
    can(model, "vision") && "sees pictures",
    !canChat(model) && "for embeddings, not for chat",
  ];
  const choice = el(
    "button",
    { type: "button", className: "choice", disabled: !canChat(model), onclick: () => choose(name) },
    icon("check"),
    el(
      "span",
      {},
      el("strong", {}, shortName(name)),
      el("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    badge(name),
  );
  if (name === chosen()) choice.ariaCurrent = "true";
  const place =
    where &&
    el(
      "div",
      { className: "place" },
      el(
        "p",
        {},
        `Runs on the ${where}, with a context of ${context_length.toLocaleString()} tokens. ${why}`,
      ),
      ...devices.map((line) => el("code", {}, line)),
      button("Unload", () => unloadAndReport(name)),
    );
  const trouble = problems.get(name) ?? (!where && problem);
  return el("li", {}, choice, place, trouble && el("p", { className: "problem" }, trouble));
}

function draw() {
  const name = chosen();
  const isMissing = name && models && !find(name);
  redraw(byId("model"), [name, isMissing, whereabouts(name)], () => [
    el("span", { className: "name" }, name ? lastName(name) : "Choose a model"),
    isMissing ? el("span", { className: "badge warning" }, "Not on this server") : badge(name),
    icon("open"),
  ]);
  const facts = [name, models, models?.map((each) => whereabouts(each.name)), [...problems]];
  redraw(byId("model-list"), facts, () =>
    models?.length
      ? models.map(row)
      : [el("li", { className: "note" }, "This server has no models yet.")],
  );
}

export function start() {
  watch(["models", "chats"], draw);
  byId("model").onclick = openModels;
  byId("model-list").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const choices = [...dialog.querySelectorAll(".choice:enabled")];
    choices[choices.indexOf(document.activeElement) + step]?.focus();
    event.preventDefault();
  };
}
