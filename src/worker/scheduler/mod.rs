//! Gives runs their queue's slots, oldest first or by their tenants' turns, and stops those that are cancelled.

mod depth;
mod fairness;
mod interrupts;
mod run_queue;
mod slots;
mod turns;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::interrupts::Interrupts;
use super::base::Base;
use super::budgets::Budgets;
use super::executor::{Executor, ReadyRun};
use super::journal::{Journals, Posted, RunWriter};
use super::lifecycle::Lifecycle;
use super::queues::Queues;
use super::request_error::RequestError;
use crate::config::Settings;
use crate::run::{Incoming, RunId, State, Status};
use crate::store::{Attachments, Offer, Result, RunHead, RunQuery, Store, StoreError};
use crate::system::in_flight;
use crate::system::lock::lock;

/// An inline hide up to this size waits for its slot in memory.
const CARRIED_INPUT_BYTES: usize = 16 * 1024;

pub struct Scheduler {
    settings: Arc<Settings>,
    store: Arc<dyn Store>,
    lifecycle: Arc<Lifecycle>,
    queues: Arc<Queues>,
    budgets: Arc<Budgets>,
    journals: Arc<Journals>,
    executor: Arc<Executor>,
    /// By queue. Unbounded, because the queue's intake limit bounds what is admitted.
    inboxes: Mutex<HashMap<String, UnboundedSender<Mail>>>,
    interrupts: Interrupts,
    /// Runs that this daemon holds and cannot drive. A cancel is all that can happen to them.
    held_aside: Mutex<BTreeSet<RunId>>,
}

/// What a queue's task is told.
enum Mail {
    Run(ReadyRun),
    /// The store's lineup may have more runs.
    Lineup,
    NewBudgets,
}

impl Scheduler {
    pub fn new(base: &Base, journals: Arc<Journals>, executor: Arc<Executor>) -> Self {
        Self {
            settings: base.settings.clone(),
            store: base.store.clone(),
            lifecycle: base.lifecycle.clone(),
            queues: base.queues.clone(),
            budgets: base.budgets.clone(),
            journals,
            executor,
            inboxes: Mutex::default(),
            interrupts: Interrupts::default(),
            held_aside: Mutex::default(),
        }
    }

    /// Commits for a writer without the claim, and schedules the run if it is then ready. `false`
    /// means that the run has changed, and nothing was written.
    pub async fn commit(self: &Arc<Self>, mut writer: RunWriter<'_>) -> Result<bool> {
        let input = small_input(&writer);
        let becomes_ready = writer.becomes_ready();
        let is_committed = writer.commit_unclaimed().await?;
        if is_committed && becomes_ready {
            self.schedule(writer.state, input);
        }
        Ok(is_committed)
    }

    /// Loads the run, lets `decide` record what it will, and commits that. If another writer got in
    /// first, it all starts again.
    pub async fn update<T>(
        self: &Arc<Self>,
        run: RunId,
        decide: impl Fn(&mut RunWriter<'_>) -> std::result::Result<T, RequestError>,
    ) -> std::result::Result<T, RequestError> {
        loop {
            let mut writer = self.journals.writer(self.journals.existing(run).await?);
            let decision = decide(&mut writer)?;
            if !writer.has_pending() || self.commit(writer).await? {
                return Ok(decision);
            }
        }
    }

    /// Adds a message to a run. `false` means that the run takes no more, or that the item's key is taken.
    pub async fn post(
        self: &Arc<Self>,
        state: State,
        message: Incoming,
        attachments: Attachments,
    ) -> Result<bool> {
        let run = state.id;
        let queue = state.queue.clone();
        let has_tenant = state.tenant().is_some();
        let posted = self.journals.post(state, message, attachments).await?;
        match posted {
            Posted::Woke if has_tenant => self.line_up(&queue),
            Posted::Woke => self.wake(&queue, run),
            Posted::Added | Posted::Refused => {}
        }
        Ok(posted != Posted::Refused)
    }

    pub fn schedule(self: &Arc<Self>, state: State, input: Option<Vec<u8>>) {
        if state.tenant().is_some() {
            return self.line_up(&state.queue);
        }
        let queue = state.queue.clone();
        let mut ready = ReadyRun { input, ..ReadyRun::new(state.id, false) };
        // Intake bounds how many new runs wait. Redriven ones have no such bound, so they hold no memory.
        if state.seq == 1 && state.payload_bytes() < in_flight::LARGE_BYTES {
            ready.state = Some(Box::new(state));
        }
        self.submit(&queue, ready);
    }

    /// For a run that has just entered the queue's lineup.
    fn line_up(self: &Arc<Self>, queue: &str) {
        if let Some(limit) = self.queues.limit(queue) {
            limit.count_lined_up(1);
        }
        self.look_at_lineup(queue);
    }

    pub fn look_at_lineup(self: &Arc<Self>, queue: &str) {
        self.send(queue, Mail::Lineup);
    }

    /// Has the runs that a budget holds looked at now.
    pub fn heed_new_budgets(&self) {
        for inbox in lock(&self.inboxes).values() {
            inbox.send(Mail::NewBudgets).ok();
        }
    }

    /// Has a sleeping run looked at now. Until then it counts against its queue's intake.
    pub fn wake(self: &Arc<Self>, queue: &str, run: RunId) {
        self.submit(queue, ReadyRun::new(run, false));
    }

    /// Takes up a run that another daemon held.
    pub fn take_up(self: &Arc<Self>, queue: &str, run: RunId, offer: Offer) {
        let is_orphan = offer == Offer::Orphaned;
        self.submit(queue, ReadyRun { goes_first: is_orphan, ..ReadyRun::new(run, is_orphan) });
    }

    /// Takes up the runs that an earlier start left unfinished.
    pub async fn resume(self: &Arc<Self>) -> Result<()> {
        let lineups = Mutex::new(BTreeSet::new());
        let pick = |run: RunHead| {
            if run.lineup().is_some() {
                lock(&lineups).insert(run.queue);
                return None;
            }
            run.needs_worker().then_some((run.id, run.queue))
        };
        let mut unfinished = Vec::new();
        for status in Status::ACTIVE {
            let query = RunQuery {
                status: Some(status),
                skips_suspended: true,
                limit: 1000,
                ..RunQuery::default()
            };
            unfinished.extend(self.journals.pick_runs(query, pick).await?);
        }
        unfinished.sort();
        for (run, queue) in unfinished {
            self.submit(&queue, ReadyRun::new(run, true));
        }
        for queue in lock(&lineups).iter() {
            self.look_at_lineup(queue);
        }
        Ok(())
    }

    /// For a run that has been cancelled, through any daemon.
    pub async fn heed_cancel(&self, run: RunId) -> Result<()> {
        self.interrupts.interrupt(run);
        if lock(&self.held_aside).contains(&run) {
            self.end_if_cancelled(run).await?;
        }
        Ok(())
    }

    /// For when it is not known which runs have been cancelled.
    pub async fn look_for_cancels(&self) -> Result<()> {
        for run in self.interrupts.driven() {
            let Some(state) = self.journals.load_if_sound(run).await? else { continue };
            if state.is_cancelling || state.status == Status::Cancelled {
                self.interrupts.interrupt(run);
            }
        }
        let held = lock(&self.held_aside).clone();
        for run in held {
            self.end_if_cancelled(run).await?;
        }
        Ok(())
    }

    /// Fails with `error` itself, unless that is about one record.
    async fn hold_aside(&self, run: RunId, error: StoreError) -> Result<()> {
        let is_handed_back = matches!(error, StoreError::Newer(_));
        self.journals.unless_unworkable::<()>(run, Err(error)).await?;
        if is_handed_back {
            return Ok(());
        }
        lock(&self.held_aside).insert(run);
        self.end_if_cancelled(run).await
    }

    async fn end_if_cancelled(&self, run: RunId) -> Result<()> {
        if self.journals.cancel_unread_if_asked(run).await? {
            lock(&self.held_aside).remove(&run);
        }
        Ok(())
    }

    /// The runs of a queue whose curing is gone still finish.
    fn submit(self: &Arc<Self>, queue: &str, ready: ReadyRun) {
        if self.lifecycle.is_started() {
            self.count_runs(queue, 1);
            self.send(queue, Mail::Run(ready));
        }
    }

    fn send(self: &Arc<Self>, queue: &str, mail: Mail) {
        if !self.lifecycle.is_started() {
            return;
        }
        let mut inboxes = lock(&self.inboxes);
        let inbox = inboxes.entry(queue.to_owned()).or_insert_with(|| {
            let (sender, receiver) = unbounded_channel();
            self.lifecycle.spawn(self.clone().fill_slots(queue.to_owned(), receiver));
            sender
        });
        // After the drain has begun, the run waits in the store for the next start.
        inbox.send(mail).ok();
    }

    fn count_runs(&self, queue: &str, change: isize) {
        if let Some(limit) = self.queues.limit(queue) {
            limit.count_runs(change);
        }
    }
}

fn small_input(writer: &RunWriter<'_>) -> Option<Vec<u8>> {
    let hide = writer.attachments.hides.first()?;
    let is_input = writer.state.item.hide_id.as_ref() == Some(&hide.id);
    (is_input && hide.tail.len() <= CARRIED_INPUT_BYTES).then(|| hide.tail.to_vec())
}
