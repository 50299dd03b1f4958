// Journal events in words.

/** @import { Leaf } from "./dom.mjs" */
/** @import { JournalEvent, Tone } from "./types.mjs" */
import { get, readHide, runPath } from "./api.mjs";
import { h } from "./dom.mjs";
import { clock, spending } from "./format.mjs";
import { json } from "./json.mjs";
import { onDemand, quote } from "./parts.mjs";

/** @typedef {{title: string, tone?: Tone, note?: string, body?: Leaf[]}} Line */

/**
 * Events name a call only by its place in the last reply, so they must be told in order.
 * @param {string} run
 * @returns {(event: JournalEvent) => Line}
 */
export function narrator(run) {
  /** @type {{name: string, arguments: string}[]} */
  let calls = [];
  let isClaimed = false;
  return (event) => {
    const tool = calls[event.index]?.name ?? "the call";
    const followsCrash = isClaimed;
    if (event.type === "started") isClaimed = true;
    else if (RELEASES.includes(event.type)) isClaimed = false;

    switch (event.type) {
      case "admitted":
        return { title: "Admitted", note: `to ${event.queue}`, body: itemOf(event.item) };
      case "member_joined":
        return { title: "Joined by", note: event.item.id, body: itemOf(event.item) };
      case "started":
        return followsCrash ? { title: "Resumed after a crash", tone: "warn" } : { title: "Started" };
      case "input_read":
        return { title: "Input", body: [quote(event.text)] };
      case "message_injected":
        return { title: "Message", body: [quote(event.text)] };
      case "turn_opened":
        return {
          title: `Turn ${event.turn + 1}`,
          body: [quote(event.prompt), event.system && onDemand("System prompt", async () => event.system)],
        };
      case "model_called":
        return {
          title: `Model call ${event.call}`,
          tone: "busy",
          note: `${event.model} at ${event.provider}`,
          body: [onDemand("Request", async () => json(await get(runPath(run, `/context?call=${event.call}`))))],
        };
      case "awaiting_tools":
        calls = event.reply.calls;
        return {
          title: "The model asks for tools",
          tone: "busy",
          note: spending(event.reply.usage),
          body: [...replyOf(event.reply), ...calls.map((call) => quote(`${call.name} ${call.arguments}`))],
        };
      case "model_replied":
        return { title: "The model replies", tone: "busy", note: spending(event.reply.usage), body: replyOf(event.reply) };
      case "model_unavailable":
        return { title: "The model is unavailable", tone: "warn", note: event.cause };
      case "provider_awaited":
        return { title: "Waiting for the provider", tone: "warn", note: event.cause };
      case "fell_back":
        return { title: `Fell back from ${event.from} to ${event.to}`, tone: "warn", note: event.cause };
      case "tool_started":
        return { title: `Calling ${tool}`, note: event.effect };
      case "tool_finished":
        return {
          title: `${event.tool}: ${event.outcome}`,
          tone: ["ok", "replayed"].includes(event.outcome) ? "good" : "bad",
          body: [quote(event.result.text)],
        };
      case "tool_unknown":
        return { title: `No answer from ${tool}`, tone: "warn", note: event.cause };
      case "parked":
        return { title: `Parked on ${tool}`, tone: "warn" };
      case "resolved":
        return { title: `A person settled ${tool}`, tone: "good" };
      case "approval_asked":
        return { title: `Approval asked for ${tool}`, tone: "warn" };
      case "approval_granted":
        return { title: `Approved ${tool}`, tone: "good" };
      case "approval_denied":
        return { title: `Denied ${tool}`, tone: "bad", note: event.timed_out ? "by its deadline" : event.reason };
      case "cancelled":
        return { title: event.was_dead ? "Dropped" : "Cancelled", tone: "warn" };
      case "attempt_failed":
        return { title: `Attempt failed: ${event.reason}`, tone: "bad", note: event.detail };
      case "retry_scheduled":
        return { title: "Retry scheduled", tone: "warn", note: `for ${clock(event.until)}` };
      case "redriven":
        return { title: "Redriven", tone: "good" };
      case "final_response":
        return { title: "Completed", tone: "good", body: [quote(event.artifact.text)] };
      case "dead_lettered":
        return { title: `Died: ${event.reason}`, tone: "bad", note: event.detail };
      default:
        return asWritten(event);
    }
  };
}

/** After one of these, no worker holds the run. */
const RELEASES = [
  "released",
  "retry_scheduled",
  "provider_awaited",
  "parked",
  "approval_asked",
  "dead_lettered",
  "runner_resolved",
  "resolved",
  "redriven",
  "forked",
];

/** @param {{hide_id?: string, payload?: object}} item */
function itemOf({ hide_id, payload }) {
  return [payload && onDemand("Payload", async () => json(payload)), hide_id && onDemand("Stored hide", () => readHide(hide_id))];
}

/** @param {{text: string, reasoning?: string}} reply */
function replyOf({ text, reasoning }) {
  return [reasoning && onDemand("Reasoning", async () => reasoning), quote(text)];
}

/** Any other event, including the types that later versions add. @param {JournalEvent} event @returns {Line} */
function asWritten({ type, seq, at, v, ...fields }) {
  const title = type[0].toUpperCase() + type.slice(1).replaceAll("_", " ");
  const details = h("details", {}, h("summary", {}, "Details"), h("pre", {}, json(fields)));
  return { title, body: [Object.keys(fields).length > 0 && details] };
}
