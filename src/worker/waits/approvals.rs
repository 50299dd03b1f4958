//! Denies each call whose deadline for approval passes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{RUNS_PER_STEP, Waits};
use crate::run::{Event, RunId, Wait};
use crate::store::{Result, Timer};
use crate::system::clock::{self, Millis};

/// The wall clock can jump, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Waits {
    pub(super) async fn watch_approvals(self: Arc<Self>) -> Result<()> {
        let draining = self.lifecycle.draining();
        while !draining.is_cancelled() {
            let due = self.timers(Timer::Approval, clock::now(), RUNS_PER_STEP).await?;
            try_join_all(due.iter().map(|(_, run)| self.deny_if_overdue(*run))).await?;
            let next = self.timers(Timer::Approval, Millis::MAX, 1).await?.pop();
            let latest = clock::now() + clock::millis(LONGEST_SLEEP);
            tokio::select! {
                biased;
                () = clock::sleep_until(next.map(|(at, _)| at.min(latest))) => {}
                () = self.journals.until_timer_set(Timer::Approval) => {}
                () = draining.cancelled() => {}
            }
        }
        Ok(())
    }

    async fn deny_if_overdue(&self, run: RunId) -> Result<()> {
        let Some(state) = self.load(run).await? else { return Ok(()) };
        if let Some(Wait::Approval { index, deadline: Some(deadline) }) = state.wait()
            && deadline <= clock::now()
        {
            let mut writer = self.journals.writer(state);
            writer.record(Event::ApprovalDenied { index, reason: None, timed_out: true });
            self.scheduler.commit(writer).await?;
        }
        Ok(())
    }
}
