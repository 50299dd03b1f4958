//! Turns messages into runs, whether they come from the broker, the API, a webhook or a schedule.

mod admission;
mod arrival;
mod consume;
mod enqueue;
mod groups;
mod letters;
mod mapping;
mod reading;
mod repeats;
mod schedules;
#[cfg(test)]
mod tests;
mod webhook_items;
mod webhooks;
mod window;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub(super) use self::admission::PORTION_BYTES;
pub(super) use self::arrival::decode;
pub use self::reading::{Opened, Reader};
pub use self::webhook_items::{WebhookEvent, message as webhook_message};
pub use self::webhooks::Accepted;
use super::base::Base;
use super::hides::Hides;
use super::journal::Journals;
use super::lifecycle::Lifecycle;
use super::outbox::Outbox;
use super::plans::Plans;
use super::queues::Queues;
use super::scheduler::Scheduler;
use super::waits::Waits;
use crate::config::{Schedule, Settings, Webhook};
use crate::store::Store;
use crate::system::lock::lock;

pub struct Intake {
    settings: Arc<Settings>,
    store: Arc<dyn Store>,
    lifecycle: Arc<Lifecycle>,
    plans: Arc<Plans>,
    hides: Arc<Hides>,
    queues: Arc<Queues>,
    outbox: Arc<Outbox>,
    journals: Arc<Journals>,
    scheduler: Arc<Scheduler>,
    waits: Arc<Waits>,
    webhooks: Vec<Webhook>,
    schedules: Mutex<Schedules>,
}

struct Schedules {
    all: Vec<Schedule>,
    /// Stops their tasks.
    replaced: CancellationToken,
}

impl Intake {
    pub(super) fn new(
        base: &Base,
        outbox: Arc<Outbox>,
        journals: Arc<Journals>,
        scheduler: Arc<Scheduler>,
        waits: Arc<Waits>,
        webhooks: Vec<Webhook>,
        schedules: Vec<Schedule>,
    ) -> Self {
        Self {
            settings: base.settings.clone(),
            store: base.store.clone(),
            lifecycle: base.lifecycle.clone(),
            plans: base.plans.clone(),
            hides: base.hides.clone(),
            queues: base.queues.clone(),
            outbox,
            journals,
            scheduler,
            waits,
            webhooks,
            schedules: Mutex::new(Schedules { all: schedules, replaced: CancellationToken::new() }),
        }
    }

    pub fn webhooks(&self) -> &[Webhook] {
        &self.webhooks
    }

    pub(super) fn schedules(&self) -> Vec<Schedule> {
        lock(&self.schedules).all.clone()
    }

    /// Starts to read the new queues, and puts these schedules in place of any others.
    pub(super) fn start(self: &Arc<Self>, new_queues: &[String], schedules: Vec<Schedule>) {
        for queue in new_queues {
            self.start_consuming(queue);
        }
        let replaced = self.lifecycle.draining().child_token();
        for schedule in &schedules {
            self.lifecycle.spawn(self.clone().keep_schedule(schedule.clone(), replaced.clone()));
        }
        let earlier =
            std::mem::replace(&mut *lock(&self.schedules), Schedules { all: schedules, replaced });
        earlier.replaced.cancel();
    }
}
