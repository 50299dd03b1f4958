//! A topic exchange that belongs to another system.

use lapin::options::BasicPublishOptions;
use lapin::{Channel, Confirmation, ExchangeKind};

use super::Message;

pub struct Topic {
    pub name: String,
    pub(super) channel: Channel,
}

impl Topic {
    pub async fn declare(&self) {
        let name = self.name.as_str().into();
        let kind = ExchangeKind::Topic;
        let declared =
            self.channel.exchange_declare(name, kind, Default::default(), Default::default());
        declared.await.unwrap();
    }

    pub async fn delete(&self) {
        self.channel.exchange_delete(self.name.as_str().into(), Default::default()).await.unwrap();
    }

    /// Whether any queue took it.
    pub async fn publish(&self, key: &str, message: &Message) -> bool {
        let name = self.name.as_str().into();
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = message.properties.clone();
        let sent = self.channel.basic_publish(name, key.into(), options, &message.body, properties);
        matches!(sent.await.unwrap().await.unwrap(), Confirmation::Ack(None))
    }
}
