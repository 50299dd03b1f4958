//! The worker: admits items, drives their runs, and delivers what they produce.
//!
//! An item's path:
//!
//! 1. `intake::consume` receives its delivery, and acknowledges it after step 3.
//! 2. `arrival::parse` reads it.
//! 3. `admission::admit` commits it as a run, unless it is a duplicate.
//! 4. `scheduler::fill_slots` gives the run a slot.
//! 5. `driver::drive` takes the run's steps, and commits before each outside effect.
//! 6. `ending::complete` records the answer and its outputs in one commit.
//! 7. `relay::deliver`, which that commit calls, sends each output until it is confirmed.

mod admission;
mod approvals;
mod arrival;
mod cancel;
mod control;
mod conversations;
mod dead_letters;
mod disk_space;
mod driver;
mod ending;
mod enqueue;
mod fleet;
mod forks;
mod gate;
mod gauges;
mod groups;
mod hides;
mod inspect;
mod intake;
mod journal;
mod line;
mod model_call;
mod observe;
mod outputs;
mod overview;
mod paging;
mod pauses;
mod plans;
mod reads;
mod receipts;
mod redeliver;
mod relay;
mod reload;
mod request_error;
mod retention;
mod rivals;
mod runner_call;
mod scheduler;
mod schedules;
mod scripts;
mod send;
mod tool_calls;
mod traces;
mod upkeep;
mod webhooks;
mod working_clock;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, RwLock, broadcast};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::approvals::Verdict;
pub use self::control::Resolution;
pub use self::dead_letters::{DeadLetter, DeadLetterAction, Selection};
pub use self::fleet::SURVEY_INTERVAL;
pub use self::forks::ForkOrder;
pub use self::inspect::FailingDelivery;
pub use self::observe::{Notice, RunUpdate};
pub use self::overview::Overview;
pub use self::receipts::Tally;
pub use self::request_error::RequestError;
pub use self::webhooks::{Accepted, Posted};
use self::{
    cancel::Interrupts, gate::Gates, overview::Endings, plans::Plans, relay::Relay,
    scheduler::Scheduler,
};
use crate::broker::{Broker, RabbitMq};
use crate::config::{Config, Destination, Schedule, Settings, Webhook};
use crate::harness::Harnesses;
use crate::provider::Providers;
use crate::route::Senders;
use crate::sandbox::Sandboxes;
use crate::store::{Result, Store, StoreError};
use crate::tool::Tools;

/// What calls in flight get to finish in, unless `drain_timeout` is set.
const USUAL_DRAIN: Duration = Duration::from_secs(30);

/// After the drain's deadline, for recording that runs were cut short.
const HALT_GRACE: Duration = Duration::from_secs(5);

pub struct Worker {
    pub settings: Settings,
    pub webhooks: Vec<Webhook>,
    /// With what stops their tasks.
    schedules: Mutex<(Vec<Schedule>, CancellationToken)>,
    reloading: tokio::sync::Mutex<()>,
    backing_up: tokio::sync::Mutex<()>,
    store: Arc<dyn Store>,
    /// Names this process in the runs that it claims.
    owner: String,
    plans: Plans,
    providers: Providers,
    tools: Tools,
    harnesses: Harnesses,
    sandboxes: Arc<Sandboxes>,
    senders: Senders,
    /// Set by `start`, unless the queues are embedded.
    broker: OnceLock<Arc<dyn Broker>>,
    gates: Gates,
    interrupts: Interrupts,
    endings: Endings,
    is_disk_low: AtomicBool,
    scheduler: Scheduler,
    relay: Relay,
    tracer: traces::Tracer,
    started: OnceLock<()>,
    rendering: Mutex<()>,
    /// Some daemon of the fleet has lost its broker, a provider or its lease.
    is_fleet_impeded: AtomicBool,
    timer_set: TimerSet,
    notices: broadcast::Sender<Notice>,
    /// Runs share it for each step; one suspected of killing the daemon holds it alone.
    isolation: RwLock<()>,
    /// Intake and runs.
    tasks: TaskTracker,
    /// Start nothing new.
    draining: CancellationToken,
    /// Abandon what is in flight, except `once` calls.
    halted: CancellationToken,
    once_calls: TaskTracker,
    /// Abandon those too.
    abandoned: CancellationToken,
    failure: OnceLock<StoreError>,
}

/// A run has been given a deadline.
#[derive(Default)]
struct TimerSet {
    groups: Notify,
    approvals: Notify,
}

impl TimerSet {
    fn notify_one(&self) {
        self.groups.notify_one();
        self.approvals.notify_one();
    }
}

impl Worker {
    /// A worker that is not started still stores hides, enqueues and answers questions.
    pub fn new(config: Config, store: Arc<dyn Store>) -> Arc<Self> {
        let Config { settings, curings, mcp_servers, schedules, webhooks, protected, .. } = config;
        let sandboxes = Sandboxes::new(protected);
        Arc::new(Self {
            webhooks,
            schedules: Mutex::new((schedules, CancellationToken::new())),
            reloading: Default::default(),
            backing_up: Default::default(),
            interrupts: Interrupts::default(),
            endings: Endings::default(),
            is_disk_low: AtomicBool::new(false),
            harnesses: Harnesses::new(&settings, &sandboxes),
            senders: Senders::new(&settings.notify),
            started: OnceLock::new(),
            rendering: Default::default(),
            timer_set: TimerSet::default(),
            owner: store.fleet().map_or_else(
                || crate::system::id::fresh().simple().to_string(),
                |fleet| fleet.owner().to_owned(),
            ),
            store,
            is_fleet_impeded: AtomicBool::new(false),
            providers: Providers::new(&settings),
            tools: Tools::new(&settings, &mcp_servers, sandboxes.clone()),
            sandboxes,
            broker: OnceLock::new(),
            gates: Gates::default(),
            plans: Plans::new(curings),
            scheduler: Scheduler::default(),
            relay: Relay::default(),
            tracer: Default::default(),
            notices: broadcast::Sender::new(1024),
            isolation: RwLock::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            once_calls: TaskTracker::new(),
            abandoned: CancellationToken::new(),
            failure: OnceLock::new(),
            settings,
        })
    }

    /// Takes up unfinished work, and starts intake. It does not wait for the broker.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        observe::declare_metrics(&self.plans);
        self.providers.declare_metrics();
        self.start_tracer();
        self.settings.runners.without_quota().for_each(|note| tracing::info!(note, "no quota"));
        // Also shows that the store takes writes, before any delivery depends on it.
        self.store_plans().await?;
        if let Some(settings) = &self.settings.broker {
            self.broker.get_or_init(|| RabbitMq::start(settings.clone(), self.queues()));
        }
        let schedules = crate::system::lock::lock(&self.schedules).0.clone();
        let new_queues = self.open_gates().await?;
        self.started.get_or_init(|| ());
        if self.is_in_fleet() {
            self.spawn(&self.tasks, self.clone().watch_fleet());
            self.spawn(&self.tasks, self.clone().heed_other_daemons());
        } else {
            self.resume_deliveries().await?;
            self.resume_runs().await?;
            self.spawn(&self.tasks, self.clone().watch_disk());
            if self.broker.get().is_some() {
                self.spawn(&self.tasks, self.clone().watch_for_rivals());
            }
        }
        self.start_sources(&new_queues, schedules);
        self.spawn(&self.tasks, self.clone().watch_groups());
        self.spawn(&self.tasks, self.clone().watch_approvals());
        Ok(())
    }

    #[cfg(test)]
    pub fn use_broker(&self, broker: Arc<dyn Broker>) {
        self.broker.get_or_init(|| broker);
    }

    /// Only for the daemon's own store: a pass removes the folders of the runs that the store lacks.
    pub fn start_retention(self: &Arc<Self>) {
        self.spawn(&self.tasks, self.clone().keep_retention());
    }

    /// Must come before any run is given today's definitions.
    pub(super) async fn store_plans(&self) -> Result<()> {
        self.plans.store_current(&*self.store).await
    }

    /// A command that opens the store by itself only records; the next `serve` acts on it.
    fn is_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// Inputs, their dead-letter queues, and outputs.
    fn queues(&self) -> BTreeSet<String> {
        let mut queues = BTreeSet::new();
        for (queue, plan) in &self.plans.all_current() {
            queues.extend([queue.clone(), dead_letter_queue(queue)]);
            queues.extend(plan.routes.iter().filter_map(|route| match &route.to {
                Destination::Queue { queue, .. } => Some(queue.clone()),
                _ => None,
            }));
        }
        queues
    }

    /// Resolves when the worker starts to stop, on request or because the store failed.
    pub async fn until_draining(&self) {
        self.draining.cancelled().await;
    }

    /// Lets calls in flight be recorded and outputs be delivered, for a bounded time.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.tasks.close();
        let finished = async {
            self.tasks.wait().await;
            self.relay.flush().await;
        };
        let limit = self.settings.drain_timeout.unwrap_or(USUAL_DRAIN);
        if tokio::time::timeout(limit, finished).await.is_err() {
            tracing::warn!(
                "drain_timeout has passed; what is still in flight resumes on the next start"
            );
        }
        self.halted.cancel();
        if self.settings.drain_timeout.is_none() && !self.once_calls.is_empty() {
            // Each ends within its own timeout. Cut short, its outcome would be unknown.
            tracing::info!(calls = self.once_calls.len(), "waiting for `once` calls");
            self.once_calls.close();
            self.once_calls.wait().await;
        }
        self.abandoned.cancel();
        let _ = tokio::time::timeout(HALT_GRACE, self.tasks.wait()).await;
        self.tracer.flush().await;
        if let Some(broker) = self.broker.get() {
            broker.close().await;
        }
    }

    pub async fn close(&self) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => self.store.close().await,
        }
    }

    pub async fn is_alive(&self) -> bool {
        self.store.ping().await.inspect_err(|error| self.fail(error)).is_ok()
    }

    /// A store error is no item's fault, and nothing can be recorded after it, so everything stops.
    pub fn fail(&self, error: &StoreError) {
        if !self.abandoned.is_cancelled() && self.failure.set(error.clone()).is_ok() {
            tracing::error!(%error, "stopping");
        }
        self.draining.cancel();
        self.halted.cancel();
        self.abandoned.cancel();
    }

    fn spawn(
        self: &Arc<Self>,
        tasks: &TaskTracker,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let worker = self.clone();
        tasks.spawn(async move { work.await.unwrap_or_else(|error| worker.fail(&error)) });
    }
}

fn dead_letter_queue(queue: &str) -> String {
    format!("{queue}-dlq")
}
