//! Other consumers of a queue, which a daemon with a store of its own must not have.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Worker;
use crate::store::Result;
use crate::system::clock;

pub const NOT_SHARED: &str = "another consumer reads this queue, and hides and checkpoints in redb are not shared; give every daemon the same store.url";

const FIRST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long the broker may go on counting a consumer that has paused.
const COUNT_LAG: Duration = Duration::from_secs(5);

impl Worker {
    pub(super) async fn watch_for_rivals(self: Arc<Self>) -> Result<()> {
        let mut pause = FIRST_LOOK;
        while self.draining.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            for queue in &self.plans.queues() {
                self.draining.run_until_cancelled(self.has_rivals(queue)).await;
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Warns the first time. It stays true, since a busy rival pauses its consumer.
    pub(super) async fn has_rivals(&self, queue: &str) -> bool {
        let Some((gate, broker)) =
            self.gates.get(queue).zip(self.broker.get()).filter(|_| !self.is_in_fleet())
        else {
            return false;
        };
        if gate.has_rivals.load(Ordering::Relaxed) {
            return true;
        }
        let lately = clock::now().saturating_sub(clock::millis(COUNT_LAG));
        let consumers = broker.counts(queue).await.unwrap_or_default().consumers;
        // Read after the answer, since the consumer can resume and pause again during the question.
        let may_be_counted = gate.subscribed_until.load(Ordering::Relaxed) >= lately;
        let has_rivals = consumers > u32::from(may_be_counted);
        if has_rivals && !gate.has_rivals.swap(true, Ordering::Relaxed) {
            tracing::warn!(queue, "{NOT_SHARED}");
        }
        has_rivals
    }
}
