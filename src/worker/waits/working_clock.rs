//! The clock that groups time out by. It runs only while a missing leg could be on its way: not
//! while the daemon or the broker is down, or a provider's circuit is open.
//!
//! The clock is kept in the store, and ticks only while some group has a deadline.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{RUNS_PER_STEP, Waits};
use crate::config::Destination;
use crate::data::tenant::Payer;
use crate::run::{Event, Failure, Group, Reason, RunId, State};
use crate::store::{Counter, CounterSwap, Result, Timer, WriteBatch};
use crate::system::clock::{self, Millis};
use crate::worker::budgets::Holds;

const NAME: &str = "working_clock";
const TICK: Duration = Duration::from_secs(1);

impl Waits {
    /// The clock's reading is rounded up, so that no group is given less than its time.
    pub async fn group_deadline(&self, timeout: Duration) -> Result<Millis> {
        let reading = self.store.counter(NAME).await?.unwrap_or_default();
        let now = reading.value + clock::millis(clock::since(reading.at).min(TICK));
        Ok(now + clock::millis(timeout))
    }

    pub(super) async fn watch_groups(self: Arc<Self>) -> Result<()> {
        let draining = self.lifecycle.draining();
        while !draining.is_cancelled() {
            if self.timers(Timer::Group, Millis::MAX, 1).await?.is_empty() {
                draining.run_until_cancelled(self.journals.until_timer_set(Timer::Group)).await;
                continue;
            }
            let was_impeded = self.health.is_anyone_impeded();
            let start = Instant::now();
            let has_slept = draining.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some();
            if has_slept && !was_impeded && !self.health.is_anyone_impeded() {
                // A sleep much longer than a tick means that the process was frozen.
                self.tick(start.elapsed().min(2 * TICK)).await?;
            }
        }
        Ok(())
    }

    async fn tick(&self, watched: Duration) -> Result<()> {
        let from = self.store.counter(NAME).await?;
        let last = from.unwrap_or_default();
        // Time that another daemon has counted already is not counted again.
        let counted = clock::millis(watched.min(clock::since(last.at)));
        let to = Counter { value: last.value + counted, at: clock::now() };
        let counter = Some(CounterSwap { name: NAME.into(), from, to });
        if !self.store.put(WriteBatch { counter, ..WriteBatch::default() }).await? {
            return Ok(());
        }
        loop {
            let due = self.timers(Timer::Group, to.value, RUNS_PER_STEP).await?;
            let holds = if due.is_empty() { Holds::new() } else { self.budgets.review().await? };
            try_join_all(due.iter().map(|(_, run)| self.time_out_group(*run, to.value, &holds)))
                .await?;
            if due.len() < RUNS_PER_STEP || self.lifecycle.draining().is_cancelled() {
                return Ok(());
            }
        }
    }

    /// Dead-letters a group whose time has run out, unless it has changed meanwhile.
    async fn time_out_group(&self, run: RunId, now: Millis, holds: &Holds) -> Result<()> {
        let Some(state) = self.load(run).await? else { return Ok(()) };
        let Some(detail) = state.overdue_group(now) else { return Ok(()) };
        let plan = self.plans.get(&state.plan).await;
        let Some(plan) = self.journals.unless_bad(run, plan).await? else { return Ok(()) };
        let mut writer = self.journals.writer(state);
        let timeout = plan.collect.and_then(|collect| collect.timeout).unwrap_or_default();
        let was_held = holds.iter().any(|(payer, at)| {
            clock::since(*at) < timeout && self.may_hold_a_leg(payer, &writer.state)
        });
        match writer.state.group.as_deref().filter(|_| was_held) {
            Some(Group { key, size, .. }) => {
                let deadline = Some(now + clock::millis(timeout));
                writer.record(Event::GroupOpened { key: key.clone(), size: *size, deadline });
            }
            None => writer.dead_letter(&plan, Failure::new(Reason::CollectTimeout, detail)).await?,
        }
        self.scheduler.commit(writer).await?;
        Ok(())
    }

    fn may_hold_a_leg(&self, payer: &Payer, group: &State) -> bool {
        match payer {
            Payer::Tenant(tenant) => group.tenant().is_none_or(|own| own == tenant),
            Payer::Queue(queue) => self.may_lead_to(queue, &group.queue),
        }
    }

    /// Errs towards yes where the definitions do not show the whole way.
    fn may_lead_to(&self, from: &str, to: &str) -> bool {
        let mut seen = BTreeSet::new();
        let mut waiting = vec![from.to_owned()];
        while let Some(queue) = waiting.pop() {
            let Some(today) = self.plans.current(&queue) else { continue };
            let goes_outside = today.plan.routes.iter().any(|route| {
                matches!(
                    route.to,
                    Destination::Exchange { .. } | Destination::Http { .. } | Destination::Reply
                )
            });
            if queue == to || goes_outside || today.plan.inlet.is_for_children {
                return true;
            }
            let next = today.plan.output_queues().map(str::to_owned);
            waiting.extend(next.filter(|next| seen.insert(next.clone())));
        }
        false
    }
}
