//! Queues that last for one command.

use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection};

use super::link::Link;
use super::topology::short;
use super::{BrokerError, call};
use crate::config::SecretText;

/// If the command is killed, the broker removes each queue once it has been unused for this long.
const EXPIRY_MILLIS: i32 = 3_600_000;

pub struct ScratchQueues {
    pub url: SecretText,
    pub names: Vec<String>,
}

impl ScratchQueues {
    pub async fn declare(&self) -> Result<(), BrokerError> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-expires".into(), AMQPValue::LongInt(EXPIRY_MILLIS));
        let (connection, channel) = self.connect().await?;
        for name in &self.names {
            let options = QueueDeclareOptions::durable();
            call(channel.queue_declare(short(name)?, options, arguments.clone())).await?;
        }
        call(connection.close(200, "done".into())).await
    }

    /// Removes them with whatever they hold.
    pub async fn remove(&self) -> Result<(), BrokerError> {
        let (connection, channel) = self.connect().await?;
        for name in &self.names {
            call(channel.queue_delete(short(name)?, QueueDeleteOptions::default())).await?;
        }
        call(connection.close(200, "done".into())).await
    }

    async fn connect(&self) -> Result<(Connection, Channel), BrokerError> {
        let (connection, _) = Link::new("scratch").connect(&self.url, None).await?;
        let channel = call(connection.create_channel()).await?;
        Ok((connection, channel))
    }
}
