//! The task that keeps one queue's slots filled.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::Scheduler;
use super::run_queue::RunQueue;
use crate::run::RunId;
use crate::store;
use crate::system::steady;
use crate::worker::executor::{DriveOutcome, ReadyRun};
use crate::worker::journal::Stop;
use crate::worker::queues::IntakeLimit;

/// A run may panic before it can record anything, and must not spin.
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) async fn fill_slots(
        self: Arc<Self>,
        queue: String,
        mut inbox: UnboundedReceiver<ReadyRun>,
    ) -> store::Result<()> {
        if self.queues.limit(&queue).is_none() {
            // The queue's curing is gone, and its pause holds all the same.
            self.queues.limit_or_new(&queue);
            self.queues.read_pause(&queue).await?;
        }
        let limit = self.queues.limit_or_new(&queue);
        let draining = self.lifecycle.draining();
        let slots = Arc::new(Semaphore::new(self.settings.concurrency(&queue)));
        let mut runs = RunQueue::default();
        let mut running = JoinSet::new();
        while !draining.is_cancelled() {
            limit.set_placeless(runs.placeless());
            tokio::select! {
                biased;
                Ok(slot) = next_slot(&slots, &limit), if runs.has_ready() => {
                    if !limit.is_paused() && let Some(ready) = runs.take_ready() {
                        running.spawn(self.clone().drive_guarded(ready, slot));
                    }
                }
                Some(ready) = inbox.recv() => {
                    if !runs.enter(ready) {
                        limit.count_runs(-1);
                    }
                }
                Some(Ok((run, outcome))) = running.join_next() => {
                    if !runs.take_back(run, outcome) {
                        limit.count_runs(-1);
                    }
                }
                () = steady::sleep_until(runs.next_waking()) => runs.wake_next(),
                () = draining.cancelled() => {}
            }
        }
        running.join_all().await;
        Ok(())
    }

    /// A panic counts as a crash of that run alone.
    async fn drive_guarded(
        self: Arc<Self>,
        ready: ReadyRun,
        slot: OwnedSemaphorePermit,
    ) -> (RunId, DriveOutcome) {
        let run = ready.run;
        let interrupt = self.interrupts.register(run, self.lifecycle.halted());
        let driven = AssertUnwindSafe(self.executor.drive(ready, slot, &interrupt.token))
            .catch_unwind()
            .await;
        drop(interrupt);
        let outcome = match driven {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(Stop::ClaimLost)) => DriveOutcome::ForGood,
            Ok(Err(Stop::Store(error))) => {
                if let Err(error) = self.hold_aside(run, error).await {
                    self.lifecycle.fail(&error);
                }
                DriveOutcome::ForGood
            }
            Err(_) => {
                tracing::error!(%run, "the run panicked");
                self.lifecycle
                    .draining()
                    .run_until_cancelled(tokio::time::sleep(PAUSE_AFTER_PANIC))
                    .await;
                DriveOutcome::Panicked
            }
        };
        (run, outcome)
    }
}

async fn next_slot(
    slots: &Arc<Semaphore>,
    limit: &IntakeLimit,
) -> Result<OwnedSemaphorePermit, AcquireError> {
    limit.until_resumed().await;
    slots.clone().acquire_owned().await
}
