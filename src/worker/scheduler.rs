//! Gives runs their queue's slots, oldest first. A waiting run is only an id in a heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt as _;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::Worker;
use super::driver::{self, Left};
use super::gate::Gate;
use super::journal::Stop;
use crate::clock::{self, Millis};
use crate::lock::lock;
use crate::run::{RunId, State, Status};
use crate::store::{Offer, Result, RunQuery};

#[derive(Default)]
pub struct Scheduler {
    /// Unbounded, because the queue's gate bounds what is admitted.
    queues: Mutex<HashMap<String, UnboundedSender<Ticket>>>,
}

pub struct Ticket {
    pub run: RunId,
    /// Its last worker stopped, or crashed, before it was done.
    pub is_resumed: bool,
    goes_first: bool,
    /// Spares a run that has just been admitted the reading of its journal.
    pub state: Option<Box<State>>,
    /// And of its hide, if that is small.
    pub input: Option<Vec<u8>>,
}

impl Ticket {
    fn new(run: RunId, is_resumed: bool) -> Self {
        Self { run, is_resumed, goes_first: false, state: None, input: None }
    }
}

async fn next_slot(
    slots: &Arc<Semaphore>,
    gate: Option<&Gate>,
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
        self.submit(&queue, Ticket { state, input, ..Ticket::new(run, false) });
    }

    /// Has a sleeping run looked at now. Until then it counts against its queue's intake.
    pub(super) fn wake(self: &Arc<Self>, queue: &str, run: RunId) {
        self.submit(queue, Ticket::new(run, false));
    }

    /// Takes up a run that another daemon held.
    pub(super) fn take_up(self: &Arc<Self>, queue: &str, run: RunId, offer: Offer) {
        let is_orphan = offer == Offer::Orphaned;
        self.submit(queue, Ticket { goes_first: is_orphan, ..Ticket::new(run, is_orphan) });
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
        unfinished.into_iter().for_each(|(run, queue)| self.submit(&queue, Ticket::new(run, true)));
        Ok(())
    }

    /// A queue whose curing is gone has no gate, but its runs still finish.
    fn submit(self: &Arc<Self>, queue: &str, ticket: Ticket) {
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
        mut inbox: UnboundedReceiver<Ticket>,
    ) -> Result<()> {
        let slots = Arc::new(Semaphore::new(self.settings.concurrency(&queue)));
        let (mut ready, mut running) = (VecDeque::new(), JoinSet::new());
        let mut timers = BinaryHeap::<Reverse<(Millis, RunId)>>::new();
        // A run never has two drivers here. A second ticket is kept as a note to look at it again.
        let mut taken = HashMap::<RunId, Option<Ticket>>::new();
        let count_off = || self.gates.get(&queue).into_iter().for_each(|gate| gate.count_runs(-1));
        while !self.draining.is_cancelled() {
            let gate = self.gates.get(&queue);
            tokio::select! {
                biased;
                Ok(slot) = next_slot(&slots, gate.as_deref()), if !ready.is_empty() => {
                    let paused = gate.as_ref().is_some_and(|gate| gate.is_paused());
                    if !paused && let Some(ticket) = ready.pop_front() {
                        running.spawn(self.clone().drive_guarded(ticket, slot));
                    }
                }
                Some(ticket) = inbox.recv() => match taken.get_mut(&ticket.run) {
                    Some(again) => {
                        let (look, asleep) = (Ticket::new(ticket.run, false), timers.len());
                        timers.retain(|Reverse((_, run))| *run != ticket.run);
                        if timers.len() < asleep { ready.push_back(look) } else { *again = Some(look) }
                        count_off();
                    }
                    None => {
                        taken.insert(ticket.run, None);
                        if ticket.goes_first { ready.push_front(ticket) } else { ready.push_back(ticket) }
                    }
                },
                Some(Ok((run, left))) = running.join_next() => match left {
                    Left::Until(wake_at) => timers.push(Reverse((wake_at, run))),
                    Left::Panicked => ready.push_back(Ticket::new(run, true)),
                    Left::ForGood => match taken.get_mut(&run).and_then(Option::take) {
                        Some(again) => ready.push_back(again),
                        None => {
                            taken.remove(&run);
                            count_off();
                        }
                    },
                },
                () = clock::sleep_until(timers.peek().map(|Reverse((wake_at, _))| *wake_at)) => {
                    ready.extend(timers.pop().map(|Reverse((_, run))| Ticket::new(run, false)));
                }
                () = self.draining.cancelled() => {}
            }
        }
        running.join_all().await;
        Ok(())
    }

    /// A panic counts as a crash of that run alone.
    async fn drive_guarded(
        self: Arc<Self>,
        ticket: Ticket,
        slot: OwnedSemaphorePermit,
    ) -> (RunId, Left) {
        let run = ticket.run;
        let left = match AssertUnwindSafe(driver::drive(&self, ticket, slot)).catch_unwind().await {
            Ok(Ok(left)) => left,
            Ok(Err(Stop::ClaimLost)) => Left::ForGood,
            Ok(Err(Stop::Store(error))) => {
                self.fail(&error);
                Left::ForGood
            }
            Err(_) => {
                tracing::error!(%run, "the run panicked");
                // It may panic before it can record anything, and must not spin.
                self.draining
                    .run_until_cancelled(tokio::time::sleep(std::time::Duration::from_secs(1)))
                    .await;
                Left::Panicked
            }
        };
        (run, left)
    }
}
