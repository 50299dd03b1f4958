//! Other consumers of a queue, which a daemon with a store of its own must not have.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Queues;
use crate::store::Result;
use crate::system::clock;

pub const NOT_SHARED: &str = "another consumer reads this queue, and hides and checkpoints in redb are not shared; give every daemon the same store.url";

const FIRST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long the broker may go on counting a consumer that has paused.
const COUNT_LAG: Duration = Duration::from_secs(5);

impl Queues {
    pub async fn watch_for_other_consumers(self: Arc<Self>) -> Result<()> {
        let draining = self.lifecycle.draining();
        let mut pause = FIRST_LOOK;
        while draining.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            for queue in &self.plans.inputs() {
                draining.run_until_cancelled(self.has_other_consumers(queue)).await;
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Warns the first time. The answer then stays true, since a busy daemon pauses its consumer.
    pub async fn has_other_consumers(&self, queue: &str) -> bool {
        if self.store.fleet().is_some() {
            return false;
        }
        let Some(limit) = self.limit(queue) else { return false };
        let Some(broker) = self.broker() else { return false };
        if limit.has_other_consumers.load(Ordering::Relaxed) {
            return true;
        }
        let lately = clock::now().saturating_sub(clock::millis(COUNT_LAG));
        let consumers = broker.counts(queue).await.unwrap_or_default().consumers;
        // Read after the answer, since our consumer can resume and pause again during the question.
        let may_be_counted = limit.subscribed_until.load(Ordering::Relaxed) >= lately;
        let has_others = consumers > u32::from(may_be_counted);
        if has_others && !limit.has_other_consumers.swap(true, Ordering::Relaxed) {
            tracing::warn!(queue, "{NOT_SHARED}");
        }
        has_others
    }
}
