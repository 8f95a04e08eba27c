// A model that cannot see gets no picture, and none is left out unless the user has agreed.

import { branch, messagesOf } from "./chats.js";
import { counted, toast } from "./dom.js";
import { can, chosen, find, lastName } from "./models.js";
import { idsOf, picturesOf } from "./pictures.js";

/** Not one that the server lacks: a chat with that gets the server's reason. */
export const isBlind = (model) => can(find(model), "vision") === false;

/** Why the model cannot answer the messages up to `parent`, and then one with these pictures. */
export function obstacle(chat, parent, pictures = [], model = chosen(chat)) {
  if (!isBlind(model)) return undefined;
  const name = lastName(model);
  const sent = idsOf(chat.leavesOutPictures ? picturesOf(messagesOf(chat)) : []);
  if (pictures.some(({ id }) => !sent.has(id))) {
    const them = pictures.length > 1 ? "them" : "it";
    return `${name} cannot see pictures. Choose a model that can, or remove ${them}.`;
  }
  const earlier = chat.leavesOutPictures ? 0 : picturesOf(branch(parent)).length;
  return earlier
    ? `${name} cannot see this conversation's ${counted(earlier, "picture")}.`
    : undefined;
}

/** Takes `obstacle`'s arguments, and tells the user of one. */
export function mayAnswer(...facts) {
  const reason = obstacle(...facts);
  if (reason) toast(reason);
  return !reason;
}

/** What the model reads in their place, so that it does not make up what they show. */
export const standIn = (pictures) => `[${counted(pictures.length, "picture")} that you cannot see]`;
