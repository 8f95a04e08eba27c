// Asking for a reply, and storing it as it comes.
// Its `state` is writing, and then done, cut (at a length limit), stopped or failed.

import { lines } from "./api.js";
import { changed, watch } from "./changes.js";
import { append, branch } from "./chats.js";
import { announce } from "./dom.js";
import { can, chosen, find, refresh, whereabouts } from "./models.js";
import { toBase64 } from "./picture_files.js";
import { bytesOf } from "./pictures.js";
import { isBlind, standIn } from "./sight.js";
import { chats, messages, save } from "./store.js";

const SAVE_MS = 1000;
// A tab that has not saved its reply for this long has crashed.
const ABANDONED_MS = 10_000;
const TOO_LARGE_ADVICE =
  ". Each turn sends the whole conversation with its pictures: edit some out, start a new chat, or raise that setting.";

// This tab's unfinished replies, by their conversation's id.
const running = new Map();

export const isRunning = (chat) => running.has(chat.id);

export function stateOf(message) {
  if (message?.state !== "writing") return message?.state;
  const isOurs = running.get(message.chat)?.message === message;
  return isOurs || Date.now() - message.saved < ABANDONED_MS ? "writing" : "stopped";
}

/** In this tab or another. */
export const isBusy = (chat) => isRunning(chat) || stateOf(messages.get(chat.leaf)) === "writing";

export function ask(chat, parent, content, pictures) {
  chat.model = chosen(chat);
  const question = { role: "user", content, ...(pictures.length && { pictures }) };
  answer(chat, append(chat, parent, question).id);
}

export function answer(chat, parent) {
  const model = chosen(chat);
  write(chat, append(chat, parent, { role: "assistant", content: "", thinking: "", model }));
}

/** Also carries on a message that already has some text. */
export async function write(chat, message) {
  const controller = new AbortController();
  running.set(chat.id, { message, controller });
  save([Object.assign(message, { state: "writing", error: undefined, usage: undefined })]);
  // A hidden tab's timers may run only once a minute, so each line calls it too.
  const saveIfDue = () => {
    if (messages.has(message.id) && Date.now() - message.saved >= SAVE_MS) save([message]);
  };
  const saving = setInterval(saveIfDue, SAVE_MS);
  try {
    let thinkingSince;
    const body = await bodyOf(chat, message);
    const stream = lines("api/chat", body, controller.signal, (line) => line.done);
    for await (const line of stream) {
      if (controller.signal.aborted) break;
      const { content, thinking } = line.message;
      if (!message.content && !message.thinking) refresh(); // The model has been loaded.
      if (thinking) {
        thinkingSince ??= Date.now();
        message.thinking += thinking;
        message.thinkingMs = Date.now() - thinkingSince;
      }
      message.content += content;
      if (line.done) {
        message.usage = usageOf(line);
        finish(chat.id, line.done_reason === "length" ? "cut" : "done");
        announce(message.content);
      }
      saveIfDue();
      changed("text");
    }
  } catch (error) {
    if (controller.signal.aborted) return;
    message.error = error.message + (error.isTooLarge ? TOO_LARGE_ADVICE : "");
    finish(chat.id, "failed");
  } finally {
    clearInterval(saving);
    refresh();
  }
}

async function bodyOf({ settings, leavesOutPictures }, reply) {
  const turns = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
  const leavesOut = leavesOutPictures && isBlind(reply.model);
  for (const { role, content, thinking, pictures = [] } of branch(reply.id)) {
    if (!content && !pictures.length) continue;
    // A reply that never came leaves two questions in a row, which many templates refuse.
    if (turns.at(-1)?.role !== role) turns.push({ role, thinking: thinking || undefined });
    const turn = turns.at(-1);
    const texts = [turn.content, leavesOut && pictures.length && standIn(pictures), content];
    turn.content = texts.filter(Boolean).join("\n\n");
    if (pictures.length && !leavesOut)
      turn.images = [...(turn.images ?? []), ...(await Promise.all(pictures.map(encoded)))];
  }
  return {
    model: reply.model,
    messages: turns,
    options: settings.options,
    think: (can(find(reply.model), "thinking") ? settings.think : null) ?? undefined,
    truncate: settings.truncate || undefined,
  };
}

/** The stored bytes, and so the same in every turn: the server knows a picture by them. */
async function encoded(picture) {
  const bytes = await bytesOf(picture);
  if (bytes) return toBase64(bytes);
  throw new Error(
    `${picture.name} is not stored in this browser. Edit its message, to remove it or attach it again.`,
  );
}

function usageOf(line) {
  return {
    prompt: line.prompt_eval_count,
    cached: line.prompt_eval_cached_count,
    reply: line.eval_count,
    // The first token comes out of the prompt's last step.
    speed: ((line.eval_count - 1) / line.eval_duration) * 1e9,
    wait: (line.load_duration + line.prompt_eval_duration) / 1e9,
  };
}

function finish(chatId, state) {
  const { message } = running.get(chatId);
  running.delete(chatId);
  message.state = state;
  if (message.usage) message.usage.limit = whereabouts(message.model)?.context_length;
  if (chats.has(chatId)) save([message]);
}

export function stop(chatId) {
  if (!running.has(chatId)) return;
  running.get(chatId).controller.abort();
  finish(chatId, "stopped");
}

export function stopAll() {
  for (const chatId of running.keys()) stop(chatId);
}

// A conversation may be deleted, in any tab, while its reply is being written.
watch(["chats"], () => {
  for (const chatId of running.keys()) if (!chats.has(chatId)) stop(chatId);
});
