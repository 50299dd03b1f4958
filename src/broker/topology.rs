//! Declaring queues. One that exists is used as it is.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::sync::watch;

use super::channel_pool::ChannelPool;
use super::{BrokerError, RabbitMq, call};
use crate::config::QueueType;
use crate::system::lock::lock;
use crate::system::retry;

const CALLS_AT_ONCE: usize = 16;
/// With no queue declared for this long, a reload stops waiting for the rest.
pub(super) const DECLARING_PATIENCE: Duration = Duration::from_secs(10);

pub(super) const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;

/// RabbitMQ 4 would otherwise delete a message after 20 returns.
const DELIVERY_LIMIT: i32 = 1_000_000;

pub(super) fn short(text: &str) -> Result<ShortString, BrokerError> {
    if text.contains('\0') {
        return Err(BrokerError::Other(format!("the name {text:?} holds a NUL")));
    }
    ShortString::try_new(text).map_err(|error| BrokerError::Other(error.to_string()))
}

impl BrokerError {
    pub(super) fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Amqp(error) if matches!(error.kind(), lapin::ErrorKind::ProtocolError(error) if error.get_id() == code))
    }
}

/// The queues that should exist: inputs, outputs and dead-letter queues.
pub(super) struct Topology {
    wanted: Mutex<BTreeSet<String>>,
    /// Those that have not been seen to exist on this connection.
    missing: watch::Sender<BTreeSet<String>>,
    /// The broker handles two declarations of one queue at once badly.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    channels: ChannelPool,
}

impl Topology {
    pub fn new(wanted: BTreeSet<String>) -> Self {
        Self {
            missing: watch::Sender::new(wanted.clone()),
            wanted: Mutex::new(wanted),
            turns: Mutex::default(),
            channels: ChannelPool::new(CALLS_AT_ONCE),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.missing.borrow().is_empty()
    }

    /// Counts every queue as missing, and returns them.
    pub fn doubt_all(&self) -> BTreeSet<String> {
        let wanted = lock(&self.wanted);
        self.missing.send_replace(wanted.clone());
        wanted.clone()
    }

    /// Returns those that are new.
    pub fn replace(&self, queues: BTreeSet<String>) -> BTreeSet<String> {
        let mut wanted = lock(&self.wanted);
        let new = &queues - &wanted;
        self.missing.send_modify(|missing| *missing = &(&*missing & &queues) | &new);
        *wanted = queues;
        new
    }

    pub async fn until_declared(&self, queues: &BTreeSet<String>) {
        let mut missing = self.missing.subscribe();
        while !missing.borrow_and_update().is_disjoint(queues) {
            if tokio::time::timeout(DECLARING_PATIENCE, missing.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl RabbitMq {
    /// A queue that cannot be declared holds up no other.
    pub(super) async fn declare_until_done(&self, queues: BTreeSet<String>) {
        let declare = async |queue: &String| {
            let mut failures = 0;
            while self.topology.missing.borrow().contains(queue) {
                self.consuming.until_connected().await;
                let Err(error) = self.declare(queue).await else { break };
                failures += 1;
                if failures == 1 {
                    tracing::warn!(queue, %error, "cannot declare the queue");
                }
                tokio::time::sleep(retry::reconnect_delay(failures)).await;
            }
        };
        join_all(queues.iter().map(declare)).await;
    }

    pub(super) async fn declare(&self, queue: &str) -> Result<(), BrokerError> {
        let turn = lock(&self.topology.turns).entry(queue.to_owned()).or_default().clone();
        let _turn = turn.lock().await;
        self.declare_if_absent(queue).await?;
        self.topology.missing.send_if_modified(|missing| missing.remove(queue));
        Ok(())
    }

    async fn declare_if_absent(&self, queue: &str) -> Result<(), BrokerError> {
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
            declared => {
                declared?;
                tracing::info!(queue, "queue declared");
                // A queue that was deleted has lost its bindings.
                self.bindings.doubt(|binding| binding.queue == queue);
                Ok(())
            }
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

    async fn declare_with(
        &self,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<lapin::Queue, BrokerError> {
        let queue = short(queue)?;
        let declare =
            async |channel: Channel| call(channel.queue_declare(queue, options, arguments)).await;
        self.on_own_channel(declare).await
    }

    /// The work has a channel to itself meanwhile, which a refusal closes.
    pub(super) async fn on_own_channel<T, F: Future<Output = Result<T, BrokerError>>>(
        &self,
        work: impl FnOnce(Channel) -> F,
    ) -> Result<T, BrokerError> {
        let _permit = self.topology.channels.in_use.acquire().await;
        let channel = match self.topology.channels.take_idle() {
            Some(channel) => channel,
            None => self.consuming.channel().await?,
        };
        let outcome = work(channel.clone()).await?;
        self.topology.channels.give_back(channel);
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_lapin_would_not_write_is_refused() {
        assert_eq!(short("tickets").unwrap().as_str(), "tickets");
        assert!(short("tick\0ets").unwrap_err().to_string().contains("holds a NUL"));
        assert!(short(&"q".repeat(256)).is_err());
    }
}
