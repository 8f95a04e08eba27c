// The system prompt and the sampling settings. An empty field leaves the choice to the model.

import { watch } from "./changes.js";
import { current, prefer, usualSettings } from "./chats.js";
import { byId, el } from "./dom.js";
import { can, chosen, find } from "./models.js";

// `slider` has a slider's two ends, and where it rests while the field is empty.
const NUMBERS = [
  {
    name: "temperature",
    label: "Temperature",
    help: "Higher is more varied. 0 always takes the likeliest token.",
    min: 0,
    slider: [0, 2, 0.8],
  },
  {
    name: "top_p",
    label: "Top-p",
    help: "Keeps the likeliest tokens, up to this total probability.",
    min: 0,
    max: 1,
    slider: [0, 1, 0.9],
  },
  {
    name: "min_p",
    label: "Min-p",
    help: "Drops tokens below this share of the likeliest.",
    min: 0,
    max: 1,
    slider: [0, 1, 0],
  },
  {
    name: "repeat_penalty",
    label: "Repeat penalty",
    help: "Above 1 discourages recent tokens.",
    min: 0.01,
    slider: [1, 2, 1],
  },
  {
    name: "top_k",
    label: "Top-k",
    help: "Keeps this many tokens. 0 keeps all.",
    min: 0,
    max: 1e6,
    step: 1,
  },
  { name: "num_predict", label: "Longest reply", help: "In tokens.", min: 1, max: 1e9, step: 1 },
  {
    name: "seed",
    label: "Seed",
    help: "With one, a retry gives the same reply.",
    min: 0,
    max: 2 ** 32 - 2,
    step: 1,
  },
];

const [dialog, form, system, think, truncate] = [
  "settings",
  "settings-form",
  "system",
  "think",
  "truncate",
].map(byId);
const fields = NUMBERS.map(fieldOf);

function fieldOf({ name, label, help, slider, min, max = "", step = "any" }) {
  const input = el("input", { id: name, type: "number", placeholder: "Default", min, max, step });
  const [low, high, usual] = slider ?? [];
  // The keyboard has the field, so the slider is no second stop for it.
  const range =
    slider &&
    el("input", {
      type: "range",
      min: low,
      max: high,
      step: 0.01,
      tabIndex: -1,
      ariaHidden: "true",
    });
  const note = el("small");
  range?.addEventListener("input", () => {
    input.value = range.value;
  });
  const draw = () => {
    note.textContent = input.validationMessage
      ? `${input.validationMessage} It is not used.`
      : help;
    note.className = input.validationMessage ? "problem" : "";
    if (!range) return;
    range.value = input.value || usual;
    range.classList.toggle("unset", !input.value);
  };
  const element = el(
    "div",
    { className: "setting" },
    el("label", { htmlFor: name }, label),
    input,
    note,
    range,
  );
  return { name, input, element, draw };
}

function display(settings) {
  system.value = settings.system;
  think.value = String(settings.think ?? "");
  truncate.checked = settings.truncate;
  for (const { name, input, draw } of fields) {
    input.value = settings.options[name] ?? "";
    draw();
  }
}

function store() {
  for (const { draw } of fields) draw();
  const given = fields.filter(({ input }) => input.value && input.validity.valid);
  prefer("settings", {
    system: system.value,
    options: Object.fromEntries(given.map(({ name, input }) => [name, input.valueAsNumber])),
    think: think.value ? think.value === "true" : null,
    truncate: truncate.checked,
  });
}

export function openSettings() {
  display(current().settings);
  byId("think-setting").hidden = !can(find(chosen()), "thinking");
  dialog.showModal();
}

export function start() {
  byId("numbers").append(...fields.map(({ element }) => element));
  byId("open-settings").onclick = openSettings;
  form.oninput = store;
  form.onsubmit = (event) => event.preventDefault();
  byId("reset-settings").onclick = () => {
    display({ ...usualSettings(), system: system.value });
    store();
  };
  watch(["chats"], () => {
    const { system, options, think } = current().settings;
    const isChanged = system.trim() || Object.keys(options).length || think !== null;
    byId("open-settings").classList.toggle("marked", Boolean(isChanged));
  });
}
