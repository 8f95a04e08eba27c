// Shows Markdown that may still be growing. The server parses it, and sends a tree of plain data.

import { call } from "./api.js";
import { copyButton, el } from "./dom.js";

const TAGS = new Set(
  "blockquote br code em h1 h2 h3 h4 h5 h6 hr li ol p s span strong tbody td th thead tr ul".split(
    " ",
  ),
);
const PAUSE_MS = 40;
// A block that cannot be cut is sent less often as it grows, so the work a second is bounded.
const CHARACTERS_PER_MS = 40;

function build(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const [tag, attributes, ...children] = node;
  const filled = (element) => {
    for (const child of children) element.append(build(child));
    return element;
  };
  if (tag === "pre") return codeBlock(attributes.language, filled(el("code")));
  if (tag === "table") return el("div", { className: "table" }, filled(el("table")));
  if (tag === "a") {
    const { href } = attributes;
    return filled(el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }));
  }
  const element = el(TAGS.has(tag) ? tag : "span");
  if (attributes.class) element.className = attributes.class;
  if ("start" in attributes) element.start = attributes.start;
  if (/^(p|h\d|[ou]l)$/.test(tag)) element.dir = "auto";
  return filled(element);
}

function codeBlock(language, code) {
  const copy = copyButton("Copy code", () => code.textContent.replace(/\n$/, ""));
  const caption = el("figcaption", {}, el("span", {}, language || "text"), copy);
  return el("figure", {}, caption, el("pre", {}, code));
}

/** The element that holds a block's lines, rows or items. */
const holderOf = (block) =>
  block.querySelector(":scope > pre > code, :scope > table > tbody") ?? block;

export class Markdown {
  element = el("div", { className: "prose" });

  #wanted = { text: "", isGrowing: false };
  #shown = this.#wanted;
  #work;
  #hasFailed = false;
  // While it grows: the text to send again, its nodes, and any cut block that they carry on.
  #rest = "";
  #open = [];
  #holder;
  #sentLength = 0;

  /** Resolves once this text, or a later one, is on show. A growing text only gains at its end. */
  show(text, isGrowing) {
    const wanted = this.#wanted;
    if (text.length !== wanted.text.length || isGrowing !== wanted.isGrowing) {
      this.#wanted = { text, isGrowing };
      this.#work ??= this.#catchUp();
    }
    return this.#work;
  }

  /** For when the server is back. */
  retry() {
    if (!this.#hasFailed || this.#work) return;
    this.#wanted = { ...this.#wanted };
    this.#work = this.#catchUp();
  }

  async #catchUp() {
    while (this.#shown !== this.#wanted) {
      const wanted = this.#wanted;
      try {
        await (wanted.isGrowing ? this.#grow(wanted.text) : this.#replace(wanted.text));
        this.#hasFailed = false;
      } catch {
        this.element.replaceChildren(el("p", { className: "plain", dir: "auto" }, wanted.text));
        this.#startOver();
        this.#hasFailed = true;
      }
      this.#shown = wanted;
      if (wanted.isGrowing) {
        const length = this.#hasFailed ? wanted.text.length : this.#rest.length;
        await new Promise((resolve) => setTimeout(resolve, PAUSE_MS + length / CHARACTERS_PER_MS));
      }
    }
    this.#work = undefined;
  }

  /** The whole text at once, which corrects any colours or links that its parts got wrong. */
  async #replace(text) {
    const blocks = (await call("page/render", { text }, { quiet: true })).settled.map(build);
    const old = [...this.element.childNodes];
    for (const [at, block] of blocks.entries()) {
      if (!old[at]) this.element.append(block);
      else if (!old[at].isEqualNode(block)) old[at].replaceWith(block); // A selection survives.
    }
    for (const extra of old.slice(blocks.length)) extra.remove();
    this.#startOver();
  }

  #startOver() {
    this.#rest = "";
    this.#sentLength = 0;
    this.#open = [...this.element.childNodes];
    this.#holder = undefined;
  }

  async #grow(text) {
    const body = { text: this.#rest + text.slice(this.#sentLength), is_growing: true };
    const { settled, open, rest, is_cut } = await call("page/render", body, { quiet: true });
    for (const node of this.#open) node.remove();
    if (settled.length) {
      this.#add(settled);
      this.#holder = is_cut ? holderOf(this.element.lastChild) : undefined;
    }
    this.#open = this.#add(open);
    this.#rest = rest;
    this.#sentLength = text.length;
  }

  #add(nodes) {
    const blocks = nodes.map(build);
    const joined = this.#holder && blocks.length ? [...holderOf(blocks.shift()).childNodes] : [];
    this.#holder?.append(...joined);
    this.element.append(...blocks);
    return [...joined, ...blocks];
  }
}
