// The pictures of a message that is being written or edited.

import { announce, counted, el, fill, hasKeyboard, iconButton } from "./dom.js";
import { prepare } from "./picture_files.js";
import { bytesOf, free, withoutBytes } from "./pictures.js";
import { newId, savePictures } from "./store.js";
import { thumbnail } from "./thumbnails.js";

const MOST_PICTURES = 32;

// One file at a time, since a phone's photo takes 200 MB while it is decoded.
let queue = Promise.resolve();

export class Tray {
  #list = el("ul", { ariaLabel: "Attached pictures" });
  #notice = el("div", { className: "refusals", role: "alert" });
  element = el("div", { className: "tray" }, this.#list, this.#notice);

  // Each picture's element, in order. One that is being prepared has no width yet.
  #items = new Map();
  #refusals = 0;
  #text;
  #onchange;

  /** `text` is the message's field, which gets the focus back. */
  constructor(pictures, text, onchange = () => {}) {
    this.#text = text;
    this.#onchange = onchange;
    for (const picture of pictures) this.#place({ ...picture });
  }

  get pictures() {
    return [...this.#items.keys()].filter((picture) => picture.width);
  }

  get size() {
    return this.#items.size;
  }

  /** So that a draft outlives its stored copies, which another tab may take for abandoned. */
  async holdBytes() {
    for (const picture of this.pictures) picture.bytes = await bytesOf(picture);
  }

  add(files) {
    fill(this.#notice);
    const room = MOST_PICTURES - this.size;
    if (files.length > room) {
      const rest = counted(files.length - room, "file");
      this.#refuse(`A message takes ${MOST_PICTURES} pictures, which leaves out ${rest}.`);
    }
    for (const file of [...files].slice(0, room)) {
      const picture = { id: newId(), name: file.name || "Picture" };
      this.#place(picture).scrollIntoView({ block: "nearest", inline: "nearest" });
      queue = queue.then(() => this.#prepare(picture, file));
    }
    this.#onchange();
  }

  /** Waits for the files that are being prepared, and says whether none was refused. */
  async isReady() {
    const refusals = this.#refusals;
    while (this.pictures.length < this.size) await queue;
    return refusals === this.#refusals;
  }

  /** Empties the tray, and gives its pictures as a message lists them. */
  take() {
    const { pictures } = this;
    savePictures(pictures.filter(({ bytes }) => bytes));
    this.#empty();
    return pictures.map(withoutBytes);
  }

  discard() {
    free(this.pictures);
    this.#empty();
  }

  #empty() {
    this.#items.clear();
    fill(this.#list);
    fill(this.#notice);
    this.#onchange();
  }

  #place(picture) {
    const face = picture.width
      ? thumbnail(picture, () => this.pictures)
      : el("div", { className: "picture preparing", title: `Preparing ${picture.name}` });
    const remove = iconButton("close", `Remove ${picture.name}`, ({ detail }) => {
      const neighbour = item.nextSibling ?? item.previousSibling;
      // From the keyboard, the next one can then be removed too.
      if (!detail) (neighbour?.lastChild ?? this.#text).focus();
      this.#drop(picture);
      free([picture]);
      announce(`Removed ${picture.name}`);
      this.#onchange();
    });
    const item = this.#list.appendChild(el("li", {}, face, remove));
    this.#items.set(picture, item);
    return item;
  }

  #drop(picture) {
    this.#items.get(picture)?.remove();
    this.#items.delete(picture);
  }

  async #prepare(picture, file) {
    if (!this.#items.has(picture)) return;
    try {
      Object.assign(picture, await prepare(file));
      if (!this.#items.has(picture)) return;
      savePictures([picture]);
      this.#items.get(picture).firstChild.replaceWith(thumbnail(picture, () => this.pictures));
      announce(`Attached ${picture.name}`);
    } catch (error) {
      this.#drop(picture);
      this.#refuse(`${picture.name} ${error.message}`);
    }
    this.#onchange();
  }

  #refuse(problem) {
    this.#refusals++;
    const dismiss = () => {
      fill(this.#notice);
      if (hasKeyboard()) this.#text.focus();
    };
    if (!this.#notice.firstChild)
      fill(this.#notice, el("div"), iconButton("close", "Dismiss", dismiss));
    this.#notice.firstChild.append(el("p", {}, problem));
  }
}
