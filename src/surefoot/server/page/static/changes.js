// Tells the views what has changed, at most once a frame.

const listeners = [];
const pending = new Set();

export function watch(topics, listener) {
  listeners.push({ topics, listener });
}

export function changed(...topics) {
  if (!pending.size) requestAnimationFrame(tell);
  for (const topic of topics) pending.add(topic);
}

function tell() {
  const due = listeners.filter(({ topics }) => topics.some((topic) => pending.has(topic)));
  pending.clear();
  for (const { listener } of due) listener();
}
