// Everything that the console can change.

/** @import { DeadLetter, PendingCall, Queue, Run } from "./types.mjs" */
import { post, queuePath, runPath } from "./api.mjs";
import { act, ask } from "./dialog.mjs";
import { h } from "./dom.mjs";
import { cause, clock, count, nameOf, number } from "./format.mjs";
import { json } from "./json.mjs";
import { doubtAfterCancel } from "./why.mjs";

/** @typedef {Run | {queue: string, reason: string}} Selection One dead run, or all with a reason. */
/** @typedef {{path: string, verb: string, past: string, effect: string, kind?: "danger"}} Remedy */

/** @type {Remedy} */
const REDRIVE = {
  path: "redrive",
  verb: "Redrive",
  past: "Redrove",
  effect: "Each takes the current definitions and repeats the step that failed.",
};

/** @type {Remedy} */
const DROP = { path: "drop", verb: "Drop", past: "Dropped", effect: "A dropped letter can never be redriven.", kind: "danger" };

const LETTERS_LISTED = 1000;
/** A request's body is bound by limits.item_bytes. */
const LETTERS_A_REQUEST = 500;

/** @param {string} text */
const say = (text) => h("p", {}, text);

/** @param {PendingCall} call */
const argumentsOf = (call) => h("pre", { tabindex: 0 }, json(call.arguments));

/** @param {Queue} queue */
export const togglePause = ({ name, paused }) =>
  act(async () => {
    await post(queuePath(name, paused ? "resume" : "pause"));
    return `${paused ? "Resumed" : "Paused"} ${name}.`;
  });

/** @param {Selection} selection */
export const redrive = (selection) => remedy(REDRIVE, selection);

/** @param {Selection} selection */
export const drop = (selection) => remedy(DROP, selection);

/** @param {Remedy} remedy @param {Selection} selection */
const remedy = ({ path, verb, past, effect, kind }, selection) =>
  act(async () => {
    const { queue } = selection;
    const isOne = "run_id" in selection;
    const filter = isOne ? { run_id: selection.run_id } : { reason: selection.reason };
    // The page may list only some of them, so the daemon says which there are.
    /** @type {{dead_letters: DeadLetter[]}} */
    const { dead_letters: asked } = await post(queuePath(queue, path), { ...filter, dry_run: true });
    if (asked.length === 0) throw new Error(isOne ? `${nameOf(selection)} is no longer dead` : "none of them is dead any more");
    const subject = (/** @type {number} */ size) =>
      isOne && size === 1
        ? `the dead letter ${nameOf(selection)} of ${queue}`
        : `${count(size, "dead letter")} of ${queue} with ${asked[0].reason}`;
    if (!(await ask(`${verb} ${subject(asked.length)}?`, [say(effect), listOf(asked)], verb, kind))) return false;

    let done = 0;
    for (let start = 0; start < asked.length; start += LETTERS_A_REQUEST) {
      const letters = asked.slice(start, start + LETTERS_A_REQUEST).map(({ run_id, deaths }) => ({ run_id, deaths }));
      const answer = await post(queuePath(queue, path), { letters }).catch((error) => {
        throw done > 0 ? new Error(`${cause(error)}, after ${subject(done)}`) : error;
      });
      done += answer.dead_letters.length;
    }
    const report = `${past} ${subject(done)}.`;
    const left = count(asked.length - done, "letter was", "letters were");
    return done === asked.length ? report : { warning: `${report} ${left} no longer as listed, and left alone.` };
  });

/** @param {DeadLetter[]} letters */
function listOf(letters) {
  const lines = letters.slice(0, LETTERS_LISTED).map(({ item_id, reason, died_at }) => `${item_id}: ${reason} at ${clock(died_at)}`);
  if (letters.length > lines.length) lines.push(`and ${number(letters.length - lines.length)} more`);
  return h("pre", { tabindex: 0 }, lines.join("\n"));
}

/** @param {Run} run */
export const cancel = (run) =>
  act(async () => {
    const effect = say("The run ends without an answer. What its tools have done stays done.");
    if (!(await ask(`Cancel ${nameOf(run)}?`, [effect], "Cancel the run", "danger"))) return false;
    /** @type {Run} */
    const after = await post(runPath(run.run_id, "/cancel"));
    if (after.status === "cancelled") {
      const doubt = doubtAfterCancel(after);
      return doubt ? { warning: `Cancelled ${nameOf(run)}, but ${doubt}.` } : `Cancelled ${nameOf(run)}.`;
    }
    const report = `Asked ${nameOf(run)} to stop.`;
    const sent = after.pending_calls.find(({ state }) => state === "in_flight");
    return sent ? { warning: `${report} The call to ${sent.tool} has no answer yet, so it may have happened.` } : report;
  });

/** @param {Run} run */
export const redeliver = (run) =>
  act(async () => {
    const { redelivered } = await post(runPath(run.run_id, "/redeliver"));
    return `Trying ${count(redelivered, "delivery", "deliveries")} again.`;
  });

/** @param {Run} run @param {PendingCall} call */
export const approve = (run, call) =>
  act(async () => {
    if (!(await ask(`Approve ${call.tool} for ${nameOf(run)}?`, [argumentsOf(call)], "Approve"))) return false;
    await post(runPath(run.run_id, "/approve"), { call_id: call.call_id });
    return `Approved ${call.tool}.`;
  });

/** @param {Run} run @param {PendingCall} call */
export const deny = (run, call) =>
  act(async () => {
    const reason = h("input", { autocomplete: "off" });
    const body = [h("label", {}, "A reason for the model (optional)", reason), argumentsOf(call)];
    if (!(await ask(`Deny ${call.tool} for ${nameOf(run)}?`, body, "Deny", "danger"))) return false;
    await post(runPath(run.run_id, "/deny"), { call_id: call.call_id, reason: reason.value || undefined });
    return `Denied ${call.tool}.`;
  });

/** @param {Run} run @param {PendingCall} call */
export const markHappened = (run, call) =>
  act(async () => {
    const result = h("textarea", { rows: 4, required: true });
    const body = [h("label", {}, "The result, as the model will read it", result), argumentsOf(call)];
    if (!(await ask(`Did ${call.tool} happen for ${nameOf(run)}?`, body, "It happened"))) return false;
    await post(runPath(run.run_id, "/resolve"), { call_id: call.call_id, outcome: "happened", result: result.value });
    return `Recorded that ${call.tool} happened.`;
  });

/** @param {Run} run @param {PendingCall} call */
export const resend = (run, call) =>
  act(async () => {
    const body = [say("If the first call did arrive, its effect may happen twice."), argumentsOf(call)];
    if (!(await ask(`Send ${call.tool} again for ${nameOf(run)}?`, body, "Send again", "danger"))) return false;
    await post(runPath(run.run_id, "/resolve"), { call_id: call.call_id, outcome: "resend" });
    return `Sending ${call.tool} again.`;
  });
