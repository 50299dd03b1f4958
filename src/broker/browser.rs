//! Going once through a dead-letter queue. What is not removed goes back when the channel closes.

use lapin::options::{BasicAckOptions, BasicGetOptions};
use lapin::types::ShortString;
use lapin::{Acker, Channel};

use super::topology::short;
use super::{BrokerError, DeathMark, call};

pub struct Browser {
    channel: Channel,
    queue: ShortString,
    /// Letters that arrive meanwhile are left alone.
    left: u32,
    last: Option<Acker>,
}

impl Browser {
    pub(super) fn on(channel: Channel, queue: &str, ready: u32) -> Result<Self, BrokerError> {
        Ok(Self { channel, queue: short(queue)?, left: ready, last: None })
    }

    /// The next message's mark, if it has one.
    pub async fn next(&mut self) -> Result<Option<Option<DeathMark>>, BrokerError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let Some(message) =
            call(self.channel.basic_get(self.queue.clone(), BasicGetOptions::default())).await?
        else {
            return Ok(None);
        };
        let mark = DeathMark::of(&message.delivery.properties);
        self.left = left;
        self.last = Some(message.delivery.acker);
        Ok(Some(mark))
    }

    pub async fn remove_last(&mut self) -> Result<(), BrokerError> {
        let Some(last) = self.last.take() else { return Ok(()) };
        call(last.ack(BasicAckOptions::default())).await.map(drop)
    }

    pub async fn close(self) {
        let _ = call(self.channel.close(200, "done".into())).await;
    }
}
