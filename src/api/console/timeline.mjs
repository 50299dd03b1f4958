// Follows a run's journal, and adds a line for each event.

/** @import { JournalEvent, Words } from "./types.mjs" */
import { follow } from "./api.mjs";
import { h } from "./dom.mjs";
import { bodyOf } from "./events.mjs";
import { clock, spending } from "./format.mjs";
import { poll } from "./poll.mjs";

/** @param {string} run @param {AbortSignal} signal @param {() => void} onEvent */
export function timeline(run, signal, onEvent) {
  const list = h("ol", { class: "timeline" });
  const draft = h("pre", { class: "draft" });
  let seen = 0;

  /** @param {JournalEvent} event */
  const add = (event) => {
    if (event.type === "delta") return draft.append(event.text ?? event.reasoning ?? "");
    seen = event.seq;
    if (event.type !== "message_received") draft.replaceChildren();
    const { title, tone } = event.words;
    const note = noteOf(event.words);
    const at = new Date(event.at).toISOString();
    const words = h("p", {}, h("strong", {}, title), note && h("span", { class: "muted" }, ` ${note}`));
    list.append(h("li", { class: tone }, h("time", { datetime: at, title: at }, clock(at)), h("div", {}, words, bodyOf(run, event))));
    onEvent();
  };

  // A browser allows six connections to a host, so a hidden tab gives its own back.
  let connection = new AbortController();
  document.addEventListener("visibilitychange", () => document.hidden && connection.abort(), { signal });
  signal.addEventListener("abort", () => connection.abort());
  const listen = async () => {
    connection = new AbortController();
    for await (const event of follow(run, seen, connection.signal)) add(event);
  };
  // The stream ends with the run, but a redrive revives it. The record reports any failure.
  poll(3000, signal, listen, () => draft.replaceChildren());
  return h("section", { class: "card journal", "aria-label": "Timeline" }, list, draft);
}

/** Counts and times are written as on the rest of the page. @param {Words} words */
function noteOf({ note, usage, retry_at }) {
  if (usage) return spending(usage);
  return retry_at ? `for ${clock(retry_at)}` : note;
}
