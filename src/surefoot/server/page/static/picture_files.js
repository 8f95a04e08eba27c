// Turns a file into the picture that is shown, stored and sent: upright, and of a useful size.
// It is always drawn anew, so a photo's place and time reach neither the server nor an export.

import { el } from "./dom.js";

// The server's limits, in vision/limits.py.
const MOST_FILE_BYTES = 128 * 2 ** 20;
const MOST_FILE_PIXELS = 80_000_000;
// Qwen's 4,096 tokens, which is the most that a model reads by default.
const MOST_PIXELS = 2048 * 2048;
const LONGEST_SIDE = 16_000; // WebP and some browsers' canvases end a little above it.
// Every turn sends each picture again, so a PNG that is larger gives up being exact.
const MOST_EXACT_BYTES = 1_000_000;
const QUALITY = 0.88;

// A file's name and stated type count for nothing, so SVG and HTML never reach the browser.
const SIGNATURES = Object.entries({
  jpeg: /^\xff\xd8\xff/,
  png: /^\x89PNG/,
  webp: /^RIFF....WEBP/s,
  gif: /^GIF8[79]a/,
  bmp: /^BM.{13}\0\0\0/s,
  avif: /^....ftyp(avi[fs]|m[is]f1.{4,20}avif)/s,
  heic: /^....ftyp(he[iv][cxms]|m[is]f1)/s,
  tiff: /^(II\*\0|MM\0\*)/,
});
const HEAD_BYTES = 64;
const STORED_FORMATS = ["jpeg", "png", "webp"];

function formatOf(bytes) {
  const head = String.fromCharCode(...new Uint8Array(bytes.slice(0, HEAD_BYTES)));
  return SIGNATURES.find(([, signature]) => signature.test(head))?.[0];
}

export const blobOf = (bytes) => new Blob([bytes], { type: `image/${formatOf(bytes)}` });

/** Gives its bytes, width and height. An error's message follows the file's name in a sentence. */
export async function prepare(file) {
  const format = await checkedFormat(file);
  const bitmap = await decode(file.slice(0, file.size, `image/${format}`), format);
  try {
    const scale = Math.min(
      1,
      Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)),
      LONGEST_SIDE / Math.max(bitmap.width, bitmap.height),
    );
    const scaled = (side) => Math.max(1, Math.floor(side * scale));
    const [width, height] = [bitmap.width, bitmap.height].map(scaled);
    const context = new OffscreenCanvas(width, height).getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(bitmap, 0, 0, width, height);
    return { bytes: await (await encode(context, format)).arrayBuffer(), width, height };
  } catch (error) {
    throw new Error(`could not be scaled by this browser (${error.message}).`);
  } finally {
    bitmap.close();
  }
}

async function checkedFormat(file) {
  const head = await file
    .slice(0, HEAD_BYTES)
    .arrayBuffer()
    .catch(() => Promise.reject(new Error("could not be read. Is it a folder, or has it moved?")));
  const format = formatOf(head);
  if (!file.size) throw new Error("is empty.");
  if (!format && file.type === "image/svg+xml")
    throw new Error("is an SVG drawing. Save it as a PNG first.");
  if (!format) throw new Error("is not a JPEG, PNG, WebP, GIF, AVIF or BMP picture.");
  if (file.size > MOST_FILE_BYTES)
    throw new Error(`is larger than the limit of ${MOST_FILE_BYTES / 2 ** 20} MiB.`);
  return format;
}

/** The browser turns it as its EXIF says, and takes an animation's first frame. */
async function decode(blob, format) {
  const refuse = () => {
    if (format !== "heic" && format !== "tiff") throw new Error("is damaged or cut off.");
    throw new Error(
      `is a ${format.toUpperCase()}, which this browser cannot read. Save it as a JPEG.`,
    );
  };
  const { width, height } = await sizeOf(blob).catch(refuse);
  if (width * height > MOST_FILE_PIXELS) {
    const size = `${width.toLocaleString()} by ${height.toLocaleString()} pixels`;
    throw new Error(`has ${size}, and the limit is ${MOST_FILE_PIXELS / 1e6} million in all.`);
  }
  return createImageBitmap(blob).catch(refuse);
}

/** From the header: an image that is not on the page is not decoded. */
function sizeOf(blob) {
  const src = URL.createObjectURL(blob);
  return new Promise((resolve, reject) => {
    const onload = ({ target }) => resolve({ width: target.width, height: target.height });
    el("img", { onload, onerror: reject, src });
  }).finally(() => URL.revokeObjectURL(src));
}

/** Transparency stays, since the server chooses a background on which the picture shows. */
async function encode(context, format) {
  const { canvas } = context;
  if (format !== "jpeg") {
    const exact = await canvas.convertToBlob({ type: "image/png" });
    if (exact.size <= MOST_EXACT_BYTES) return exact;
  }
  const type = format !== "jpeg" && isTransparent(context) ? "image/webp" : "image/jpeg";
  return canvas.convertToBlob({ type, quality: QUALITY });
}

function isTransparent(context) {
  const { data } = context.getImageData(0, 0, context.canvas.width, context.canvas.height);
  for (let at = 3; at < data.length; at += 4) if (data[at] < 255) return true;
  return false;
}

export function toDataUrl(bytes) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blobOf(bytes));
  });
}

export const toBase64 = async (bytes) => (await toDataUrl(bytes)).split(",")[1];

/** Throws unless it is a picture such as `prepare` makes. Its bytes stay as they are. */
export async function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  if (!STORED_FORMATS.includes(formatOf(bytes.buffer))) throw new Error("Not a picture");
  const { width, height } = await sizeOf(blobOf(bytes.buffer));
  if (width * height > MOST_FILE_PIXELS) throw new Error("Too large a picture");
  return bytes.buffer;
}
