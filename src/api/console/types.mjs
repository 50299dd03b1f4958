// The parts of the API's answers that the console reads. Only the type checker loads this file.

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {string} agent
 * @property {number} concurrency
 * @property {boolean} paused
 * @property {{cause: string, detail: string}[]} stuck
 * @property {number | null} depth
 * @property {Record<string, number | undefined>} runs
 * @property {number | null} collect_size
 * @property {string | null} schedule
 * @property {Route[]} routes
 * @property {{step_seconds: number, completed: number[], dead: number[]}} throughput
 */

/**
 * @typedef {object} Route
 * @property {string} name
 * @property {string} type
 * @property {string | null} queue
 * @property {string | null} when
 * @property {string} on
 */

/** @typedef {{runner: string, runs: number, remaining: number, renews_at: string | null}} Quota */

/** @typedef {"submit" | "read" | "approve" | "operate" | "admin"} Right */
/** @typedef {{name: string, can: Right[], queues: string[] | null}} Permit */

/**
 * @typedef {object} Concern
 * @property {string} kind
 * @property {"error" | "warning"} severity
 * @property {string | null} queue
 * @property {string | null} subject
 * @property {number | null} count
 * @property {string} title
 * @property {string[]} causes
 * @property {string | null} since
 */

/**
 * @typedef {object} Survey
 * @property {Concern[]} attention
 * @property {Queue[]} queues
 * @property {{name: string, depth: number}[]} unread
 * @property {{name: string, event_type: string | null, queue: string}[]} webhooks
 * @property {Quota[]} quotas
 * @property {string | null} trouble
 */

/**
 * @typedef {object} TrailStep
 * @property {string} relation
 * @property {string | null} run_id
 * @property {string | null} queue
 * @property {string | null} item_id
 * @property {string | null} status
 * @property {string | null} reason
 */

/** @typedef {{trail: TrailStep[], is_cut: boolean}} Trail */

/**
 * @typedef {object} Run
 * @property {string | null} conversation_id
 * @property {string} run_id
 * @property {string} queue
 * @property {string} item_id
 * @property {string} correlation_id
 * @property {string | null} hide_id
 * @property {Record<string, unknown> | null} payload
 * @property {string} status
 * @property {string | null} tenant
 * @property {string} version
 * @property {string} checkpoint
 * @property {string | null} reason
 * @property {string | null} detail
 * @property {string | null} cause
 * @property {boolean} cancel_pending
 * @property {Denial[]} denials
 * @property {string} [set_aside]
 * @property {number} attempts
 * @property {string | null} output
 * @property {Usage} usage
 * @property {Usage} tree_usage
 * @property {string | null} parent
 * @property {{run_id: string, agent: string, status: string}[]} children
 * @property {Wait[]} waits
 * @property {number} model_calls
 * @property {string | null} waiting_for_provider
 * @property {string | null} waiting_for_tool
 * @property {{key: string, size: number} | null} group
 * @property {string[]} item_ids
 * @property {{call_id: string, outcome: string}[]} tool_events
 * @property {PendingCall[]} pending_calls
 * @property {Delivery[]} deliveries
 * @property {string} admitted_at
 * @property {string} updated_at
 */

/** @typedef {Pick<Run, "run_id" | "queue" | "item_id" | "correlation_id" | "parent">} Named Enough to name a run by. */

/** @typedef {{tool: string, arguments: unknown, reason: string | null, timed_out: boolean, at: string}} Denial */

/** @typedef {{kind: string, name: string | null, until: string | null}} Wait */

/** @typedef {{input_tokens: number, output_tokens: number, cost_usd: number}} Usage */

/**
 * @typedef {object} PendingCall
 * @property {string} call_id Differs each time that a person is asked.
 * @property {string | null} idempotency_key A harness's launch has none.
 * @property {string} tool
 * @property {string} [description]
 * @property {unknown} arguments
 * @property {string} state
 * @property {string | null} [deadline]
 */

/** @typedef {{run_id: string, item_id: string, reason: string | null, died_at: string, deaths: number}} DeadLetter */

/** @typedef {Omit<Named, "queue"> & {item_ids: string[], cause: string | null, died_at: string}} Letter */
/** @typedef {{queue: string, reason: string, cause: string, gist: string | null, count: number, letters: Letter[]}} DeadCause */

/** @typedef {{changed: string[], problems: string[], settings_changed: boolean}} Unloaded */

/** @typedef {{id: string, name: string, state: string, error: string | null}} Delivery */
/** @typedef {Delivery & {run_id: string, queue: string, item_id: string, tries: number}} FailingDelivery */

/**
 * The other fields depend on `type`: see src/run/event/mod.rs.
 * @typedef {{type: string, seq: number, at: number, [field: string]: any}} JournalEvent
 */

/**
 * What `words=true` adds to an event: see src/run/timeline.rs.
 * @typedef {{title: string, tone: Tone, note?: string, usage?: Usage, retry_at?: number, is_generic?: boolean}} Words
 */

/** @typedef {"good" | "bad" | "warn" | "busy" | "plain"} Tone */

/**
 * Fills `root`, and keeps it current until `signal` aborts.
 * @typedef {(root: HTMLElement, query: URLSearchParams, signal: AbortSignal) => void} View
 */

/**
 * @typedef {Record<"runs" | "dead" | "input_tokens" | "output_tokens" | "cached_tokens" | "cost_usd", number>} Sums
 * @typedef {Sums & Record<string, string | number | null>} UsageRow
 */

export {};
