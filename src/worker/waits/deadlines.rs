//! Ends each wait whose deadline passes on the wall clock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::joining::Joining;
use super::{RUNS_PER_STEP, Waits};
use crate::run::{Event, RunId, State, Subject};
use crate::store::{Result, Timer};
use crate::system::clock::{self, Millis};

/// The wall clock can jump, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Waits {
    pub(super) async fn watch_deadlines(self: Arc<Self>) -> Result<()> {
        let draining = self.lifecycle.draining();
        while !draining.is_cancelled() {
            let due = self.timers(Timer::Deadline, clock::now(), RUNS_PER_STEP).await?;
            try_join_all(due.iter().map(|(_, run)| self.end_if_overdue(*run))).await?;
            let next = self.timers(Timer::Deadline, Millis::MAX, 1).await?.pop();
            let latest = clock::now() + clock::millis(LONGEST_SLEEP);
            tokio::select! {
                biased;
                () = clock::sleep_until(next.map(|(at, _)| at.min(latest))) => {}
                () = self.journals.until_timer_set(Timer::Deadline) => {}
                () = draining.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Whoever else ends the same wait first, such as an answer or another daemon, has the store
    /// refuse this.
    async fn end_if_overdue(&self, run: RunId) -> Result<()> {
        let Some(state) = self.load(run).await? else { return Ok(()) };
        let now = clock::now();
        if state.deadline().is_some_and(|deadline| deadline <= now) {
            self.journals.unless_unworkable(run, self.end_waits(state, now).await).await?;
        }
        Ok(())
    }

    async fn end_waits(&self, state: State, now: Millis) -> Result<()> {
        let mut writer = self.journals.writer(state);
        let mut deliveries = Vec::new();
        while let Some(ending) = writer.state.due_wait(now) {
            match &ending {
                Event::WaitEnded { subject: Subject::Item, .. } => {
                    let latest = self.journals.latest_beside(&writer.state).await?;
                    match self.join(&writer.state, latest.as_ref()).await? {
                        Joining::Alone => writer.continue_conversation(latest.as_ref()),
                        Joining::Joined => {
                            writer.record(Event::Cancelled { was_dead: false });
                            break;
                        }
                        // It is still due, so it is looked at again.
                        Joining::Refused => return Ok(()),
                    }
                }
                Event::WaitEnded { subject: Subject::Delivery(id), .. } => {
                    deliveries.push(id.clone())
                }
                _ => {}
            }
            writer.record(ending);
        }
        if !deliveries.is_empty() {
            let plan = self.plans.get(&writer.state.plan).await?;
            let patch =
                if plan.sends_patch() { self.hides.patch_of(&writer.state).await? } else { None };
            writer.release(&plan, patch.as_deref(), &deliveries);
        }
        self.scheduler.commit(writer).await.map(drop)
    }
}
