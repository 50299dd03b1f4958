//! Schedules. A firing's item and the note that it fired share one commit.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::config::{Calendar, Schedule};
use crate::data::{json, text};
use crate::store::{Counter, CounterSwap, Queued, Result, WriteBatch};
use crate::system::clock::{self, Millis};

/// A firing this late was missed, as one is while no daemon runs. It also bounds a sleep, since the
/// wall clock can jump.
const LATENESS: Duration = Duration::from_secs(60);

impl Worker {
    pub(super) async fn keep_schedule(
        self: Arc<Self>,
        schedule: Schedule,
        until: CancellationToken,
    ) -> Result<()> {
        let (name, started) =
            (format!("schedule:{}:{}", schedule.agent, schedule.identity), clock::now());
        while !until.is_cancelled() {
            let (from, now) = (self.store.mark(&name).await?, clock::now());
            let firing = match (&schedule.calendar, from) {
                (None, Some(_)) => return Ok(()),
                (None, None) => Some(now),
                // A new schedule has missed nothing.
                (Some(_), None) => None,
                (Some(calendar), Some(last)) => {
                    let missed_up_to = started.max(now.saturating_sub(clock::millis(LATENESS)));
                    let Some(next) = next_firing(calendar, last.value, missed_up_to) else {
                        return Ok(());
                    };
                    if next > now {
                        until
                            .run_until_cancelled(tokio::time::sleep(
                                clock::until(next).min(LATENESS),
                            ))
                            .await;
                        continue;
                    }
                    Some(next)
                }
            };
            let mark = Some(CounterSwap {
                name: name.clone(),
                from,
                to: Counter { value: firing.unwrap_or(now), at: now },
            });
            let messages = firing
                .map(|at| (schedule.queue.clone(), self.firing(&schedule, at)))
                .into_iter()
                .collect();
            self.enqueue_embedded(WriteBatch { messages, mark, ..WriteBatch::default() }).await?;
        }
        Ok(())
    }

    fn firing(&self, schedule: &Schedule, at: Millis) -> Queued {
        let at = format!("{:.0}", clock::timestamp(at));
        let id = format!("{}@{at}", text::head(&schedule.agent, 48));
        let mut item = json!({"id": id, "payload": {"scheduled_at": at}});
        if self.plans.current(&schedule.queue).is_some_and(|(_, plan)| plan.agent.turns.is_empty())
        {
            item["hide"] = json!({"text": format!("This is your scheduled run for {at}.")});
        }
        Queued { id, body: json::to_bytes(&item) }
    }
}

/// Of the firings that were missed, only the latest is made up.
fn next_firing(calendar: &Calendar, last: Millis, missed_up_to: Millis) -> Option<Millis> {
    let next = calendar.first_after(last)?;
    Some(if next < missed_up_to {
        calendar.last_up_to(missed_up_to).unwrap_or(next).max(next)
    } else {
        next
    })
}
