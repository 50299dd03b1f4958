//! Consuming one queue, with pauses.

use async_trait::async_trait;
use futures_util::{FutureExt as _, StreamExt as _};
use lapin::options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Acker, Channel};

use super::topology::short;
use super::{BrokerError, Consumer, Inbound, call};
use crate::system::crash_point;

/// Lives as long as its channel.
pub struct ChannelConsumer {
    queue: String,
    channel: Channel,
    prefetch: Option<u16>,
    subscription: Option<lapin::Consumer>,
    is_pausing: bool,
    newest: Option<Acker>,
}

impl ChannelConsumer {
    pub fn on(channel: Channel, queue: &str) -> Self {
        let queue = queue.to_owned();
        Self { queue, channel, prefetch: None, subscription: None, is_pausing: false, newest: None }
    }
}

#[async_trait]
impl Consumer for ChannelConsumer {
    async fn resume(&mut self, prefetch: u16) -> Result<(), BrokerError> {
        if self.prefetch.replace(prefetch) != Some(prefetch) {
            call(self.channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        }
        let subscribe = self.channel.basic_consume(
            short(&self.queue)?,
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        );
        self.subscription = Some(call(subscribe).await?);
        self.is_pausing = false;
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), BrokerError> {
        if let Some(subscription) = &self.subscription
            && !self.is_pausing
        {
            call(self.channel.basic_cancel(subscription.tag(), BasicCancelOptions::default()))
                .await?;
        }
        self.is_pausing = true;
        Ok(())
    }

    fn is_pausing(&self) -> bool {
        self.is_pausing
    }

    async fn receive(&mut self) -> Result<Vec<Inbound>, BrokerError> {
        let mut deliveries = Vec::new();
        while let Some(subscription) = &mut self.subscription {
            let next = if deliveries.is_empty() {
                subscription.next().await
            } else {
                match subscription.next().now_or_never() {
                    Some(next) => next,
                    None => break,
                }
            };
            match next.transpose()? {
                Some(delivery) => {
                    self.newest = Some(delivery.acker.clone());
                    deliveries.push(Inbound::delivered(delivery));
                }
                None => self.subscription = None,
            }
        }
        if deliveries.is_empty() && !self.is_pausing {
            return Err(BrokerError::Other("the broker cancelled the consumer".into()));
        }
        Ok(deliveries)
    }

    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        let Some(newest) = self.newest.take() else { return Ok(()) };
        let ack = call(newest.ack(BasicAckOptions { multiple: true }));
        let was_sent = crash_point::around(|| "ack".into(), ack).await?;
        if was_sent {
            Ok(())
        } else {
            Err(BrokerError::Other("the channel closed before an acknowledgement".into()))
        }
    }
}
