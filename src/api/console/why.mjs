// Why a run is where it is.

/** @import { JournalEvent, PendingCall, Run } from "./types.mjs" */
import { get, runPath } from "./api.mjs";
import { clip, count } from "./format.mjs";

/** The calls that wait for a person. @param {Run} run */
export function heldCalls(run) {
  const held = run.pending_calls.filter((call) => ["awaiting_approval", "unknown"].includes(call.state));
  return run.status === "parked" ? held : [];
}

/** The calls of a cancelled run that change things and got no answer. @param {Run} run */
export function callsInDoubt(run) {
  const isUnsettled = (/** @type {PendingCall} */ call) =>
    run.tool_events.some(({ call_id, outcome }) => call_id === call.idempotency_key && outcome === "unknown");
  return run.status === "cancelled" ? run.pending_calls.filter(isUnsettled) : [];
}

/** What a cancelled run may have done, if anything is in doubt. @param {Run} run */
export function doubtAfterCancel(run) {
  const [call] = callsInDoubt(run);
  if (call) return `the call to ${call.tool} got no answer, so it may have happened`;
  // A detail that explains no failure is about a harness's calls.
  return run.status === "cancelled" && !run.reason ? (run.detail ?? "") : "";
}

/** Waiting for the rest of a group is no fault. @param {Run} run */
export function isGathering(run) {
  return run.group !== null && run.item_ids.length < run.group.size;
}

/** One line, or nothing if all is well. @param {Run} run */
export function why(run) {
  const [held] = heldCalls(run);
  const failed = run.deliveries.find((delivery) => delivery.error);
  const inFlight = run.pending_calls.find((call) => call.state === "in_flight");
  if (run.set_aside) return `set aside: ${run.set_aside}`;
  if (held) return `${held.tool} ${held.state === "unknown" ? "may or may not have happened" : "needs approval"}`;
  if (doubtAfterCancel(run)) return doubtAfterCancel(run);
  if (run.status === "dead") return `${run.reason}: ${run.detail}`;
  if (run.status === "running" && inFlight) return `calling ${inFlight.tool}`;
  if (run.status === "waiting") {
    if (run.waiting_for_provider) return `waiting for its provider: ${run.waiting_for_provider}`;
    if (run.waiting_for_tool) return `waiting for a tool: ${run.waiting_for_tool}`;
    if (isGathering(run)) return `its group has ${run.item_ids.length} of ${run.group?.size} items`;
    return `will retry after ${count(run.attempts, "failed attempt")}`;
  }
  return failed ? `the delivery ${failed.name} failed: ${failed.error}` : "";
}

/** Like `why`, with what only the journal says: a tool's own error, or what is being retried. @param {Run} run */
export async function rootCause(run) {
  if (run.set_aside) return why(run);
  const isRetrying = run.status === "waiting" && !run.waiting_for_provider && !run.waiting_for_tool;
  if (!isRetrying && run.reason !== "tool_error") return why(run);
  /** @type {{events: JournalEvent[]}} */
  const { events } = await get(runPath(run.run_id, "/events"));
  if (isRetrying) {
    const failure = events.findLast(({ type }) => type === "attempt_failed");
    return failure ? `will retry after ${failure.reason}: ${failure.detail}` : why(run);
  }
  const call = events.findLast(({ type, outcome }) => type === "tool_finished" && !["ok", "replayed"].includes(outcome));
  return call ? `${run.reason} in ${call.tool}: ${clip(call.result.text.replace(/^error: /, ""), 200)}` : why(run);
}
