//! The clock that groups time out by. It runs only while a missing leg could be on its way: not
//! while the daemon or the broker is down, or a provider's circuit is open.
//!
//! It is kept in the store, and ticks only while some group has a deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::Worker;
use crate::store::{Counter, CounterSwap, Result, Timer, WriteBatch};
use crate::system::clock::{self, Millis};

const NAME: &str = "working_clock";
const TICK: Duration = Duration::from_secs(1);
const GROUPS_PER_STEP: usize = 64;

impl Worker {
    /// The reading, rounded up, so that no group is given less than its time.
    pub(super) async fn working_time(&self) -> Result<Millis> {
        let reading = self.store.mark(NAME).await?.unwrap_or_default();
        Ok(reading.value + clock::millis(clock::since(reading.at).min(TICK)))
    }

    pub(super) async fn watch_groups(self: Arc<Self>) -> Result<()> {
        while !self.draining.is_cancelled() {
            if self.store.timers(Timer::Group, Millis::MAX, 1).await?.is_empty() {
                self.draining.run_until_cancelled(self.timer_set.groups.notified()).await;
                continue;
            }
            let (was_working, start) = (self.is_working(), Instant::now());
            if self.draining.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some()
                && was_working
                && self.is_working()
            {
                // Much longer than a tick, and the process was frozen.
                self.tick(start.elapsed().min(2 * TICK)).await?;
            }
        }
        Ok(())
    }

    fn is_working(&self) -> bool {
        !self.is_impeded() && !self.is_fleet_impeded.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub(super) fn is_impeded(&self) -> bool {
        let has_paused_runner =
            self.harnesses.all().any(|(_, runner)| runner.paused_until().is_some());
        let has_paused_queue = self.gates.all().iter().any(|(_, gate)| gate.is_paused());
        self.trouble().is_some()
            || self.providers.is_any_barred()
            || has_paused_runner
            || has_paused_queue
    }

    async fn tick(self: &Arc<Self>, watched: Duration) -> Result<()> {
        let from = self.store.mark(NAME).await?;
        let last = from.unwrap_or_default();
        // Time that another daemon has counted already is not counted again.
        let to = Counter {
            value: last.value + clock::millis(watched.min(clock::since(last.at))),
            at: clock::now(),
        };
        if !self
            .store
            .put(WriteBatch {
                mark: Some(CounterSwap { name: NAME.into(), from, to }),
                ..WriteBatch::default()
            })
            .await?
        {
            return Ok(());
        }
        loop {
            let due = self.store.timers(Timer::Group, to.value, GROUPS_PER_STEP).await?;
            try_join_all(due.iter().map(|(_, run)| self.time_out_group(*run, to.value))).await?;
            if due.len() < GROUPS_PER_STEP || self.draining.is_cancelled() {
                return Ok(());
            }
        }
    }
}
