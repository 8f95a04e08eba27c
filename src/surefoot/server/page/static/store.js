// The conversations: all in memory, written through to IndexedDB, and sent to other tabs.
// Each message is a record of its own, so two tabs never overwrite each other's turns.
// Pictures' bytes are apart from those, and are read only to be shown or sent.

import { changed } from "./changes.js";
import { inTab, SCOPE } from "./preferences.js";

export const chats = new Map();
export const messages = new Map();

const tables = { chats, messages };
const otherTabs = new BroadcastChannel(SCOPE);

// By table and id, the changes that the database has yet to take. One with no record deletes.
const unsaved = new Map();
let database;
let isWritingPictures = false;

/** Why changes are not being saved, if they are not. */
export let failure;

// crypto.randomUUID exists only on HTTPS and localhost.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join("");

export async function load() {
  try {
    const opening = indexedDB.open(SCOPE, 2);
    opening.onupgradeneeded = ({ oldVersion }) => {
      const create = (name) => opening.result.createObjectStore(name, { keyPath: "id" });
      if (oldVersion < 1) for (const name in tables) create(name);
      create("pictures").createIndex("saved", "saved");
    };
    database = await resultOf(opening);
    database.onversionchange = () => database.close();
    for (const [name, table] of Object.entries(tables)) {
      const records = await resultOf(database.transaction(name).objectStore(name).getAll());
      for (const record of records) if (!table.has(record.id)) table.set(record.id, record);
    }
  } catch (error) {
    failure = error;
  }
  const isNews = ({ table, id, record }) => !(tables[table]?.get(id)?.saved > record?.saved);
  commit((inTab.get("unsaved") ?? []).filter(isNews));
  inTab.set("unsaved");
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

const tableOf = (record) => (record.role ? "messages" : "chats");

/** Chats and messages, all or none. */
export function save(records) {
  for (const record of records) record.saved = Date.now();
  commit(records.map((record) => ({ table: tableOf(record), id: record.id, record })));
}

export function remove(records) {
  commit(records.map((record) => ({ table: tableOf(record), id: record.id })));
}

/** As ArrayBuffers, since Safari's private windows store no Blob. */
export function savePictures(pictures) {
  for (const { id, bytes } of pictures) {
    const record = { id, bytes, saved: Date.now() };
    unsaved.set(`pictures${id}`, { table: "pictures", id, record });
  }
  changed("pictures");
  writePictures();
}

export function removePictures(ids) {
  if (ids.length) commit(ids.map((id) => ({ table: "pictures", id })));
}

export async function readPicture(id) {
  const change = unsaved.get(`pictures${id}`);
  return (change ? change.record : await askPictures((store) => store.get(id)))?.bytes;
}

export async function pictureIds(savedBefore = Infinity) {
  const range = IDBKeyRange.upperBound(savedBefore);
  return (await askPictures((store) => store.index("saved").getAllKeys(range))) ?? [];
}

/** What the database cannot give is shown as missing. */
async function askPictures(requestOf) {
  try {
    return await resultOf(requestOf(database.transaction("pictures").objectStore("pictures")));
  } catch {
    return undefined;
  }
}

const hasBytes = ({ table, record }) => table === "pictures" && record;
const unsavedWhere = (test) => [...unsaved].filter(([, change]) => test(change));

function apply(changes) {
  for (const { table, id, record } of changes) {
    if (record) tables[table]?.set(id, record);
    else tables[table]?.delete(id);
    changed(table);
  }
}

async function commit(changes) {
  apply(changes);
  otherTabs.postMessage(changes);
  for (const change of changes) unsaved.set(change.table + change.id, change);
  // Deletions go first and alone, since they may make the room that the others lack.
  if (failure) await write(unsavedWhere((change) => !change.record));
  await write(unsavedWhere((change) => !hasBytes(change)));
  changed("storage");
  writePictures();
}

/** Each alone, so that one for which there is no room holds back no text. */
async function writePictures() {
  if (isWritingPictures) return;
  isWritingPictures = true;
  for (;;) {
    const [entry] = unsavedWhere(hasBytes);
    if (!entry || !(await write([entry]))) break;
    otherTabs.postMessage([{ table: "pictures", id: entry[1].id }]);
  }
  isWritingPictures = false;
  changed("storage");
}

async function write(entries) {
  if (!database || !entries.length) return false;
  try {
    const transaction = database.transaction(
      entries.map(([, { table }]) => table),
      "readwrite",
    );
    for (const [, { table, id, record }] of entries) {
      if (record) transaction.objectStore(table).put(record);
      else transaction.objectStore(table).delete(id);
    }
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new Error("The write was aborted"));
      transaction.commit();
    });
    for (const [key, change] of entries) if (unsaved.get(key) === change) unsaved.delete(key);
    if (!unsaved.size) failure = undefined;
    return true;
  } catch (error) {
    failure = error;
    return false;
  }
}

/** A browser may drop a write that is under way as the page goes. A reload finds it here. */
export function keepUnsaved() {
  const changes = [...unsaved.values()].filter((change) => !hasBytes(change));
  if (changes.length) inTab.set("unsaved", changes);
}

otherTabs.onmessage = ({ data: changes }) => {
  for (const { table, id } of changes) unsaved.delete(table + id);
  apply(changes);
};

addEventListener("beforeunload", (event) => {
  if (failure ? unsaved.size : isWritingPictures) event.preventDefault();
});
