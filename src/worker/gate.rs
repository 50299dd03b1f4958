//! Back-pressure: whether a queue's intake may take more, so that the backlog stays in the queue.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::config::Settings;
use crate::system::lock::lock;

/// Bounds the memory that deliveries hold before they are admitted.
const LARGEST_PREFETCH: usize = 256;

/// By the queues that curings read, and those that have had a curing or runs since the daemon started.
#[derive(Default)]
pub struct Gates(Mutex<BTreeMap<String, Arc<IntakeLimit>>>);

impl Gates {
    /// The queue's gate. A new one is retired until a curing is known to read the queue.
    pub fn get_or_add(&self, settings: &Settings, queue: &str) -> Arc<IntakeLimit> {
        let new = || Arc::new(IntakeLimit::new(settings, queue));
        lock(&self.0).entry(queue.to_owned()).or_insert_with(new).clone()
    }

    pub fn get(&self, queue: &str) -> Option<Arc<IntakeLimit>> {
        lock(&self.0).get(queue).cloned()
    }

    pub fn all(&self) -> Vec<(String, Arc<IntakeLimit>)> {
        lock(&self.0).clone().into_iter().collect()
    }
}

pub struct IntakeLimit {
    concurrency: usize,
    outbox_limit: usize,
    load: Mutex<Load>,
    bars: Mutex<Blocks>,
    room_made: Notify,
    bars_changed: Notify,
    /// Its intake has been started.
    pub has_intake: AtomicBool,
    /// The broker's consumer is subscribed, or paused on purpose.
    pub is_consuming: AtomicBool,
    /// When the consumer last paused, in Unix milliseconds. The maximum while it is subscribed.
    pub subscribed_until: AtomicU64,
    pub has_rivals: AtomicBool,
    /// Something was put on the embedded queue.
    pub enqueued: Notify,
    /// Webhooks on their way into the store.
    arriving: AtomicU64,
}

/// Held by an item until it is in the store.
pub struct Reservation {
    gate: Arc<IntakeLimit>,
    /// The items ahead of it that the store's backlog does not show.
    pub ahead: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.gate.arriving.fetch_sub(1, Ordering::Relaxed);
    }
}

/// What closes the gate whatever its load.
#[derive(Default, Clone, Copy, PartialEq)]
struct Blocks {
    is_paused: bool,
    /// No curing reads the queue any more.
    is_retired: bool,
    is_short_of_disk: bool,
}

#[derive(Default)]
struct Load {
    /// Queued, running, or waiting to retry.
    runs: usize,
    outbox_bytes: usize,
}

impl IntakeLimit {
    fn new(settings: &Settings, queue: &str) -> Self {
        Self {
            concurrency: settings.concurrency(queue),
            outbox_limit: settings.limits.outbox_bytes,
            load: Mutex::default(),
            bars: Mutex::new(Blocks { is_retired: true, ..Blocks::default() }),
            room_made: Notify::new(),
            bars_changed: Notify::new(),
            has_intake: AtomicBool::new(false),
            is_consuming: AtomicBool::new(false),
            subscribed_until: AtomicU64::new(0),
            has_rivals: AtomicBool::new(false),
            enqueued: Notify::new(),
            arriving: AtomicU64::new(0),
        }
    }

    pub fn take_place(self: &Arc<Self>) -> Reservation {
        let without_slot = lock(&self.load).runs.saturating_sub(self.concurrency);
        Reservation {
            gate: self.clone(),
            ahead: self.arriving.fetch_add(1, Ordering::Relaxed) + without_slot as u64,
        }
    }

    pub fn prefetch(&self) -> usize {
        self.concurrency.min(LARGEST_PREFETCH)
    }

    pub fn runs(&self) -> usize {
        lock(&self.load).runs
    }

    pub fn is_full(&self) -> bool {
        self.is_barred() || !self.has_room(&lock(&self.load))
    }

    fn is_barred(&self) -> bool {
        *lock(&self.bars) != Blocks::default()
    }

    pub fn is_paused(&self) -> bool {
        lock(&self.bars).is_paused
    }

    pub async fn until_room(&self) {
        until(&self.room_made, || !self.is_full()).await;
    }

    pub async fn until_barred(&self) {
        until(&self.bars_changed, || self.is_barred()).await;
    }

    pub async fn until_resumed(&self) {
        until(&self.bars_changed, || !self.is_paused()).await;
    }

    /// Says whether that is a change.
    pub fn set_paused(&self, is_paused: bool) -> bool {
        self.set_bar(|bars| &mut bars.is_paused, is_paused)
    }

    pub fn set_retired(&self, is_retired: bool) {
        self.set_bar(|bars| &mut bars.is_retired, is_retired);
    }

    pub fn set_short_of_disk(&self, is_short: bool) {
        self.set_bar(|bars| &mut bars.is_short_of_disk, is_short);
    }

    fn set_bar(&self, bar: fn(&mut Blocks) -> &mut bool, is_set: bool) -> bool {
        let was_set = std::mem::replace(bar(&mut lock(&self.bars)), is_set);
        self.bars_changed.notify_waiters();
        self.room_made.notify_waiters();
        was_set != is_set
    }

    fn has_room(&self, load: &Load) -> bool {
        load.runs < 2 * self.concurrency && load.outbox_bytes < self.outbox_limit
    }

    pub fn count_runs(&self, change: isize) {
        self.count(|load| &mut load.runs, change);
    }

    pub fn count_outbox_bytes(&self, change: isize) {
        self.count(|load| &mut load.outbox_bytes, change);
    }

    fn count(&self, counter: fn(&mut Load) -> &mut usize, change: isize) {
        let mut load = lock(&self.load);
        *counter(&mut load) = counter(&mut load).saturating_add_signed(change);
        if self.has_room(&load) {
            self.room_made.notify_waiters();
        }
    }
}

async fn until(changes: &Notify, holds: impl Fn() -> bool) {
    loop {
        // Made before the look, so that no change slips between the two.
        let changed = changes.notified();
        if holds() {
            return;
        }
        changed.await;
    }
}
