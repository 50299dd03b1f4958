//! Intake: takes deliveries while there is room, admits them, and only then acknowledges.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Worker;
use super::gate::IntakeLimit;
use crate::broker::{Broker, BrokerError, Consumer, Inbound};
use crate::store::{Queued, Result, StoreError};
use crate::system::clock::{self, Millis};
use crate::system::retry;

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Worker {
    /// The embedded queue is read beside the broker's: it holds webhooks, firings, and what was
    /// submitted while no daemon ran.
    pub(super) fn start_intake(self: &Arc<Self>, queue: &str) {
        let Some(gate) = self.gates.get(queue) else { return };
        self.spawn(&self.tasks, self.clone().take_from_store(queue.to_owned(), gate.clone()));
        if let Some(broker) = self.broker.get() {
            self.spawn(
                &self.tasks,
                self.clone().take_from_broker(broker.clone(), queue.to_owned(), gate),
            );
        }
    }

    async fn take_from_broker(
        self: Arc<Self>,
        broker: Arc<dyn Broker>,
        queue: String,
        gate: Arc<IntakeLimit>,
    ) -> Result<()> {
        let mut failures = 0;
        loop {
            let open = async {
                if failures > 0 {
                    tokio::time::sleep(retry::reconnect_delay(failures)).await;
                }
                broker.consumer(&queue, gate.prefetch() as u16).await
            };
            let interruption = match self.draining.run_until_cancelled(open).await {
                None => return Ok(()),
                Some(Err(error)) => error.into(),
                Some(Ok(consumer)) => match self.consume(consumer, &queue, &gate).await {
                    Ok(()) => return Ok(()),
                    Err(interruption) => interruption,
                },
            };
            let error = match interruption {
                Interruption::Broker(error) => error,
                Interruption::Store(error) => return Err(error),
            };
            failures =
                if gate.is_consuming.swap(false, Ordering::Relaxed) { 1 } else { failures + 1 };
            if failures == 1 {
                tracing::warn!(queue, %error, "consumer lost");
            }
        }
    }

    /// Returns `Ok` only to drain.
    async fn consume(
        self: &Arc<Self>,
        mut consumer: Box<dyn Consumer>,
        queue: &str,
        gate: &IntakeLimit,
    ) -> std::result::Result<(), Interruption> {
        // A consumer that must start out paused is doing all that it should.
        gate.is_consuming.store(gate.is_full(), Ordering::Relaxed);
        while self.draining.run_until_cancelled(gate.until_room()).await.is_some() {
            gate.subscribed_until.store(Millis::MAX, Ordering::Relaxed);
            consumer.resume().await?;
            if !gate.is_consuming.swap(true, Ordering::Relaxed) {
                tracing::info!(queue, "consuming");
            }
            loop {
                let deliveries = tokio::select! {
                    biased;
                    () = self.halted.cancelled() => return Ok(()),
                    () = self.draining.cancelled(), if !consumer.is_pausing() => {
                        consumer.pause().await?;
                        continue;
                    }
                    () = gate.until_barred(), if !consumer.is_pausing() => {
                        consumer.pause().await?;
                        continue;
                    }
                    deliveries = consumer.receive() => deliveries?,
                };
                if deliveries.is_empty() {
                    gate.subscribed_until.store(clock::now(), Ordering::Relaxed);
                    break;
                }
                self.admit_all(queue, deliveries).await?;
                // Pausing comes first, since each acknowledgement invites another delivery.
                let paused = if gate.is_full() { consumer.pause().await } else { Ok(()) };
                consumer.acknowledge().await?;
                paused?;
            }
        }
        Ok(())
    }

    async fn take_from_store(self: Arc<Self>, queue: String, gate: Arc<IntakeLimit>) -> Result<()> {
        while self.draining.run_until_cancelled(gate.until_room()).await.is_some() {
            let messages = self.store.peek(&queue, gate.prefetch()).await?;
            let positions: Vec<_> = messages.iter().map(|(position, _)| *position).collect();
            if positions.is_empty() {
                self.draining.run_until_cancelled(gate.enqueued.notified()).await;
                continue;
            }
            let delivery = |(_, Queued { id, body })| Inbound {
                message_id: Some(id),
                ..Inbound::stored(body, Vec::new())
            };
            self.admit_all(&queue, messages.into_iter().map(delivery).collect()).await?;
            self.store.dequeue(&queue, positions).await?;
        }
        Ok(())
    }
}
