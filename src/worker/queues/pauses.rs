//! An operator's pause of a queue, which the store remembers for every daemon.

use super::Queues;
use crate::store::{Counter, CounterSwap, Result, Row, WriteBatch};
use crate::system::clock;
use crate::worker::request_error::RequestError;

/// Counts the pauses and cancels, so that other daemons need watch only this.
const ATTENTION: &str = "attention";

fn pause_counter(queue: &str) -> String {
    format!("paused:{queue}")
}

impl Queues {
    /// A paused queue admits nothing and starts no call. Calls in flight finish.
    pub async fn set_paused(
        &self,
        queue: &str,
        is_paused: bool,
    ) -> std::result::Result<(), RequestError> {
        // A queue whose curing is gone may still have runs.
        if self.limit(queue).is_none() && !self.has_stored_pause(queue).await? {
            self.plans.check_queue(queue)?;
        }
        let counter = Counter { value: is_paused.into(), at: clock::now() };
        self.count_order(vec![Row::Counter { name: pause_counter(queue), counter }]).await?;
        Ok(self.read_pauses().await?)
    }

    /// As this daemon last read it.
    pub fn is_paused(&self, queue: &str) -> bool {
        self.limit(queue).is_some_and(|limit| limit.is_paused())
    }

    pub async fn has_stored_pause(&self, queue: &str) -> Result<bool> {
        Ok(self
            .store
            .counter(&pause_counter(queue))
            .await?
            .is_some_and(|counter| counter.value == 1))
    }

    pub async fn read_pauses(&self) -> Result<()> {
        for (queue, limit) in self.all_limits() {
            let is_paused = self.has_stored_pause(&queue).await?;
            if limit.set_paused(is_paused) {
                let change = if is_paused { "queue paused" } else { "queue resumed" };
                tracing::info!(queue, "{change}");
            }
        }
        Ok(())
    }

    /// Has the other daemons look for pauses and cancels.
    pub async fn notify_fleet(&self) -> Result<()> {
        if self.store.fleet().is_some() {
            self.count_order(Vec::new()).await?;
        }
        Ok(())
    }

    /// Changes whenever any daemon has taken a pause or a cancel.
    pub async fn orders_so_far(&self) -> Result<Option<Counter>> {
        self.store.counter(ATTENTION).await
    }

    /// `rows` go into the same commit.
    async fn count_order(&self, rows: Vec<Row>) -> Result<()> {
        loop {
            let from = self.orders_so_far().await?;
            let to = Counter { value: from.unwrap_or_default().value + 1, at: clock::now() };
            let counter = Some(CounterSwap { name: ATTENTION.into(), from, to });
            if self
                .store
                .put(WriteBatch { counter, rows: rows.clone(), ..WriteBatch::default() })
                .await?
            {
                return Ok(());
            }
        }
    }
}
