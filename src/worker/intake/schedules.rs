//! Schedules. A firing's item and the note that it fired share one commit.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Intake;
use crate::config::{Calendar, Schedule};
use crate::data::{json, text};
use crate::store::{Counter, CounterSwap, Queued, Result, WriteBatch};
use crate::system::clock::{self, Millis};

/// A firing this late was missed, as one is while no daemon runs. This also bounds a sleep, since
/// the wall clock can jump.
const LATENESS: Duration = Duration::from_secs(60);

impl Intake {
    pub(super) async fn keep_schedule(
        self: Arc<Self>,
        schedule: Schedule,
        until: CancellationToken,
    ) -> Result<()> {
        let name = format!("schedule:{}:{}", schedule.agent, schedule.identity);
        let mut started = clock::now();
        while !until.is_cancelled() {
            let from = self.store.counter(&name).await?;
            let now = clock::now();
            started = started.min(now);
            let firing = match (&schedule.calendar, from) {
                (None, Some(_)) => return Ok(()),
                (None, None) => Some(now),
                // A new schedule has missed nothing.
                (Some(_), None) => None,
                // The clock was far ahead, and has been corrected. An item's id holds its time, so
                // nothing runs twice.
                (Some(_), Some(last)) if clock::until(last.value) > LATENESS => None,
                (Some(calendar), Some(last)) => {
                    let missed_up_to = started.max(now.saturating_sub(clock::millis(LATENESS)));
                    let Some(next) = next_firing(calendar, last.value, missed_up_to) else {
                        return Ok(());
                    };
                    if next > now {
                        let sleep = tokio::time::sleep(clock::until(next).min(LATENESS));
                        until.run_until_cancelled(sleep).await;
                        continue;
                    }
                    Some(next)
                }
            };
            let to = Counter { value: firing.unwrap_or(now), at: now };
            let counter = Some(CounterSwap { name: name.clone(), from, to });
            let mut batch = WriteBatch { counter, ..WriteBatch::default() };
            if let Some(at) = firing {
                batch.messages.push((schedule.queue.clone(), self.firing(&schedule, at)));
            }
            self.queues.enqueue_embedded(batch).await?;
        }
        Ok(())
    }

    fn firing(&self, schedule: &Schedule, at: Millis) -> Queued {
        let at = format!("{:.0}", clock::timestamp(at));
        let id = format!("{}@{at}", text::head(&schedule.agent, 48));
        let mut item = json!({"id": id, "payload": {"scheduled_at": at}});
        if self
            .plans
            .current(&schedule.queue)
            .is_some_and(|today| today.plan.agent.turns.is_empty())
        {
            item["hide"] = json!({"text": format!("This is your scheduled run for {at}.")});
        }
        Queued { id, body: json::to_bytes(&item) }
    }
}

/// Of the firings that were missed, only the latest is made up.
fn next_firing(calendar: &Calendar, last: Millis, missed_up_to: Millis) -> Option<Millis> {
    let next = calendar.first_after(last)?;
    if next >= missed_up_to {
        return Some(next);
    }
    Some(calendar.last_up_to(missed_up_to).unwrap_or(next).max(next))
}
