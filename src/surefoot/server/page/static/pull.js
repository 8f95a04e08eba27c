// Downloading a model, with its progress.

import { lines } from "./api.js";
import { button, byId, el, fill, size, toast } from "./dom.js";
import { refresh } from "./models.js";

const running = new Set();

export async function pull(name) {
  if (running.has(name)) return;
  running.add(name);
  const controller = new AbortController();
  const bar = el("progress", { ariaLabel: `Progress of ${name}` });
  const status = el("small", {}, "Starting…");
  const title = el("strong", {}, name);
  const row = el(
    "div",
    { className: "download" },
    title,
    button("Cancel", () => controller.abort()),
    bar,
    status,
  );
  for (const failed of byId("pulls").querySelectorAll(".failed")) failed.remove();
  byId("pulls").append(row);
  try {
    const files = new Map();
    const isLast = (line) => line.status === "success";
    for await (const line of lines("api/pull", { model: name }, controller.signal, isLast)) {
      if (line.total) files.set(line.digest, line);
      const sum = (key) => [...files.values()].reduce((bytes, file) => bytes + (file[key] ?? 0), 0);
      const [completed, total] = [sum("completed"), sum("total")];
      if (completed < total) {
        bar.value = completed / total;
        status.textContent = `${size(completed)} of ${size(total)}`;
      } else {
        bar.removeAttribute("value");
        status.textContent = total ? "Preparing…" : "Starting…";
      }
    }
    await refresh({ all: true });
    row.remove();
    if (byId("pull-name").value.trim() === name) byId("pull-name").value = "";
    if (!byId("models").open) toast(`${name} is ready.`);
  } catch (error) {
    if (controller.signal.aborted) return row.remove();
    row.classList.add("failed");
    fill(row, title, el("p", { className: "problem", role: "alert" }, error.message));
    if (!byId("models").open) toast(`${name} could not be pulled: ${error.message}`);
  } finally {
    running.delete(name);
  }
}

export function start() {
  byId("pull").onsubmit = (event) => {
    event.preventDefault();
    const name = byId("pull-name").value.trim();
    if (name) pull(name);
  };
  addEventListener("beforeunload", (event) => {
    if (running.size) event.preventDefault(); // Leaving ends the download.
  });
}
