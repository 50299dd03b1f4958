//! RabbitMQ, on two connections, because a broker alarm blocks one that publishes, acks included.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::bindings::Bindings;
use super::channel_pool::ChannelPool;
use super::consumer::ChannelConsumer;
use super::link::Link;
use super::publisher::CHANNELS;
use super::topology::Topology;
use super::{
    Address, Broker, BrokerError, Browser, Consumer, Counts, Publication, PublishError, call,
};
use crate::config::{Binding, BrokerSettings};

/// For a scrape or a shutdown, which must not wait on a broker that hangs.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RabbitMq {
    pub(super) settings: BrokerSettings,
    pub(super) topology: Topology,
    pub(super) bindings: Bindings,
    pub(super) consuming: Link,
    pub(super) publishing: Link,
    pub(super) channels: ChannelPool,
    closed: CancellationToken,
}

impl RabbitMq {
    /// Returns at once. The connections are made, and made again, in the background.
    pub fn start(settings: BrokerSettings, queues: BTreeSet<String>) -> Arc<Self> {
        let broker = Arc::new(Self {
            settings,
            topology: Topology::new(queues),
            bindings: Bindings::default(),
            consuming: Link::new("consume"),
            publishing: Link::new("publish"),
            channels: ChannelPool::new(CHANNELS),
            closed: CancellationToken::new(),
        });
        let this = broker.clone();
        tokio::spawn(broker.closed.clone().run_until_cancelled_owned(async move {
            tokio::join!(
                this.consuming.maintain(&this.settings, || this.set_up()),
                this.publishing.maintain(&this.settings, || async {}),
            )
        }));
        broker
    }

    /// Doubts all at once, so that a new connection is not ready before it has seen for itself.
    fn set_up(&self) -> impl Future<Output = ()> {
        let queues = self.topology.doubt_all();
        self.bindings.doubt(|_| true);
        async {
            tokio::join!(self.declare_until_done(queues), self.keep_bound());
        }
    }

    /// Like `set_bindings`, without the wait.
    pub fn with_bindings(self: Arc<Self>, bindings: BTreeSet<Binding>) -> Arc<Self> {
        self.bindings.replace(bindings);
        self
    }

    /// Connects once to one of the URLs, for `doctor`.
    pub async fn reach(settings: &BrokerSettings, number: usize) -> Result<String, String> {
        let (connection, host) = Link::new("doctor")
            .connect(&settings.urls[number], settings.ca_file.as_deref())
            .await
            .map_err(|error| error.to_string())?;
        let _ = call(connection.close(200, "done".into())).await;
        Ok(format!("{host} lets us in"))
    }
}

#[async_trait]
impl Broker for RabbitMq {
    async fn set_queues(self: Arc<Self>, queues: BTreeSet<String>) {
        let new = self.topology.replace(queues);
        let this = self.clone();
        let declared = new.clone();
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(async move {
            this.declare_until_done(declared).await;
        }));
        // The broker drops what a producer sends to a queue that is not there yet.
        self.topology.until_declared(&new).await;
    }

    async fn set_bindings(&self, bindings: BTreeSet<Binding>) {
        self.bindings.replace(bindings);
        if self.is_connected() {
            self.bindings.until_tried().await;
        }
    }

    fn missing_binding(&self) -> Option<String> {
        self.bindings.trouble()
    }

    async fn consumer(&self, queue: &str) -> Result<Box<dyn Consumer>, BrokerError> {
        self.consuming.until_connected().await;
        self.declare(queue).await?;
        Ok(Box::new(ChannelConsumer::on(self.consuming.channel().await?, queue)))
    }

    async fn publish(
        &self,
        address: &Address,
        batch: &[Publication<'_>],
    ) -> Vec<Result<(), PublishError>> {
        self.publish_batch(address, batch).await
    }

    async fn until_publishable(&self) {
        self.publishing.until_connected().await;
    }

    async fn browse(&self, queue: &str) -> Result<Browser, BrokerError> {
        let ready = self.look_at(queue).await?.map_or(0, |queue| queue.message_count());
        Browser::on(self.consuming.channel().await?, queue, ready)
    }

    async fn counts(&self, queue: &str) -> Option<Counts> {
        let queue = tokio::time::timeout(BRIEF_TIMEOUT, self.look_at(queue)).await.ok()?.ok()??;
        Some(Counts { ready: queue.message_count(), consumers: queue.consumer_count() })
    }

    fn is_connected(&self) -> bool {
        self.consuming.current().is_some() && self.publishing.current().is_some()
    }

    fn is_blocked(&self) -> bool {
        self.publishing.current().is_some_and(|connection| connection.status().blocked())
    }

    fn trouble(&self) -> Option<&'static str> {
        if !self.is_connected() {
            Some("the broker is not connected")
        } else if self.is_blocked() {
            Some("a broker alarm blocks publishing")
        } else if !self.topology.is_whole() {
            Some("the queues are not declared yet")
        } else {
            None
        }
    }

    async fn close(&self) {
        self.closed.cancel();
        let _ = tokio::time::timeout(BRIEF_TIMEOUT, async {
            tokio::join!(self.consuming.close(), self.publishing.close())
        })
        .await;
    }
}
