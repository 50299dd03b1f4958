//! Acts on the deadlines of runs that wait in the store alone.

mod approvals;
mod working_clock;

use std::sync::Arc;

use super::base::Base;
use super::health::Health;
use super::journal::Journals;
use super::lifecycle::Lifecycle;
use super::plans::Plans;
use super::scheduler::Scheduler;
use crate::store::Store;

/// How many overdue runs share a commit.
const RUNS_PER_STEP: usize = 64;

pub struct Waits {
    store: Arc<dyn Store>,
    lifecycle: Arc<Lifecycle>,
    plans: Arc<Plans>,
    journals: Arc<Journals>,
    scheduler: Arc<Scheduler>,
    health: Arc<Health>,
}

impl Waits {
    pub fn new(
        base: &Base,
        journals: Arc<Journals>,
        scheduler: Arc<Scheduler>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            lifecycle: base.lifecycle.clone(),
            plans: base.plans.clone(),
            journals,
            scheduler,
            health,
        }
    }

    pub fn start(self: &Arc<Self>) {
        self.lifecycle.spawn(self.clone().watch_groups());
        self.lifecycle.spawn(self.clone().watch_approvals());
    }
}
