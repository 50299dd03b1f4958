//! Declaring queues. One that exists is used as it is.

use std::sync::atomic::Ordering;

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::{BrokerError, RabbitMq, call};
use crate::config::QueueType;
use crate::system::retry;

const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;

/// RabbitMQ 4 would otherwise delete a message after 20 returns.
const DELIVERY_LIMIT: i32 = 1_000_000;

pub(super) fn short(text: &str) -> Result<ShortString, BrokerError> {
    ShortString::try_new(text).map_err(|error| BrokerError::Other(error.to_string()))
}

impl BrokerError {
    fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Amqp(error) if matches!(error.kind(), lapin::ErrorKind::ProtocolError(error) if error.get_id() == code))
    }
}

impl RabbitMq {
    /// Marks the queues as missing at once, and returns the work of declaring them.
    pub(super) fn declare_all(&self) -> impl Future<Output = ()> {
        self.queues_exist.store(false, Ordering::Relaxed);
        async {
            let queues = crate::system::lock::lock(&self.queues).clone();
            for queue in &queues {
                for failures in 1.. {
                    let Err(error) = self.declare(queue).await else { break };
                    if failures == 1 {
                        tracing::warn!(queue, %error, "cannot declare the queue");
                    }
                    tokio::time::sleep(retry::reconnect_delay(failures)).await;
                }
            }
            self.queues_exist.store(true, Ordering::Relaxed);
        }
    }

    pub(super) async fn declare(&self, queue: &str) -> Result<(), BrokerError> {
        let _one_at_a_time = self.declaring.lock().await;
        if self.look_at(queue).await?.is_some() {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        if let QueueType::Quorum = self.settings.queue_type {
            arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(DELIVERY_LIMIT));
        }
        match self
            .declare_with(
                queue,
                QueueDeclareOptions { durable: true, ..Default::default() },
                arguments,
            )
            .await
        {
            // Someone else has just declared it differently.
            Err(error)
                if error.has_code(PRECONDITION_FAILED) && self.look_at(queue).await?.is_some() =>
            {
                Ok(())
            }
            declared => declared.map(|_| tracing::info!(queue, "queue declared")),
        }
    }

    /// `None` when there is no such queue.
    pub(super) async fn look_at(&self, queue: &str) -> Result<Option<lapin::Queue>, BrokerError> {
        match self
            .declare_with(
                queue,
                QueueDeclareOptions { passive: true, ..Default::default() },
                FieldTable::default(),
            )
            .await
        {
            Err(error) if error.has_code(NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Uses a channel of its own, which a refusal closes.
    async fn declare_with(
        &self,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<lapin::Queue, BrokerError> {
        let channel = self.consuming.channel().await?;
        call(channel.queue_declare(short(queue)?, options, arguments)).await
    }
}
