//! Asking a person to approve a call, and taking the answer or the lack of one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::control::not_asked;
use super::journal::Journal;
use super::{RequestError, Worker};
use crate::config::Plan;
use crate::data::text;
use crate::run::{Event, RunId};
use crate::store::{OutboxEntry, Result, Target, Timer};
use crate::system::clock;

/// Stands for a route in the outbox.
pub(super) const APPROVAL: &str = "approval";

const RUNS_PER_STEP: usize = 64;

/// The wall clock can jump, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub enum Verdict {
    Approve,
    Deny { reason: Option<String> },
}

impl Journal<'_> {
    /// The notification commits with the request, so neither is without the other.
    pub fn ask_for_approval(&mut self, plan: &Plan, asked: Event) {
        self.record(asked);
        if !self.state.may(crate::run::SideEffect::ApprovalNotice) {
            return;
        }
        let Some((tool, words)) = self.state.approval_request() else { return };
        if let Some(backend) =
            plan.agent.tools.get(tool).and_then(|tool| tool.approval.as_ref()?.notify.clone())
        {
            let (id, target) = (
                format!("{}.approval.{}", self.state.id, self.state.seq),
                Target::Notify { backend, parts_sent: 0 },
            );
            let entry = OutboxEntry {
                route: APPROVAL.into(),
                ..OutboxEntry::new(id, &self.state, target, words.as_bytes())
            };
            self.with.outbox.push((entry, words.into_bytes()));
        }
    }
}

impl Worker {
    pub async fn decide(
        self: &Arc<Self>,
        run: RunId,
        call_id: &str,
        verdict: Verdict,
    ) -> std::result::Result<(), RequestError> {
        loop {
            let state = self.existing(run).await?;
            let index = match state
                .awaited_approval()
                .filter(|(index, _)| state.call_id(*index) == call_id)
            {
                Some((_, Some(deadline))) if deadline <= clock::now() => {
                    return Err(RequestError::Conflict(
                        "the deadline has passed, so the call is denied".into(),
                    ));
                }
                Some((index, _)) => index,
                None => {
                    return Err(not_asked(&state, call_id, "does not wait for approval of"));
                }
            };
            let mut journal = Journal::new(self, state);
            journal.record(match &verdict {
                Verdict::Approve => Event::ApprovalGranted { index },
                Verdict::Deny { reason } => Event::ApprovalDenied {
                    index,
                    reason: reason.as_ref().map(|reason| text::head(reason, 4096).to_owned()),
                    timed_out: false,
                },
            });
            if journal.commit_and_schedule().await? {
                return Ok(());
            }
        }
    }

    /// Denies each call whose deadline passes.
    pub(super) async fn watch_approvals(self: Arc<Self>) -> Result<()> {
        while !self.draining.is_cancelled() {
            let due = self.store.timers(Timer::Approval, clock::now(), RUNS_PER_STEP).await?;
            try_join_all(due.iter().map(|(_, run)| self.deny_if_overdue(*run))).await?;
            let next = self.store.timers(Timer::Approval, clock::Millis::MAX, 1).await?.pop();
            tokio::select! {
                biased;
                () = clock::sleep_until(next.map(|(at, _)| at.min(clock::now() + clock::millis(LONGEST_SLEEP)))) => {}
                () = self.timer_set.approvals.notified() => {}
                () = self.draining.cancelled() => {}
            }
        }
        Ok(())
    }

    async fn deny_if_overdue(self: &Arc<Self>, run: RunId) -> Result<()> {
        let state = self.load(run).await?;
        let Some((index, _)) = state
            .awaited_approval()
            .filter(|(_, deadline)| deadline.is_some_and(|at| at <= clock::now()))
        else {
            return Ok(());
        };
        let mut journal = Journal::new(self, state);
        journal.record(Event::ApprovalDenied { index, reason: None, timed_out: true });
        journal.commit_and_schedule().await.map(drop)
    }
}
