// Calls to the server. Each fails with an Error whose message can be shown.

import { askForKey, authorization, key } from "./key.js";

const ROOT = new URL("..", import.meta.url);

/** A request that is `quiet` was not the user's doing, so it opens no dialog. */
async function request(path, body, { signal, quiet } = {}) {
  for (;;) {
    const sent = key;
    const options = { method: body ? "POST" : "GET", body: JSON.stringify(body), signal };
    const response = await fetch(new URL(path, ROOT), {
      ...options,
      headers: authorization(),
    }).catch(() => Promise.reject(new Error("The server cannot be reached. Is it still running?")));
    if (response.ok) return response;
    const refusal = await refusalOf(response);
    if (!refusal.needsKey || quiet) throw refusal;
    if (sent === key) await askForKey();
  }
}

async function refusalOf(response) {
  const { error } = await response.json().catch(() => ({}));
  const needsKey = response.status === 401;
  const said = error?.message ?? error ?? `The server answered with status ${response.status}.`;
  return Object.assign(new Error(needsKey ? "This server needs an API key." : said), { needsKey });
}

export async function call(path, body, options) {
  return (await request(path, body, options)).json();
}

/** The lines of one of Ollama's streams, up to the one that `isLast`. */
export async function* lines(path, body, signal, isLast) {
  const response = await request(path, body, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection to the server was lost.");
    const texts = (unfinished + value).split("\n");
    unfinished = texts.pop();
    for (const line of texts.filter(Boolean).map((text) => JSON.parse(text))) {
      if (line.error) throw new Error(line.error);
      yield line;
      if (isLast(line)) return;
    }
  }
}
