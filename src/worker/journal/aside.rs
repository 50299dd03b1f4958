//! Runs that are set aside, because a record that they need does not decode. All else goes on.
//!
//! Nothing of this is stored, so each start tries them again.

use std::sync::Arc;

use super::Journals;
use crate::run::{Event, RunId, State, Status};
use crate::store::{Advance, Append, Fence, Result, RunHead, StoreError};
use crate::system::clock;
use crate::system::lock::lock;
use crate::telemetry::metrics;

impl Journals {
    /// `None`, with the run set aside, if `outcome` is that a record is bad.
    pub async fn unless_bad<T>(&self, run: RunId, outcome: Result<T>) -> Result<Option<T>> {
        let Err(StoreError::BadRecord(cause)) = outcome else { return outcome.map(Some) };
        let head = self.store.run(run).await.unwrap_or_default();
        // A run that is over for good holds up nothing.
        if head.as_ref().is_some_and(|head| head.status.is_final()) {
            return Ok(None);
        }
        let mut aside = lock(&self.aside);
        if aside.insert(run, cause.clone()).is_none() {
            let queue = head.as_ref().map(|head| &head.queue);
            let item = head.as_ref().map(|head| &head.item_id);
            tracing::error!(queue, item, %run, cause, "run set aside");
        }
        metrics::RUNS_SET_ASIDE.set([], aside.len() as f64);
        Ok(None)
    }

    /// `None` for a run whose journal is bad.
    pub async fn load_if_sound(&self, run: RunId) -> Result<Option<State>> {
        self.unless_bad(run, self.load(run).await).await
    }

    pub fn runs_aside(&self) -> Vec<RunId> {
        lock(&self.aside).keys().copied().collect()
    }

    pub fn why_aside(&self, run: RunId) -> Option<String> {
        lock(&self.aside).get(&run).cloned()
    }

    pub fn forget_aside(&self, run: RunId) {
        let mut aside = lock(&self.aside);
        aside.remove(&run);
        metrics::RUNS_SET_ASIDE.set([], aside.len() as f64);
    }

    /// Cancels a run without reading its journal. `false` means that it has changed since `head`.
    pub async fn cancel_unread(&self, mut head: RunHead) -> Result<bool> {
        let now = clock::now();
        let run = head.id;
        let from = Fence { claim: head.claim, seq: head.seq };
        let was_dead = head.status == Status::Dead;
        head.status = Status::Cancelled;
        head.seq += 1;
        head.ended_at = Some(now);
        // A new claim fences off a worker that is about to take the run up.
        head.claim += 1;
        head.is_gathering = false;
        head.timer = None;
        let append = Append {
            run,
            advance: Advance::From { from, head: Some(head), is_driver: false },
            events: &[Event::Cancelled { was_dead }.at(now)],
            with: Arc::default(),
        };
        let is_cancelled = self.store.append(append).await?;
        if is_cancelled {
            tracing::info!(%run, "cancelled a run that was set aside");
            self.forget_aside(run);
        }
        Ok(is_cancelled)
    }

    /// For the daemon that holds the run, and so knows that no call of it is in flight. Says whether
    /// the run is over.
    pub async fn cancel_unread_if_asked(&self, run: RunId) -> Result<bool> {
        let Some(Some(head)) = self.unless_bad(run, self.store.run(run).await).await? else {
            return Ok(false);
        };
        if head.status.is_final() {
            self.forget_aside(run);
            return Ok(true);
        }
        let last = self.store.journal(run, head.seq.saturating_sub(1)).await;
        let last = self.unless_bad(run, last).await?.unwrap_or_default();
        let is_asked = last.iter().any(|stamped| matches!(stamped.event, Event::CancelRequested));
        Ok(is_asked && self.cancel_unread(head).await?)
    }
}
