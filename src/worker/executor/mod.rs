//! Performs one run's steps, from its claim until it ends or waits.

mod driver;
mod effects;
mod groups;
mod model_call;
mod reads;
mod runner_call;
mod scripts;
mod tool_calls;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, RwLock};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::driver::Driver;
pub use self::effects::Effects;
use super::base::Base;
use super::hides::Hides;
use super::journal::{Journals, Stop};
use super::lifecycle::Lifecycle;
use super::observe::Observer;
use super::plans::Plans;
use super::queues::Queues;
use crate::run::{RunId, State, Status, Wait};
use crate::store::Store;
use crate::system::clock::{self, Millis};
use crate::system::id;

/// How often a run looks whether the one before it in its conversation has been cancelled yet.
const EARLIER_RUN_POLL_MILLIS: Millis = 200;

pub struct Executor {
    store: Arc<dyn Store>,
    lifecycle: Arc<Lifecycle>,
    plans: Arc<Plans>,
    hides: Arc<Hides>,
    queues: Arc<Queues>,
    journals: Arc<Journals>,
    observer: Arc<Observer>,
    effects: Effects,
    /// Names this process in the runs that it claims.
    owner: String,
    /// Runs share this for each step; one suspected of killing the daemon holds it alone.
    isolation: RwLock<()>,
    once_calls: TaskTracker,
}

/// A run that wants a slot.
pub struct ReadyRun {
    pub run: RunId,
    /// The run's last worker stopped, or crashed, before it was done.
    pub is_resumed: bool,
    pub goes_first: bool,
    /// Spares a run that has just been admitted the reading of its journal.
    pub state: Option<Box<State>>,
    /// And of its hide, if that is small.
    pub input: Option<Vec<u8>>,
}

/// How a driver left its run.
pub enum DriveOutcome {
    Until(Millis),
    /// An attempt has failed, and the next is due `at`.
    Retry {
        at: Millis,
        is_first_failure: bool,
    },
    Panicked,
    /// The run ended, waits for a person, or waits for the next start.
    ForGood,
}

impl ReadyRun {
    pub fn new(run: RunId, is_resumed: bool) -> Self {
        Self { run, is_resumed, goes_first: false, state: None, input: None }
    }
}

impl DriveOutcome {
    fn of(state: &State, was_driven: bool) -> Self {
        match state.wait() {
            _ if state.status == Status::Queued => Self::Until(0),
            Some(Wait::Retry { until }) => {
                Self::Retry { at: until, is_first_failure: was_driven && state.attempts == 1 }
            }
            _ => Self::ForGood,
        }
    }
}

impl Executor {
    pub fn new(
        base: &Base,
        journals: Arc<Journals>,
        observer: Arc<Observer>,
        effects: Effects,
    ) -> Self {
        let owner = match base.store.fleet() {
            Some(fleet) => fleet.owner().to_owned(),
            None => id::fresh().simple().to_string(),
        };
        Self {
            store: base.store.clone(),
            lifecycle: base.lifecycle.clone(),
            plans: base.plans.clone(),
            hides: base.hides.clone(),
            queues: base.queues.clone(),
            journals,
            observer,
            effects,
            owner,
            isolation: RwLock::default(),
            once_calls: TaskTracker::new(),
        }
    }

    /// `interrupt` fires when the run is cancelled, or the drain's deadline passes.
    pub async fn drive(
        &self,
        ready: ReadyRun,
        slot: OwnedSemaphorePermit,
        interrupt: &CancellationToken,
    ) -> Result<DriveOutcome, Stop> {
        // Boxed, or this future would keep room for the state beside the writer's.
        let mut state = match ready.state {
            Some(state) => state,
            None => Box::new(self.journals.load(ready.run).await?),
        };
        if !is_due(&state) {
            return Ok(DriveOutcome::of(&state, false));
        }
        if self.journals.awaits_earlier_run(&state).await? {
            return Ok(DriveOutcome::Until(clock::now() + EARLIER_RUN_POLL_MILLIS));
        }
        self.journals.recall_conversation(&mut state).await?;
        let plan = self.plans.get(&state.plan).await?;
        let mut driver = Driver::new(self, &plan, *{ state }, slot, ready.input, interrupt);
        driver.run(ready.is_resumed).await?;
        Ok(DriveOutcome::of(&driver.writer.state, true))
    }

    /// Each call ends within its own timeout. Cut short, its outcome would be unknown.
    pub async fn finish_once_calls(&self) {
        if !self.once_calls.is_empty() {
            tracing::info!(calls = self.once_calls.len(), "waiting for `once` calls");
            self.once_calls.close();
            self.once_calls.wait().await;
        }
    }
}

fn is_due(state: &State) -> bool {
    match state.wait() {
        _ if !Status::ACTIVE.contains(&state.status) => false,
        None | Some(Wait::Provider) => true,
        Some(Wait::Retry { until }) => until <= clock::now(),
        Some(
            Wait::Group { .. } | Wait::Approval { .. } | Wait::Resolution { .. } | Wait::Fallback,
        ) => false,
    }
}
