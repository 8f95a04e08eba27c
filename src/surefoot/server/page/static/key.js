// The API key, and asking for it.

import { byId } from "./dom.js";
import { inTab, onDevice } from "./preferences.js";

export let key = inTab.get("key") ?? onDevice.get("key");

let asking;

/** Resolves once there is another key to try. All waiting requests share one dialog. */
export function askForKey() {
  asking ??= new Promise((resolve, reject) => {
    const [dialog, text, problem] = ["key", "key-text", "key-problem"].map(byId);
    problem.textContent = key ? "The server did not accept that key." : "";
    dialog.showModal();
    text.select();
    dialog.onclose = () => {
      if (dialog.open) return; // The last try's closing is reported late.
      asking = undefined;
      reject(Object.assign(new Error("This server needs an API key."), { needsKey: true }));
    };
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      key = text.value.trim();
      inTab.set("key", key);
      onDevice.set("key", byId("key-kept").checked ? key : undefined);
      asking = undefined;
      dialog.close();
      resolve();
    };
  });
  return asking;
}

/** A header takes a character for each byte. */
export function authorization() {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}
