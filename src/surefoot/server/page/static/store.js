// The conversations: all in memory, written through to IndexedDB, and sent to other tabs.
// Each message is a record of its own, so two tabs never overwrite each other's turns.

import { changed } from "./changes.js";
import { inTab, SCOPE } from "./preferences.js";

export const chats = new Map();
export const messages = new Map();

const tables = { chats, messages };
const otherTabs = new BroadcastChannel(SCOPE);

// By table and id, the changes that the database has yet to take. One with no record deletes.
const unsaved = new Map();
let database;

/** Why changes are not being saved, if they are not. */
export let failure;

// crypto.randomUUID exists only on HTTPS and localhost.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join("");

export async function load() {
  try {
    const opening = indexedDB.open(SCOPE, 1);
    opening.onupgradeneeded = () => {
      for (const name in tables) opening.result.createObjectStore(name, { keyPath: "id" });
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
  const isNews = ({ table, id, record }) => !(tables[table].get(id)?.saved > record?.saved);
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

function apply(changes) {
  for (const { table, id, record } of changes) {
    if (record) tables[table].set(id, record);
    else tables[table].delete(id);
    changed(table);
  }
}

async function commit(changes) {
  apply(changes);
  otherTabs.postMessage(changes);
  for (const change of changes) unsaved.set(change.table + change.id, change);
  // Deletions go first and alone, since they may make the room that the others lack.
  if (failure) await write([...unsaved].filter(([, change]) => !change.record));
  await write([...unsaved]);
  changed("storage");
}

async function write(entries) {
  if (!database || !entries.length) return;
  try {
    const transaction = database.transaction(Object.keys(tables), "readwrite");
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
  } catch (error) {
    failure = error;
  }
}

/** A browser may drop a write that is under way as the page goes. A reload finds it here. */
export function keepUnsaved() {
  if (unsaved.size) inTab.set("unsaved", [...unsaved.values()]);
}

otherTabs.onmessage = ({ data: changes }) => {
  for (const { table, id } of changes) unsaved.delete(table + id);
  apply(changes);
};

addEventListener("beforeunload", (event) => {
  if (failure && unsaved.size) event.preventDefault();
});
