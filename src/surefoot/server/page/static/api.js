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
  const refusal = new Error(needsKey ? "This server needs an API key." : said);
  return Object.assign(refusal, { needsKey, isTooLarge: response.status === 413 });
}

export async function call(path, body, options) {
  return (await request(path, body, options)).json();
}

/** The lines of one of Ollama's streams, up to the one that `isLast`. */
export async function* lines(path, body, signal, isLast) {
  const response = await request(path, body, { signal });
  for await (const text of textLines(response.body)) {
    const line = parsed(text);
    if (!line) break;
    if (line.error) throw new Error(line.error);
    yield line;
    if (isLast(line)) return;
  }
  throw new Error("The connection to the server was lost.");
}

/** Undefined for a line that was cut short. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A stream that fails just ends, so the reader must know what its end looks like. */
export async function* textLines(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) break;
    const texts = value.split("\n");
    texts[0] = unfinished + texts[0];
    unfinished = texts.pop();
    yield* texts.filter(Boolean);
  }
  yield unfinished;
}
