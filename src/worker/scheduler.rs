//! Gives runs their queue's slots, oldest first.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt as _;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::Worker;
use super::driver::{self, DriveOutcome};
use super::gate::IntakeLimit;
use super::journal::Stop;
use super::line::{ReadyRun, RunQueue};
use crate::run::{RunId, State, Status};
use crate::store::{Offer, Result, RunQuery};
use crate::system::clock;
use crate::system::lock::lock;

#[derive(Default)]
pub struct Scheduler {
    /// Unbounded, because the queue's gate bounds what is admitted.
    queues: Mutex<HashMap<String, UnboundedSender<ReadyRun>>>,
}

async fn next_slot(
    slots: &Arc<Semaphore>,
    gate: Option<&IntakeLimit>,
) -> std::result::Result<OwnedSemaphorePermit, AcquireError> {
    if let Some(gate) = gate.filter(|gate| gate.is_paused()) {
        gate.until_resumed().await;
    }
    slots.clone().acquire_owned().await
}

impl Worker {
    pub(super) fn schedule(self: &Arc<Self>, state: State, input: Option<Vec<u8>>) {
        let (queue, run) = (state.queue.clone(), state.id);
        // The gate bounds how many new runs wait. Redriven ones have no such bound, so they hold no memory.
        let state = (state.seq == 1).then(|| Box::new(state));
        self.submit(&queue, ReadyRun { state, input, ..ReadyRun::new(run, false) });
    }

    /// Has a sleeping run looked at now. Until then it counts against its queue's intake.
    pub(super) fn wake(self: &Arc<Self>, queue: &str, run: RunId) {
        self.submit(queue, ReadyRun::new(run, false));
    }

    /// Takes up a run that another daemon held.
    pub(super) fn take_up(self: &Arc<Self>, queue: &str, run: RunId, offer: Offer) {
        let is_orphan = offer == Offer::Orphaned;
        self.submit(queue, ReadyRun { goes_first: is_orphan, ..ReadyRun::new(run, is_orphan) });
    }

    pub(super) async fn resume_runs(self: &Arc<Self>) -> Result<()> {
        let mut unfinished = Vec::new();
        for status in Status::ACTIVE {
            let query = RunQuery { status: Some(status), limit: 1000, ..RunQuery::default() };
            unfinished.extend(
                self.pick_runs(query, |run| run.needs_worker().then_some((run.id, run.queue)))
                    .await?,
            );
        }
        unfinished.sort();
        unfinished
            .into_iter()
            .for_each(|(run, queue)| self.submit(&queue, ReadyRun::new(run, true)));
        Ok(())
    }

    /// The runs of a queue whose curing is gone still finish.
    fn submit(self: &Arc<Self>, queue: &str, ticket: ReadyRun) {
        if !self.is_started() {
            return;
        }
        self.gates.get(queue).inspect(|gate| gate.count_runs(1));
        let mut queues = lock(&self.scheduler.queues);
        let tickets = queues.entry(queue.to_owned()).or_insert_with(|| {
            let (tickets, inbox) = unbounded_channel();
            self.spawn(&self.tasks, self.clone().fill_slots(queue.to_owned(), inbox));
            tickets
        });
        // After the drain has begun, the run waits in the store for the next start.
        let _ = tickets.send(ticket);
    }

    async fn fill_slots(
        self: Arc<Self>,
        queue: String,
        mut inbox: UnboundedReceiver<ReadyRun>,
    ) -> Result<()> {
        if self.gates.get(&queue).is_none() {
            // Its curing is gone, and its pause holds all the same.
            self.gates.get_or_add(&self.settings, &queue);
            self.read_pauses().await?;
        }
        let slots = Arc::new(Semaphore::new(self.settings.concurrency(&queue)));
        let (mut line, mut running) = (RunQueue::default(), JoinSet::new());
        let count_off = || self.gates.get(&queue).into_iter().for_each(|gate| gate.count_runs(-1));
        while !self.draining.is_cancelled() {
            let gate = self.gates.get(&queue);
            tokio::select! {
                biased;
                Ok(slot) = next_slot(&slots, gate.as_deref()), if line.has_ready() => {
                    let paused = gate.as_ref().is_some_and(|gate| gate.is_paused());
                    if !paused && let Some(ticket) = line.take_ready() {
                        running.spawn(self.clone().drive_guarded(ticket, slot));
                    }
                }
                Some(ticket) = inbox.recv() => if !line.enter(ticket) { count_off() },
                Some(Ok((run, left))) = running.join_next() => if !line.take_back(run, left) { count_off() },
                () = clock::sleep_until(line.next_waking()) => line.wake_next(),
                () = self.draining.cancelled() => {}
            }
        }
        running.join_all().await;
        Ok(())
    }

    /// A panic counts as a crash of that run alone.
    async fn drive_guarded(
        self: Arc<Self>,
        ticket: ReadyRun,
        slot: OwnedSemaphorePermit,
    ) -> (RunId, DriveOutcome) {
        let run = ticket.run;
        let left = match AssertUnwindSafe(driver::drive(&self, ticket, slot)).catch_unwind().await {
            Ok(Ok(left)) => left,
            Ok(Err(Stop::ClaimLost)) => DriveOutcome::ForGood,
            Ok(Err(Stop::Store(error))) => {
                self.fail(&error);
                DriveOutcome::ForGood
            }
            Err(_) => {
                tracing::error!(%run, "the run panicked");
                // It may panic before it can record anything, and must not spin.
                self.draining
                    .run_until_cancelled(tokio::time::sleep(std::time::Duration::from_secs(1)))
                    .await;
                DriveOutcome::Panicked
            }
        };
        (run, left)
    }
}
