// Which pictures are kept. A message lists its own, as { id, name, width, height }, and its
// versions share them. One that has not been sent yet also holds its `bytes`.

import { failure, messages, pictureIds, readPicture, removePictures } from "./store.js";

// Until then, it may be in a draft that another tab is about to load again.
const UNSENT_MS = 86_400_000;

export const picturesOf = (list) => [...list].flatMap((message) => message.pictures ?? []);

export const idsOf = (pictures) => new Set(pictures.map(({ id }) => id));

/** Undefined if the browser does not have them. */
export const bytesOf = async (picture) => picture.bytes ?? readPicture(picture.id);

export const withoutBytes = ({ id, name, width, height }) => ({ id, name, width, height });

function unused(ids, spared = []) {
  const used = idsOf([...picturesOf(messages.values()), ...spared]);
  return [...ids].filter((id) => !used.has(id));
}

/** Deletes those that no message has. Gives them, for an undo. */
export async function free(pictures) {
  const ids = unused(idsOf(pictures));
  const freed = ids.map(async (id) => ({ id, bytes: await readPicture(id) }));
  removePictures(ids);
  return (await Promise.all(freed)).filter(({ bytes }) => bytes);
}

/** Deletes what was attached in a tab that closed without sending it. */
export async function freeAbandoned(drafted) {
  if (failure) return; // Some messages may not have loaded.
  removePictures(unused(await pictureIds(Date.now() - UNSENT_MS), drafted));
}
