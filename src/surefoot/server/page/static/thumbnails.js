// A picture in small. Its bytes are read only once it is nearly in view.

import { watch } from "./changes.js";
import { el, fill, icon } from "./dom.js";
import { blobOf } from "./picture_files.js";
import { bytesOf } from "./pictures.js";
import { view } from "./viewer.js";

const loaders = new WeakMap();
const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearView.unobserve(target);
      loaders.get(target)();
    }
  },
  { scrollMargin: "600px" },
);

/** A click opens it large, with the others that `groupOf` gives. */
export function thumbnail(picture, groupOf) {
  const { name } = picture;
  const element = el("button", {
    type: "button",
    className: "picture",
    title: name,
    ariaLabel: `View ${name}`,
    onclick: () => view(groupOf(), picture),
  });
  loaders.set(element, async () => {
    const bytes = await bytesOf(picture);
    element.disabled = !bytes;
    element.ariaLabel = bytes ? `View ${name}` : `${name} is not stored`;
    if (!bytes) return fill(element, icon("picture"), el("small", {}, "Not stored"));
    const image = el("img", { src: URL.createObjectURL(blobOf(bytes)), alt: "", draggable: false });
    image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
    fill(element, image);
  });
  nearView.observe(element);
  return element;
}

/** A message's pictures. They have their room before they load, so the thread does not jump. */
export function gallery(pictures) {
  const thumbnails = pictures.map((picture) => thumbnail(picture, () => pictures));
  const element = el("div", { className: "gallery" }, ...thumbnails);
  element.style.setProperty("--width", pictures[0].width);
  element.style.setProperty("--height", pictures[0].height);
  return element;
}

// An import, or another tab, may bring one that was missing.
watch(["pictures"], () => {
  for (const element of document.querySelectorAll(".picture:disabled")) nearView.observe(element);
});
