//! A runner's quota of runs.

use super::Executor;
use crate::config::Runner;
use crate::harness::Enabled;
use crate::store::{self, Counter, CounterSwap, WriteBatch};
use crate::system::clock::{self, Millis};
use crate::worker::observe::Quota;

impl Executor {
    /// Counts one run against the quota, or says when its next window opens.
    pub(super) async fn spend_quota(
        &self,
        runner: Runner,
        harness: &Enabled,
    ) -> store::Result<Option<Millis>> {
        if harness.settings.quota.is_none() {
            return Ok(None);
        }
        let name = Quota::counter(runner);
        loop {
            let from = self.store.counter(&name).await?;
            let Some(quota) = Quota::of(runner, &harness.settings, from) else { return Ok(None) };
            if quota.remaining == 0 {
                self.observer.note_quota(quota);
                return Ok(quota.renews_at);
            }
            let to = match from.filter(|_| quota.renews_at.is_some()) {
                Some(used) => Counter { value: used.value + 1, ..used },
                None => Counter { value: 1, at: clock::now() },
            };
            let counter = Some(CounterSwap { name: name.clone(), from, to });
            if self.store.put(WriteBatch { counter, ..WriteBatch::default() }).await? {
                if let Some(left) = Quota::of(runner, &harness.settings, Some(to)) {
                    self.observer.note_quota(left);
                }
                return Ok(None);
            }
        }
    }
}
