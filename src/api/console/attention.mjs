// What is stuck and why, worst first.

/** @import { FailingDelivery, Queue, Quota, Run, Tone } from "./types.mjs" */
import { get, listRuns } from "./api.mjs";
import { h } from "./dom.mjs";
import { count, remainder, renewal } from "./format.mjs";
import { href } from "./parts.mjs";
import { backlog, survey } from "./survey.mjs";
import { isGathering, rootCause, why } from "./why.mjs";

const SAMPLE = 10;
const CAUSES_SHOWN = 2;

/** @typedef {{key: string, tone: Tone, title: string, causes: string[], link: string, verb: string}} Concern */

export async function attention() {
  const [dead, failing, waiting, parked] = await Promise.all([
    sample("dead"),
    get("deliveries"),
    sample("waiting"),
    sample("parked"),
  ]);
  const concerns = [
    ...survey.set_aside.slice(0, SAMPLE).map(runSetAside),
    ...survey.queues.filter((queue) => queue.stuck.length > 0).map(stuckQueue),
    ...(await Promise.all(dead.map(deadLetters))),
    ...failingDeliveries(failing.deliveries),
    ...survey.quotas.filter((quota) => quota.remaining === 0).map(spentQuota),
    ...(await Promise.all(waiting.filter(({ runs }) => !runs.every(isGathering)).map(waitingRuns))),
    ...parked.map(parkedRuns),
    ...survey.queues.filter((queue) => queue.paused).map(pausedQueue),
  ];
  if (concerns.length > 0) return h("ul", { class: "card concerns" }, concerns.map(line));
  return survey.trouble
    ? h("p", { class: "card notice bad" }, `No run has failed, but ${survey.trouble}.`)
    : h("p", { class: "card notice good" }, "Nothing is stuck.");
}

/** @typedef {{queue: string, size: number, runs: Run[]}} Sample */

/** The newest few runs with this status, from each queue that has any. @param {string} status */
async function sample(status) {
  const samples = survey.queues
    .filter((queue) => queue.runs[status])
    .map(async ({ name, runs: sizes }) => {
      const { runs } = await listRuns({ queue: name, status, skip_suspended: "true" }, SAMPLE);
      // The queue's count of waiting runs includes those that wait on purpose.
      const isWhole = status === "waiting" && runs.length < SAMPLE;
      return { queue: name, size: isWhole ? runs.length : (sizes[status] ?? 0), runs };
    });
  return (await Promise.all(samples)).filter(({ runs }) => runs.length > 0);
}

/** @param {Sample} sample @returns {Promise<Concern>} */
async function deadLetters({ queue, size, runs }) {
  const title = `${count(size, "dead letter")} in ${queue}`;
  const oneOfEach = runs.filter((run, index) => runs.findIndex(({ reason }) => reason === run.reason) === index);
  const causes = await Promise.all(oneOfEach.slice(0, CAUSES_SHOWN).map(rootCause));
  return { key: `dead ${queue}`, tone: "bad", title, causes, link: href("dead", { queue }), verb: "Inspect" };
}

/** @param {Sample} sample @returns {Promise<Concern>} */
async function waitingRuns({ queue, size, runs }) {
  const title = `${count(size, "run")} waiting in ${queue}`;
  const causes = await Promise.all(runs.filter((run) => !isGathering(run)).slice(0, CAUSES_SHOWN).map(rootCause));
  const link = href("runs", { queue, status: "waiting" });
  return { key: `waiting ${queue}`, tone: "warn", title, causes, link, verb: "Inspect" };
}

/** @param {Sample} sample @returns {Concern} */
function parkedRuns({ queue, size, runs }) {
  const title = `${count(size, "run")} parked in ${queue}`;
  const link = href("approvals", { queue });
  return { key: `parked ${queue}`, tone: "warn", title, causes: runs.map(why), link, verb: "Decide" };
}

/** @param {string} id @returns {Concern} */
function runSetAside(id) {
  const causes = ["a record that it needs is unreadable, or a newer version's"];
  return { key: `aside ${id}`, tone: "bad", title: `${id} is set aside`, causes, link: href("run", { id }), verb: "Inspect" };
}

/** @param {Queue} queue @returns {Concern} */
function stuckQueue({ name, stuck }) {
  const causes = stuck.map(({ detail }) => detail);
  const link = href("runs", { queue: name });
  return { key: `stuck ${name}`, tone: "bad", title: `${name} is stuck`, causes, link, verb: "Inspect" };
}

/** @param {Queue} queue @returns {Concern} */
function pausedQueue(queue) {
  const causes = [`${count(backlog(queue), "item")} yet to start`];
  const link = href("runs", { queue: queue.name });
  return { key: `paused ${queue.name}`, tone: "warn", title: `${queue.name} is paused`, causes, link, verb: "Inspect" };
}

/** @param {Quota} quota @returns {Concern} */
function spentQuota(quota) {
  const title = `The quota of ${quota.runner} is spent`;
  const causes = [`${remainder(quota)} left; it renews ${renewal(quota)}`];
  const link = href("runs", { status: "waiting" });
  return { key: `quota ${quota.runner}`, tone: "warn", title, causes, link, verb: "Inspect" };
}

/** @param {FailingDelivery[]} deliveries @returns {Concern[]} */
function failingDeliveries(deliveries) {
  return [...Map.groupBy(deliveries, ({ queue, name }) => `${queue} to ${name}`)].map(([route, failing]) => ({
    key: `failing ${route}`,
    tone: "bad",
    title: `${count(failing.length, "delivery", "deliveries")} failing from ${route}`,
    causes: failing.map(({ error }) => error ?? ""),
    link: href("run", { id: failing[0].run_id }),
    verb: "Inspect",
  }));
}

/** @param {Concern} concern */
function line({ key, tone, title, causes, link, verb }) {
  const shown = [...new Set(causes)].slice(0, CAUSES_SHOWN);
  return h(
    "li",
    { class: tone, "data-key": key },
    h("strong", {}, title),
    h("div", {}, shown.map((text) => h("p", {}, text))),
    h("a", { href: link, class: "button", "data-row": true, "aria-label": `${verb}: ${title}` }, verb),
  );
}
