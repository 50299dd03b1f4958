//! The task that keeps one queue's slots filled.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::run_queue::RunQueue;
use super::turns::Turns;
use super::{Mail, Scheduler};
use crate::run::RunId;
use crate::store;
use crate::system::clock::Millis;
use crate::system::steady;
use crate::worker::executor::{DriveOutcome, ReadyRun};
use crate::worker::journal::Stop;
use crate::worker::queues::IntakeLimit;

/// A run may panic before it can record anything, and must not spin.
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

/// While nearly every run fails, a tenant's run keeps its slot until its retry, for up to this long.
/// A broken deploy would otherwise kill the backlog as fast as it could be read.
const LONGEST_BRAKE_MILLIS: Millis = 5000;

impl Scheduler {
    pub(super) async fn fill_slots(
        self: Arc<Self>,
        queue: String,
        mut inbox: UnboundedReceiver<Mail>,
    ) -> store::Result<()> {
        if self.queues.limit(&queue).is_none() {
            // The queue's curing is gone, and its pause holds all the same.
            self.queues.limit_or_new(&queue);
            self.queues.read_pause(&queue).await?;
        }
        let limit = self.queues.limit_or_new(&queue);
        let draining = self.lifecycle.draining();
        let concurrency = self.settings.concurrency(&queue);
        let slots = Arc::new(Semaphore::new(concurrency));
        let mut runs = RunQueue::default();
        let mut turns = Turns::default();
        let mut has_lineup = false;
        let mut running = JoinSet::new();
        let (endings, mut ending_runs) = unbounded_channel();
        while !draining.is_cancelled() {
            limit.set_placeless(runs.placeless());
            let free = concurrency.saturating_sub(running.len() - turns.count_ending());
            tokio::select! {
                biased;
                Ok(slot) = next_slot(&slots, &limit), if runs.has_ready() => {
                    if !limit.is_paused() && let Some(ready) = runs.take_ready() {
                        // Unboxed, the task would be copied several times as it starts and ends.
                        running.spawn(Box::pin(self.clone().drive_guarded(ready, slot)));
                    }
                }
                Some(mail) = inbox.recv() => match mail {
                    Mail::Run(ready) => limit.count_runs(-isize::from(!runs.enter(ready))),
                    Mail::Lineup => {
                        turns.wants_look = true;
                        if !std::mem::replace(&mut has_lineup, true) {
                            let counting = self.clone().keep_counting(queue.clone(), limit.clone());
                            self.lifecycle.spawn(counting);
                        }
                    }
                    Mail::NewBudgets => {
                        runs.wake_held();
                        turns.wake(Millis::MAX);
                        turns.wants_look = has_lineup;
                    }
                },
                Some(run) = ending_runs.recv() => turns.note_ending(run),
                Some(Ok((run, outcome))) = running.join_next() => {
                    turns.wants_look = has_lineup;
                    if !turns.take_back(run, &outcome) && !runs.take_back(run, outcome) {
                        limit.count_runs(-1);
                    }
                }
                () = steady::sleep_until(runs.next_waking()) => runs.wake_next(),
                () = steady::sleep_until(turns.next_waking()) => turns.wake(steady::now()),
                () = draining.cancelled() => {}
                () = limit.until_resumed(), if turns.wants_look && free > 0 => {
                    let given = self.give_turns(&queue, &mut turns, free).await?;
                    for mut ready in self.make_ready(given).await? {
                        ready.endings = Some(endings.clone());
                        limit.count_lined_up(-1);
                        let brakes = turns.first_failures.are_nearly_all();
                        running.spawn(self.clone().take_turn(ready, slots.clone(), brakes));
                    }
                }
            }
        }
        running.join_all().await;
        Ok(())
    }

    /// The tenant holds the slot until this returns or the run ends, so that the next turn is given by
    /// true counts.
    async fn take_turn(
        self: Arc<Self>,
        ready: ReadyRun,
        slots: Arc<Semaphore>,
        brakes: bool,
    ) -> (RunId, DriveOutcome) {
        let run = ready.run;
        let Ok(slot) = slots.acquire_owned().await else { return (run, DriveOutcome::ForGood) };
        let (_, outcome) = self.clone().drive_guarded(ready, slot).await;
        if brakes && let DriveOutcome::Retry { at, .. } = outcome {
            let rest = steady::sleep_until(Some(at.min(steady::now() + LONGEST_BRAKE_MILLIS)));
            self.lifecycle.draining().run_until_cancelled(rest).await;
        }
        (run, outcome)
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
                if let Err(error) = Box::pin(self.hold_aside(run, error)).await {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn future_bytes<F>(_: impl Fn(Arc<Scheduler>, ReadyRun, OwnedSemaphorePermit) -> F) -> usize {
        size_of::<F>()
    }

    #[test]
    fn a_run_in_flight_has_a_small_task() {
        let bytes = future_bytes(Scheduler::drive_guarded);
        assert!(bytes < 7 * 1024, "{bytes} bytes: box the step or the field that has grown");
    }
}
