//! The private RabbitMQ node, and a client for it that shares no code with the daemon.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};

use futures_util::StreamExt as _;
use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use serde_json::Value;

use super::{Topic, eventually, within_deadline};

static NODE: LazyLock<(String, Child)> = LazyLock::new(|| start_lasting_node(&[]));

/// The node's URL, and the script that runs it. The script stops the node when its standard input
/// closes, which happens however this process ends.
pub fn start_lasting_node(options: &[&str]) -> (String, Child) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rabbitmq"))
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
    (url.expect("RabbitMQ did not start").unwrap(), script)
}

#[derive(Clone)]
pub struct Rabbit {
    connection: Arc<Connection>,
    channel: Channel,
}

impl Rabbit {
    /// Starts the node on first use.
    pub fn url() -> &'static str {
        &NODE.0
    }

    pub async fn connect() -> Self {
        Self::connect_to(Self::url()).await
    }

    pub async fn connect_to(url: &str) -> Self {
        let connection = Connection::connect(url, Default::default());
        let connection = Arc::new(connection.await.unwrap());
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { connection, channel }
    }

    pub fn exchange(&self, name: String) -> Topic {
        Topic { name, channel: self.channel.clone() }
    }

    pub fn queue(&self, name: &str) -> Queue {
        Queue { name: name.to_owned(), rabbit: self.clone() }
    }
}

pub struct Queue {
    pub name: String,
    rabbit: Rabbit,
}

impl Queue {
    fn key(&self) -> ShortString {
        self.name.as_str().into()
    }

    /// Declares it as the daemon would. The broker refuses if it exists with other arguments.
    pub async fn declare(&self) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(1_000_000));
        self.declare_with(arguments).await;
    }

    pub async fn declare_with(&self, arguments: FieldTable) {
        let channel = &self.rabbit.channel;
        let options = QueueDeclareOptions::durable();
        let declared = channel.queue_declare(self.key(), options, arguments);
        declared.await.unwrap();
    }

    /// Binds it to a topic exchange, which is declared if it is missing.
    pub async fn bind(&self, exchange: &str, pattern: &str) {
        let channel = &self.rabbit.channel;
        let none = FieldTable::default;
        let topic = lapin::ExchangeKind::Topic;
        channel.exchange_declare(exchange.into(), topic, Default::default(), none()).await.unwrap();
        let bound = channel.queue_bind(
            self.key(),
            exchange.into(),
            pattern.into(),
            Default::default(),
            none(),
        );
        bound.await.unwrap();
    }

    pub async fn delete(&self) {
        let channel = &self.rabbit.channel;
        let deleted = channel.queue_delete(self.key(), Default::default());
        deleted.await.unwrap();
    }

    /// How many messages are ready, or `None` if the queue does not exist.
    pub async fn depth(&self) -> Option<u32> {
        Some(self.inspect().await?.message_count())
    }

    pub async fn consumers(&self) -> Option<u32> {
        Some(self.inspect().await?.consumer_count())
    }

    async fn inspect(&self) -> Option<lapin::Queue> {
        // Asking about a missing queue closes the channel.
        let channel = self.rabbit.connection.create_channel().await.unwrap();
        let options = QueueDeclareOptions::default().passive();
        let found = channel.queue_declare(self.key(), options, FieldTable::default());
        found.await.ok()
    }

    pub async fn send(&self, item: &Value) {
        self.publish(&Message::new(item.to_string())).await;
    }

    pub async fn publish(&self, message: &Message) {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let channel = &self.rabbit.channel;
        let properties = message.properties.clone();
        let sent = channel.basic_publish("".into(), self.key(), options, &message.body, properties);
        let confirmation = sent.await.unwrap().await.unwrap();
        let taken = matches!(confirmation, Confirmation::Ack(None));
        assert!(taken, "{} did not take the message", self.name);
    }

    /// Consumes and acknowledges nothing, until the broker has had enough.
    pub async fn hoard(&self) {
        let channel = self.rabbit.connection.create_channel().await.unwrap();
        let consumer =
            channel.basic_consume(self.key(), "".into(), Default::default(), Default::default());
        let mut consumer = consumer.await.unwrap();
        let thrown_out = async { while let Some(Ok(_)) = consumer.next().await {} };
        within_deadline("the broker to end a consumer", thrown_out).await;
    }

    pub async fn try_take(&self) -> Option<Message> {
        let options = BasicGetOptions { no_ack: true };
        let got = self.rabbit.channel.basic_get(self.key(), options).await;
        got.unwrap().map(|message| Message {
            body: message.delivery.data,
            properties: message.delivery.properties,
        })
    }

    /// Waits for the next message.
    pub async fn take(&self) -> Message {
        let what = format!("a message on {}", self.name);
        eventually(&what, async || self.try_take().await).await
    }

    /// Takes whatever is there now.
    pub async fn drain(&self) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(message) = self.try_take().await {
            messages.push(message);
        }
        messages
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Message {
    /// A persistent message with no other properties.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), properties: BasicProperties::default().with_delivery_mode(2) }
    }

    pub fn with(mut self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        self.properties = change(self.properties);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The answer that an output carries.
    pub fn answer(&self) -> String {
        super::text(&self.json()["hide"]["text"]).to_owned()
    }

    /// A text or integer header, as text.
    pub fn header(&self, name: &str) -> Option<String> {
        let headers = self.properties.headers().as_ref()?;
        Some(match headers.inner().get(name)? {
            AMQPValue::LongString(text) => text.to_string(),
            AMQPValue::LongInt(number) => number.to_string(),
            AMQPValue::LongUInt(number) => number.to_string(),
            AMQPValue::LongLongInt(number) => number.to_string(),
            other => panic!("header {name} is {other:?}"),
        })
    }

    /// Why a dead letter died.
    pub fn reason(&self) -> String {
        self.header("x-currier-reason").expect("not a dead letter")
    }

    pub fn detail(&self) -> String {
        self.header("x-currier-detail").expect("not a dead letter")
    }
}
