// What the timeline shows below an event's words. The words come from the daemon: see src/run/timeline.rs.

/** @import { Leaf } from "./dom.mjs" */
/** @import { File } from "./files.mjs" */
/** @import { JournalEvent } from "./types.mjs" */
import { get, readHide, runPath } from "./api.mjs";
import { h } from "./dom.mjs";
import { filesOf } from "./files.mjs";
import { json } from "./json.mjs";
import { onDemand, quote } from "./parts.mjs";

/** @param {string} run @param {JournalEvent} event @returns {Leaf[]} */
export function bodyOf(run, event) {
  if (event.words.is_generic) return [fieldsOf(event)];
  switch (event.type) {
    case "admitted":
    case "member_joined":
      return itemOf(event.item);
    case "input_read":
    case "message_injected":
    case "files_read":
      return [quote(event.text), filesOf(event.files)];
    case "turn_opened":
      return [quote(event.prompt), event.system && onDemand("System prompt", async () => event.system)];
    case "model_called":
      return [onDemand("Request", async () => json(await get(runPath(run, `/context?call=${event.call}`))))];
    case "awaiting_tools":
      return [...replyOf(event.reply), ...event.reply.calls.map(callOf)];
    case "model_replied":
      return replyOf(event.reply);
    case "tool_finished":
      return [quote(event.result.text)];
    case "final_response":
      return [quote(event.artifact.text)];
    default:
      return [];
  }
}

/** @param {{hide_id?: string, payload?: object, files?: File[]}} item */
function itemOf({ hide_id, payload, files }) {
  return [payload && onDemand("Payload", async () => json(payload)), hide_id && onDemand("Stored hide", () => readHide(hide_id)), filesOf(files)];
}

/** @param {{text: string, reasoning?: string}} reply */
function replyOf({ text, reasoning }) {
  return [reasoning && onDemand("Reasoning", async () => reasoning), quote(text)];
}

/** @param {{name: string, arguments: string}} call */
function callOf(call) {
  return quote(`${call.name} ${call.arguments}`);
}

/** @param {JournalEvent} event */
function fieldsOf({ type, seq, at, v, words, ...fields }) {
  return Object.keys(fields).length > 0 && h("details", {}, h("summary", {}, "Details"), h("pre", {}, json(fields)));
}
