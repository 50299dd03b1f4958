//! The journal is also the one stream of lifecycle events: each commit feeds logs, metrics and
//! live listeners from here.

use std::time::Duration;

use tokio::sync::broadcast;

use super::{Plans, Worker};
use crate::config::{PAGING_TOOLS, Runner};
use crate::provider::Delta;
use crate::run::{
    Checkpoint, Event, Fault, LaunchOutcome, Reason, RunId, Stamped, State, Status, ToolOutcome,
};
use crate::telemetry::logs::run_log;
use crate::telemetry::metrics::*;

#[derive(Clone)]
pub struct Notice {
    pub run: RunId,
    pub news: RunUpdate,
}

#[derive(Clone)]
pub enum RunUpdate {
    /// The journal has grown.
    Committed,
    /// Part of a reply that is still streaming. It is never stored.
    Delta { call: u32, delta: Delta },
}

impl Worker {
    pub fn subscribe(&self) -> broadcast::Receiver<Notice> {
        self.notices.subscribe()
    }

    pub(super) fn announce(&self, run: RunId, news: impl FnOnce() -> RunUpdate) {
        if self.notices.receiver_count() > 0 {
            let _ = self.notices.send(Notice { run, news: news() });
        }
    }

    /// `state` is the run after all of `events`.
    pub(super) fn observe(&self, state: &State, events: &[Stamped]) {
        for stamped in events {
            count(state, stamped);
            log(state, stamped);
            match stamped.event {
                Event::FinalResponse { .. } => self.endings.note(&state.queue, false),
                Event::DeadLettered { .. } => self.endings.note(&state.queue, true),
                _ => {}
            }
        }
        self.tracer.note(state);
        self.announce(state.id, || RunUpdate::Committed);
    }
}

fn count(state: &State, Stamped { at, event, .. }: &Stamped) {
    let queue = state.queue.as_str();
    let since = |start: u64| Duration::from_millis(at.saturating_sub(start));
    let finished = |stop_reason: Reason| {
        RUNS_FINISHED.add([queue, stop_reason.as_str()], 1);
        state.started_at.inspect(|start| RUN_DURATION_SECONDS.record([queue], since(*start)));
    };
    event.checkpoint().inspect(|checkpoint| CHECKPOINTS.add([checkpoint.as_str()], 1));
    match event {
        Event::Started { .. } if state.started_at == Some(*at) => {
            QUEUE_WAIT_SECONDS.record([queue], since(state.admitted_at))
        }
        Event::AwaitingTools { reply } | Event::ModelReplied { reply } => {
            count_usage(&reply.provider, &reply.usage);
        }
        Event::RunnerEnded(report) => {
            count_usage(report.runner.as_str(), &report.usage);
            RUNNER_LAUNCHES.add([report.runner.as_str(), report.outcome.name()], 1);
        }
        Event::RunnerFellBack { receipt, .. } => RUNNER_FALLBACKS
            .add([receipt.asked.as_str(), &receipt.role, receipt.failure.reason.as_str()], 1),
        Event::FellBack(fallback) => PROVIDER_FALLBACKS.add([&fallback.from, &fallback.to], 1),
        // A rejected call's name is the model's own text.
        Event::ToolFinished(call) if call.outcome == ToolOutcome::Rejected => {
            TOOL_CALLS.add(["", call.outcome.as_str()], 1)
        }
        Event::ToolFinished(call) => TOOL_CALLS.add([&call.tool, call.outcome.as_str()], 1),
        Event::CacheHit { .. } => CACHE_LOOKUPS.add([queue, "hit"], 1),
        Event::CacheMissed { .. } => CACHE_LOOKUPS.add([queue, "miss"], 1),
        Event::FinalResponse { stop_reason, .. } => finished(*stop_reason),
        Event::Cancelled { was_dead: false } => {
            finished(Reason::Cancelled);
            for (_, tool) in state.unanswered_writes() {
                TOOL_CALLS.add([tool, ToolOutcome::Unknown.as_str()], 1);
            }
        }
        Event::MemberJoined { deliveries, .. } if !deliveries.is_empty() => {
            DEAD_LETTERS.add([queue, Reason::CollectTimeout.as_str()], 1)
        }
        Event::DeadLettered { failure, .. } => {
            finished(failure.reason.stop_reason());
            DEAD_LETTERS.add([queue, failure.reason.as_str()], state.items().count() as u64);
        }
        _ => {}
    }
}

fn log(state: &State, Stamped { at, event, .. }: &Stamped) {
    match event {
        Event::Admitted { .. } => run_log!(info, state, "admitted"),
        Event::MemberJoined { item, .. } => {
            tracing::info!(queue = state.queue, item = item.id, run = %state.id, "joined")
        }
        Event::Redriven { .. } => run_log!(info, state, "redriven"),
        Event::ApprovalAsked { .. } => run_log!(info, state, "waiting for approval"),
        Event::ApprovalGranted { .. } => run_log!(info, state, "approved"),
        Event::ApprovalDenied { timed_out, .. } => run_log!(info, state, timed_out, "denied"),
        Event::Cancelled { was_dead } => run_log!(info, state, was_dead, "cancelled"),
        Event::Resolved { .. } => run_log!(info, state, "resolved"),
        Event::FellBack(fallback) => {
            run_log!(info, state, from = fallback.from, to = fallback.to, "fell back")
        }
        Event::RunnerEnded(report) => run_log!(
            info,
            state,
            runner = report.runner.as_str(),
            outcome = report.outcome.name(),
            "launch ended"
        ),
        Event::RunnerFellBack { receipt, is_held } => run_log!(
            warn,
            state,
            asked = receipt.asked.as_str(),
            reason = receipt.failure.reason.as_str(),
            detail = receipt.failure.detail,
            ran = receipt.ran.map_or("none", Runner::as_str),
            parked = is_held,
            "runner fell back"
        ),
        Event::Parked { .. } => run_log!(warn, state, "parked"),
        Event::HookFinished { hook, error: Some(cause) } => {
            run_log!(warn, state, hook = hook.as_str(), cause, "hook failed")
        }
        Event::ContextOverflowed(room) => {
            run_log!(warn, state, input_tokens = room.input, "context overflow; shrinking the view")
        }
        Event::ToolUnknown { cause, .. } => run_log!(warn, state, cause, "tool call unanswered"),
        Event::AttemptFailed(failure) if !state.status.has_ended() => {
            run_log!(
                warn,
                state,
                reason = failure.reason.as_str(),
                detail = failure.loggable_detail(),
                attempts = state.attempts,
                "attempt failed"
            );
        }
        Event::RetryScheduled { until } => {
            run_log!(info, state, delay_ms = until.saturating_sub(*at), "retry scheduled")
        }
        Event::FinalResponse { stop_reason, .. } => {
            run_log!(
                info,
                state,
                stop_reason = stop_reason.as_str(),
                tokens = state.usage.tokens(),
                "completed"
            );
        }
        Event::DeadLettered { failure, .. } => {
            run_log!(
                warn,
                state,
                reason = failure.reason.as_str(),
                detail = failure.loggable_detail(),
                "dead-lettered"
            );
        }
        other => run_log!(debug, state, event = other.name(), "recorded"),
    }
}

/// Starts every series whose labels are known at zero, so that its first increase shows.
pub fn declare_metrics(plans: &Plans) {
    for checkpoint in Checkpoint::ALL {
        CHECKPOINTS.add([checkpoint.as_str()], 0);
        RUNS_RESUMED.add([checkpoint.as_str()], 0);
    }
    for (queue, plan) in &plans.all_current() {
        ITEMS_RECEIVED.add([queue], 0);
        ITEMS_DUPLICATE.add([queue], 0);
        QUEUE_DEPTH.set([queue], 0.0);
        DELIVERY_FAILURES.add([queue, super::ending::DEAD_LETTER], 0);
        DELIVERY_FAILURES.add([queue, super::approvals::APPROVAL], 0);
        plan.routes.iter().for_each(|route| DELIVERY_FAILURES.add([queue, &route.name], 0));
        QUEUE_WAIT_SECONDS.declare([queue]);
        RUN_DURATION_SECONDS.declare([queue]);
        ["hit", "miss"].into_iter().for_each(|outcome| CACHE_LOOKUPS.add([queue, outcome], 0));
        for status in Status::ALL {
            RUNS.set([queue, status.as_str()], 0.0);
            if !status.has_ended() {
                OLDEST_RUN_AGE_SECONDS.set([queue, status.as_str()], 0.0);
            }
        }
        for reason in Reason::ALL {
            RUNS_FINISHED.add([queue, reason.stop_reason().as_str()], 0);
            if ![Reason::Completed, Reason::Cancelled].contains(reason) {
                DEAD_LETTERS.add([queue, reason.as_str()], 0);
            }
        }
        let runners = plan
            .agent
            .harness
            .iter()
            .flat_map(|harness| [Some(harness.runner), harness.fallback])
            .flatten();
        for runner in runners.filter(|runner| *runner != Runner::Host).map(Runner::as_str) {
            count_usage(runner, &Default::default());
            LaunchOutcome::NAMES
                .into_iter()
                .for_each(|outcome| RUNNER_LAUNCHES.add([runner, outcome], 0));
            Fault::ALL.iter().for_each(|fault| {
                RUNNER_FALLBACKS.add([runner, &plan.agent.name, fault.as_str()], 0)
            });
        }
        for tool in plan.agent.tools.keys().map(String::as_str).chain(PAGING_TOOLS) {
            let outcomes =
                ToolOutcome::ALL.iter().filter(|outcome| **outcome != ToolOutcome::Rejected);
            outcomes.for_each(|outcome| TOOL_CALLS.add([tool, outcome.as_str()], 0));
        }
    }
    TOOL_CALLS.add(["", ToolOutcome::Rejected.as_str()], 0);
}
