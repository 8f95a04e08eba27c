// Making elements, and the small effects that every part of the page uses.

const ICONS = {
  attach:
    "m19.5 11.5-7.3 7.3a4.8 4.8 0 0 1-6.8-6.8l7.6-7.6a3.2 3.2 0 0 1 4.5 4.5l-7.5 7.5a1.6 1.6 0 0 1-2.3-2.3l6.8-6.8",
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14m-6-6 6 6 6-6",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 19.5h14",
  edit: "M4 20l1-4.5L16 4.5 19.5 8 8.5 19zM14 7l3 3",
  keyboard: "M3 6h18v12H3zM7 10h.1M10.3 10h.1M13.7 10h.1M17 10h.1M8 14.5h8",
  left: "m14 6-6 6 6 6",
  open: "m7 10 5 5 5-5",
  picture: "M4 5h16v14H4zM4 16l5-5 4.5 4.5L16 13l4 4M15.5 9h.1",
  plus: "M12 5v14M5 12h14",
  retry: "M19.5 12a7.5 7.5 0 1 1-2.5-5.6L19.5 9m0-5v5h-5",
  right: "m10 6 6 6-6 6",
  search: "M11 4.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M16 16l4 4",
  sidebar: "M4 5h16v14H4zM9.5 5v14",
  sliders:
    "M4 8h9m4 0h3M4 16h3m4 0h9M15 6a2 2 0 1 0 0 4 2 2 0 0 0 0-4M9 14a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  stop: "M8 8h8v8H8z",
  theme: "M20 14A8.2 8.2 0 1 1 10 4a6.8 6.8 0 0 0 10 10",
  trash: "M5 7h14M9.5 7V4.5h5V7M7 7l.8 12.5h8.4L17 7",
  up: "M12 19V5m-6 6 6-6 6 6",
  upload: "M12 15V4M7.5 8.5 12 4l4.5 4.5M5 19.5h14",
};
const SVG = "http://www.w3.org/2000/svg";
const TOAST_MS = 8000;

export const byId = (id) => document.getElementById(id);

/** Strings among the children become text. Those that are false or empty are left out. */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.filter(Boolean));
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function button(label, onclick, className = "outline") {
  return el("button", { type: "button", className, onclick }, label);
}

export function iconButton(name, label, onclick) {
  return el("button", { type: "button", title: label, ariaLabel: label, onclick }, icon(name));
}

export function copyButton(label, textOf) {
  const element = iconButton("copy", label, async () => {
    if (!(await copy(textOf()))) return toast("The browser did not allow copying.");
    fill(element, icon("check"));
    announce("Copied");
    setTimeout(() => fill(element, icon("copy")), 1500);
  });
  return element;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that comes over plain HTTP from another machine has no navigator.clipboard.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", supply);
    return isCopied;
  }
}

/** Refills an element only when `facts` have changed, and keeps the keyboard's place in it. */
export function redraw(element, facts, childrenOf) {
  const drawn = JSON.stringify(facts);
  if (element.drawn === drawn) return;
  element.drawn = drawn;
  const controls = () => [...element.querySelectorAll("a, button")];
  const place = controls().indexOf(document.activeElement);
  fill(element, ...childrenOf());
  controls()[place]?.focus({ preventScroll: true });
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

export const hasKeyboard = () => matchMedia("(hover: hover)").matches;

/** Enter also confirms an input method's word, and on a phone it starts a new line. */
export function isSending(event) {
  const isComposing = event.isComposing || event.keyCode === 229;
  const isMeant = hasKeyboard() || event.ctrlKey || event.metaKey;
  return event.key === "Enter" && !event.shiftKey && !isComposing && isMeant;
}

let toastTimer;

export function toast(text, action) {
  fill(byId("toast"), el("span", {}, text), action);
  action?.addEventListener("click", () => fill(byId("toast")));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), TOAST_MS);
}

/** For screen readers. */
export function announce(text) {
  byId("announcer").textContent = text;
}

export const counted = (count, noun) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const size = (bytes) =>
  bytes >= 1e9
    ? `${(bytes / 1e9).toFixed(1)} GB`
    : `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
