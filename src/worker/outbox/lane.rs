//! One destination's entries, tried in the order in which they fall due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokio::sync::mpsc::UnboundedReceiver;

use super::Outbox;
use super::send::{self, SendOutcome};
use crate::broker::Address;
use crate::store::{OutboxEntry, Result, Target};
use crate::system::clock::{self, Millis};
use crate::system::retry;

const BATCH_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Lane {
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
pub struct Due {
    at: Millis,
    created_at: Millis,
    id: String,
    bytes: usize,
}

impl Lane {
    pub fn of(entry: &OutboxEntry) -> Self {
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
    pub fn of(entry: &OutboxEntry) -> Option<Self> {
        Some(Self {
            // A new entry is due at 0, and a stream of those must not starve the retries.
            at: entry.due_at?.max(entry.created_at.min(clock::now())),
            created_at: entry.created_at,
            id: entry.id.clone(),
            bytes: entry.bytes,
        })
    }
}

impl Outbox {
    pub(super) async fn serve_lane(
        &self,
        lane: &Lane,
        mut inbox: UnboundedReceiver<Due>,
    ) -> Result<()> {
        let mut waiting = BinaryHeap::new();
        let mut outages = 0;
        loop {
            while let Ok(due) = inbox.try_recv() {
                waiting.push(Reverse(due));
            }
            let batch = take_due(&mut waiting, lane.batch_size());
            if batch.is_empty() {
                tokio::select! {
                    biased;
                    Some(due) = inbox.recv() => waiting.push(Reverse(due)),
                    () = self.flushing.cancelled() => return Ok(()),
                    () = clock::sleep_until(waiting.peek().map(|Reverse(due)| due.at)) => {}
                }
                continue;
            }
            if !self.wait_for_turn(lane).await {
                return Ok(());
            }
            let entries = self.still_due(lane, batch).await?;
            let outcomes = self.send(&entries).await?;
            let is_broker_away =
                outcomes.iter().any(|outcome| matches!(outcome, SendOutcome::Untried));
            let undelivered = self.settle(entries, outcomes).await?;
            waiting.extend(undelivered.iter().filter_map(Due::of).map(Reverse));
            outages = if is_broker_away { outages + 1 } else { 0 };
            if is_broker_away
                && self.flushing.run_until_cancelled(self.outlast_outage(outages)).await.is_none()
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
            () = self.flushing.cancelled() => turn <= tokio::time::Instant::now(),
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

    async fn outlast_outage(&self, outages: u32) {
        tokio::time::sleep(retry::reconnect_delay(outages)).await;
        if let Some(broker) = self.queues.broker() {
            broker.until_publishable().await;
        }
    }
}

fn take_due(waiting: &mut BinaryHeap<Reverse<Due>>, most: usize) -> Vec<String> {
    let now = clock::now();
    let mut ids = Vec::new();
    let mut bytes = 0;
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
