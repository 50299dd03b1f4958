//! A runner's quota of runs.

use super::Executor;
use crate::config::Runner;
use crate::harness::Enabled;
use crate::store::{self, Counter, CounterSwap, WriteBatch};
use crate::system::clock::{self, Millis};

impl Executor {
    /// Counts one run against the quota, or says when its next window opens.
    pub(super) async fn spend_quota(
        &self,
        runner: Runner,
        harness: &Enabled,
    ) -> store::Result<Option<Millis>> {
        let Some(quota) = harness.settings.quota else { return Ok(None) };
        let name = format!("quota:{}", runner.as_str());
        let window = clock::millis(quota.window.0);
        loop {
            let from = self.store.counter(&name).await?;
            let now = clock::now();
            // A window that lies wholly ahead was opened by a clock that has since been corrected.
            let to = match from.filter(|used| now.abs_diff(used.at) < window) {
                Some(used) if used.value >= quota.runs.0.into() => {
                    return Ok(Some(used.at + window));
                }
                Some(used) => Counter { value: used.value + 1, ..used },
                None => Counter { value: 1, at: now },
            };
            let counter = Some(CounterSwap { name: name.clone(), from, to });
            if self.store.put(WriteBatch { counter, ..WriteBatch::default() }).await? {
                return Ok(None);
            }
        }
    }
}
