// A picture in large, and stepping to the others of its message.

import { byId, el, fill } from "./dom.js";
import { blobOf } from "./picture_files.js";
import { bytesOf } from "./pictures.js";

const [dialog, stage] = ["viewer", "viewer-stage"].map(byId);
const [previous, next] = ["viewer-previous", "viewer-next"].map(byId);
let group = [];
let shown;

export function view(pictures, picture) {
  group = pictures;
  previous.hidden = next.hidden = group.length < 2;
  show(picture);
  dialog.showModal();
}

async function show(picture) {
  shown = picture;
  const { name, width, height } = picture;
  const place = group.length > 1 ? `${group.indexOf(picture) + 1} of ${group.length} · ` : "";
  fill(byId("viewer-title"), name);
  fill(byId("viewer-facts"), `${place}${width} × ${height}`);
  // Until now it stayed valid, so that the browser's own menu could save the picture.
  URL.revokeObjectURL(stage.firstElementChild?.src);
  fill(stage);
  const bytes = await bytesOf(picture);
  if (picture !== shown) return;
  if (!bytes) return fill(stage, "This picture is not stored in this browser.");
  fill(stage, el("img", { src: URL.createObjectURL(blobOf(bytes)), alt: name, draggable: false }));
}

const step = (by) => show(group.at((group.indexOf(shown) + by) % group.length));

export function start() {
  previous.onclick = () => step(-1);
  next.onclick = () => step(1);
  stage.onclick = () => dialog.close();
  dialog.onkeydown = ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by) step(by);
  };
}
