//! The outbox relay: delivers each entry until there is proof, and only then removes it.
//!
//! Each destination has a lane of its own, so a broken one delays no other.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Worker;
use super::send::{self, SendOutcome};
use crate::broker::Address;
use crate::route::Undelivered;
use crate::store::{OutboxEntry, Result, Settlement, Target};
use crate::system::clock::{self, Millis};
use crate::system::lock::lock;
use crate::system::retry;
use crate::telemetry::metrics;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
const BATCH_BYTES: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub struct Relay {
    /// Unbounded, because `limits.outbox_bytes` bounds the outbox.
    lanes: Mutex<HashMap<Lane, UnboundedSender<Due>>>,
    /// The queue and size of each entry that a lane has in its charge.
    pending: Mutex<HashMap<String, (String, usize)>>,
    tasks: TaskTracker,
    flushing: CancellationToken,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Lane {
    Queue(String),
    Backend(String),
    /// Any other route of one queue's curing. Its hooks have no name.
    Route {
        queue: String,
        name: String,
        batch_size: usize,
    },
}

/// Sorts by when to try, and then by age.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    at: Millis,
    created_at: Millis,
    id: String,
    bytes: usize,
}

impl Relay {
    /// Returns when every lane has delivered what it can deliver just now.
    pub async fn flush(&self) {
        self.flushing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Lane {
    fn of(entry: &OutboxEntry) -> Self {
        let batch_size = match (&entry.target, send::address(entry)) {
            (_, Some(Address::Queue(queue))) => return Self::Queue(queue),
            (Target::Notify { backend, .. }, _) => return Self::Backend(backend.clone()),
            (_, Some(_)) => 32,
            (Target::Http { .. }, _) => 16,
            // Two outputs for one path would only take each other's drafts away.
            (Target::File { .. }, _) => 1,
            _ => 4,
        };
        Self::Route { queue: entry.queue.clone(), name: entry.route.clone(), batch_size }
    }

    fn batch_size(&self) -> usize {
        match self {
            Self::Queue(_) => 256,
            Self::Backend(_) => 1,
            Self::Route { batch_size, .. } => *batch_size,
        }
    }
}

impl Due {
    /// `None` for an entry that was given up on.
    fn of(entry: &OutboxEntry) -> Option<Self> {
        Some(Self {
            // A new entry is due at 0, and a stream of those must not starve the retries.
            at: entry.due_at?.max(entry.created_at.min(clock::now())),
            created_at: entry.created_at,
            id: entry.id.clone(),
            bytes: entry.bytes,
        })
    }
}

impl Worker {
    pub(super) async fn resume_deliveries(self: &Arc<Self>) -> Result<()> {
        let entries = self.store.outbox(None).await?;
        entries.iter().filter(|entry| entry.due_at.is_some()).for_each(|entry| self.deliver(entry));
        Ok(())
    }

    /// Takes charge of an entry that is in the store. Doing so twice does no harm.
    pub(super) fn deliver(self: &Arc<Self>, entry: &OutboxEntry) {
        let Some(due) = Due::of(entry) else {
            self.discharge(&entry.id);
            return report_failure(entry);
        };
        if !self.is_started() {
            return;
        }
        if lock(&self.relay.pending)
            .insert(entry.id.clone(), (entry.queue.clone(), entry.bytes))
            .is_none()
        {
            self.gates
                .get(&entry.queue)
                .inspect(|gate| gate.count_outbox_bytes(entry.bytes as isize));
        }
        let mut lanes = lock(&self.relay.lanes);
        let entries = lanes.entry(Lane::of(entry)).or_insert_with_key(|lane| {
            let (entries, inbox) = unbounded_channel();
            let (worker, lane) = (self.clone(), lane.clone());
            self.spawn(&self.relay.tasks, async move {
                worker
                    .halted
                    .run_until_cancelled(worker.serve_lane(&lane, inbox))
                    .await
                    .unwrap_or(Ok(()))
            });
            entries
        });
        let _ = entries.send(due);
    }

    fn discharge(&self, id: &str) {
        if let Some((queue, bytes)) = lock(&self.relay.pending).remove(id) {
            self.gates.get(&queue).inspect(|gate| gate.count_outbox_bytes(-(bytes as isize)));
        }
    }

    async fn serve_lane(&self, lane: &Lane, mut inbox: UnboundedReceiver<Due>) -> Result<()> {
        let (mut waiting, mut outages) = (BinaryHeap::new(), 0);
        loop {
            waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()).map(Reverse));
            let batch = take_due(&mut waiting, lane.batch_size());
            if batch.is_empty() {
                tokio::select! {
                    biased;
                    Some(due) = inbox.recv() => waiting.push(Reverse(due)),
                    () = self.relay.flushing.cancelled() => return Ok(()),
                    () = clock::sleep_until(waiting.peek().map(|Reverse(due)| due.at)) => {}
                }
                continue;
            }
            if !self.wait_for_turn(lane).await {
                return Ok(());
            }
            let entries = self.still_due(lane, batch).await?;
            let proofs = self.send(&entries).await?;
            outages = if proofs.iter().any(|proof| matches!(proof, SendOutcome::Untried)) {
                outages + 1
            } else {
                0
            };
            waiting.extend(
                self.settle(entries, proofs).await?.iter().filter_map(Due::of).map(Reverse),
            );
            if outages > 0
                && self
                    .relay
                    .flushing
                    .run_until_cancelled(self.outlast_outage(outages))
                    .await
                    .is_none()
            {
                return Ok(());
            }
        }
    }

    /// Keeps to a backend's pace. A drain does not wait for it.
    async fn wait_for_turn(&self, lane: &Lane) -> bool {
        let Lane::Backend(backend) = lane else { return true };
        let Some(turn) = self.senders.next_turn(backend).await else { return true };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(turn) => true,
            () = self.relay.flushing.cancelled() => turn <= tokio::time::Instant::now(),
        }
    }

    /// `redeliver` gives an entry a second place in a lane, and the first is then out of date.
    async fn still_due(
        &self,
        lane: &Lane,
        ids: Vec<String>,
    ) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
        let mut entries = self.still_held(ids).await?;
        let now = clock::now();
        entries.retain(|(entry, _)| {
            entry.due_at.is_some_and(|due| due <= now) && Lane::of(entry) == *lane
        });
        Ok(entries)
    }

    /// Reads the entries, and lets go of those that are gone or that another daemon has taken.
    async fn still_held(&self, ids: Vec<String>) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
        let entries = match self.store.fleet() {
            Some(fleet) => fleet.held_entries(ids.clone()).await?,
            None => self.store.outbox_entries(ids.clone()).await?,
        };
        if entries.len() < ids.len() {
            let is_lost = |id: &&String| entries.iter().all(|(entry, _)| entry.id != **id);
            ids.iter().filter(is_lost).for_each(|id| self.discharge(id));
        }
        Ok(entries)
    }

    async fn outlast_outage(&self, outages: u32) {
        tokio::time::sleep(retry::reconnect_delay(outages)).await;
        if let Some(broker) = self.broker.get() {
            broker.until_publishable().await;
        }
    }

    /// Records the outcomes, and returns the entries that are not delivered.
    async fn settle(
        &self,
        entries: Vec<(OutboxEntry, Vec<u8>)>,
        proofs: Vec<SendOutcome>,
    ) -> Result<Vec<OutboxEntry>> {
        let mut settlement = Settlement { is_holder: true, ..Settlement::default() };
        let mut untried = Vec::new();
        for ((mut entry, _), proof) in entries.into_iter().zip(proofs) {
            match proof {
                SendOutcome::Delivered => settlement.removed.push(entry),
                SendOutcome::Untried => untried.push(entry),
                SendOutcome::Advanced => {
                    if let Target::Notify { parts_sent, .. } = &mut entry.target {
                        *parts_sent += 1;
                    }
                    entry.start_afresh();
                    settlement.rewritten.push(entry);
                }
                SendOutcome::Rejected(why) => {
                    settlement.rewritten.push(after_rejection(entry, why, clock::now()));
                }
            }
        }
        while settlement.entries().next().is_some()
            && !self.store.settle(settlement.clone()).await?
        {
            self.forget_overtaken(&mut settlement).await?;
        }
        settlement.removed.iter().for_each(|entry| self.discharge(&entry.id));
        for entry in settlement.rewritten.iter().filter(|entry| entry.last_error.is_some()) {
            report_failure(entry);
            if entry.due_at.is_none() {
                self.discharge(&entry.id);
            }
        }
        Ok(settlement.rewritten.into_iter().chain(untried).collect())
    }

    /// A try says nothing of an entry that was redelivered, or taken over, while it was under way.
    /// Whoever did that has put the entry in a lane again.
    async fn forget_overtaken(&self, settlement: &mut Settlement) -> Result<()> {
        let ids = settlement.entries().map(|entry| entry.id.clone()).collect();
        let held = self.still_held(ids).await?;
        let is_as_tried = |tried: &OutboxEntry| {
            held.iter().any(|(entry, _)| entry.id == tried.id && entry.revision == tried.revision)
        };
        for tried in settlement.entries().filter(|tried| !is_as_tried(tried)) {
            tracing::info!(run = %tried.run, delivery = tried.id, "try overtaken");
        }
        settlement.removed.retain(is_as_tried);
        settlement.rewritten.retain(is_as_tried);
        Ok(())
    }
}

fn report_failure(entry: &OutboxEntry) {
    let OutboxEntry { queue, item_id, run, id, route, tries, last_error, .. } = entry;
    metrics::DELIVERY_FAILURES.add([queue, route], 1);
    tracing::warn!(queue, item = item_id, %run, route, delivery = id, tries, cause = last_error, given_up = entry.due_at.is_none(), "delivery failed");
}

fn take_due(waiting: &mut BinaryHeap<Reverse<Due>>, most: usize) -> Vec<String> {
    let (now, mut ids, mut bytes) = (clock::now(), Vec::new(), 0);
    while ids.len() < most
        && bytes < BATCH_BYTES
        && waiting.peek().is_some_and(|Reverse(due)| due.at <= now)
        && let Some(Reverse(due)) = waiting.pop()
    {
        bytes += due.bytes;
        if !ids.contains(&due.id) {
            ids.push(due.id);
        }
    }
    ids
}

fn after_rejection(mut entry: OutboxEntry, why: Undelivered, now: Millis) -> OutboxEntry {
    entry.tries += 1;
    entry.last_error = Some(why.cause);
    let last_try = *entry.first_failed_at.get_or_insert(now)
        + clock::millis(entry.give_up_after.unwrap_or(GIVE_UP_AFTER));
    let backoff = retry::delay(entry.retry_delay.unwrap_or(FIRST_DELAY), entry.tries);
    let earliest = now + clock::millis(why.retry_after.unwrap_or_default());
    entry.due_at =
        (now < last_try).then(|| (now + clock::millis(backoff)).min(last_try).max(earliest));
    entry
}
