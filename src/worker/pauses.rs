//! An operator's pause of a queue, which the store remembers for every daemon.

use std::sync::Arc;

use super::{RequestError, SURVEY_INTERVAL, Worker};
use crate::store::{Counter, CounterSwap, Result, Row, WriteBatch};
use crate::system::clock;

/// Counts the pauses and cancels, so that other daemons need watch only this.
const ATTENTION: &str = "attention";

fn pause_mark(queue: &str) -> String {
    format!("paused:{queue}")
}

impl Worker {
    /// A paused queue admits nothing and starts no call. Calls in flight finish.
    pub async fn set_paused(
        &self,
        queue: &str,
        is_paused: bool,
    ) -> std::result::Result<(), RequestError> {
        // A queue whose curing is gone may still have runs.
        if self.gates.get(queue).is_none() && !self.is_paused(queue).await? {
            self.check_queue(queue)?;
        }
        self.call_attention(Some(Row::Counter {
            name: pause_mark(queue),
            mark: Counter { value: is_paused.into(), at: clock::now() },
        }))
        .await?;
        Ok(self.read_pauses().await?)
    }

    pub(super) async fn is_paused(&self, queue: &str) -> Result<bool> {
        Ok(self.store.mark(&pause_mark(queue)).await?.is_some_and(|mark| mark.value == 1))
    }

    pub(super) async fn read_pauses(&self) -> Result<()> {
        for (queue, gate) in self.gates.all() {
            let is_paused = self.is_paused(&queue).await?;
            if gate.set_paused(is_paused) {
                tracing::info!(
                    queue,
                    "{}",
                    if is_paused { "queue paused" } else { "queue resumed" }
                );
            }
        }
        Ok(())
    }

    pub(super) async fn call_attention(&self, with: Option<Row>) -> Result<()> {
        while with.is_some() || self.is_in_fleet() {
            let from = self.store.mark(ATTENTION).await?;
            let to = Counter { value: from.unwrap_or_default().value + 1, at: clock::now() };
            let mark = Some(CounterSwap { name: ATTENTION.into(), from, to });
            if self
                .store
                .put(WriteBatch {
                    mark,
                    rows: with.iter().cloned().collect(),
                    ..WriteBatch::default()
                })
                .await?
            {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn heed_other_daemons(self: Arc<Self>) -> Result<()> {
        let heed = async {
            let mut seen = None;
            loop {
                let mark = self.store.mark(ATTENTION).await?;
                if std::mem::replace(&mut seen, mark) != mark {
                    self.read_pauses().await?;
                    self.interrupt_cancelled().await?;
                }
                tokio::time::sleep(2 * SURVEY_INTERVAL).await;
            }
        };
        self.draining.run_until_cancelled(heed).await.unwrap_or(Ok(()))
    }
}
