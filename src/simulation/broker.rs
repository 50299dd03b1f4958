//! A broker that keeps what it has confirmed, and delivers it at least once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Notify;

use super::world::{Fault, World, delay, world};
use crate::broker::{
    Address, Broker, BrokerError, Browser, Consumer, Counts, Inbound, Label, Publication,
    PublishError,
};
use crate::config::Binding;
use crate::system::clock::Millis;

pub const INPUTS: [&str; 3] = ["orders", "chats", "notes"];

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub queue: String,
    pub id: String,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Queues {
    /// Each with whether it was delivered before.
    ready: BTreeMap<String, VecDeque<(Message, bool)>>,
    unacknowledged: BTreeMap<String, Vec<Message>>,
    arrival: Arc<Notify>,
    down_until: Millis,
    /// By producers.
    pub sent: Vec<Message>,
    /// By the daemon.
    pub published: Vec<Message>,
}

impl Queues {
    pub fn push(&mut self, message: Message) {
        self.ready.entry(message.queue.clone()).or_default().push_back((message, false));
        self.arrival.notify_waiters();
    }

    /// How many of a queue's messages wait to be delivered.
    pub fn depth(&self, queue: &str) -> usize {
        self.ready.get(queue).map_or(0, VecDeque::len)
    }

    pub fn have_no_input(&self) -> bool {
        INPUTS.iter().all(|queue| self.depth(queue) == 0)
            && self.unacknowledged.values().all(Vec::is_empty)
    }

    fn give_back(&mut self, queue: &str) {
        for message in self.unacknowledged.remove(queue).into_iter().flatten().rev() {
            self.ready.entry(queue.to_owned()).or_default().push_front((message, true));
        }
    }
}

impl World {
    fn is_broker_down(&mut self) -> bool {
        if self.strikes(Fault::BrokerOutage, 25) {
            self.queues.down_until = self.now() + self.rng.u64(..2000);
        }
        self.now() < self.queues.down_until
    }

    fn deliver(&mut self, queue: &str, most: usize) -> Vec<Inbound> {
        let ready = self.queues.ready.entry(queue.to_owned()).or_default();
        let taken: Vec<_> = ready.drain(..most.min(ready.len())).collect();
        let deliver = |(message, redelivered): (Message, bool)| {
            if self.strikes(Fault::DuplicateDelivery, 3) {
                self.queues.push(message.clone());
            }
            self.queues.unacknowledged.entry(queue.to_owned()).or_default().push(message.clone());
            let delivery = Inbound::stored(message.body, Vec::new());
            Inbound { message_id: Some(message.id), redelivered, ..delivery }
        };
        taken.into_iter().map(deliver).collect()
    }

    fn publish(&mut self, queue: &str, publication: &Publication) -> Result<(), PublishError> {
        if self.is_broker_down() || self.platter.is_cut_off {
            return Err(PublishError::Unavailable("the broker is down".into()));
        }
        if self.strikes(Fault::LostPublication, 4) {
            return Err(PublishError::Rejected("the broker refused the message".into()));
        }
        let id = match &publication.label {
            Label::Item { id, .. } | Label::Output { id, .. } => id.to_string(),
            Label::DeadLetter { mark, joined, .. } => {
                format!("{} {} {}", mark.run, mark.death, joined.unwrap_or_default())
            }
        };
        let message = Message { queue: queue.to_owned(), id, body: publication.body.to_vec() };
        self.queues.published.push(message.clone());
        self.queues.push(message);
        if self.strikes(Fault::LostConfirm, 3) {
            Err(PublishError::Unavailable("the connection closed".into()))
        } else {
            Ok(())
        }
    }
}

pub struct SimulatedBroker;

#[async_trait]
impl Broker for SimulatedBroker {
    async fn set_queues(self: Arc<Self>, _: BTreeSet<String>) {}

    async fn set_bindings(&self, _: BTreeSet<Binding>) {}

    fn missing_binding(&self) -> Option<String> {
        None
    }

    async fn consumer(&self, queue: &str) -> Result<Box<dyn Consumer>, BrokerError> {
        self.until_publishable().await;
        let queue = queue.to_owned();
        Ok(Box::new(SimulatedConsumer { queue, prefetch: 0, is_pausing: false, on_the_way: 0 }))
    }

    async fn publish(
        &self,
        address: &Address,
        batch: &[Publication<'_>],
    ) -> Vec<Result<(), PublishError>> {
        let Address::Queue(queue) = address else { panic!("no route leads to {address:?}") };
        delay(0..10).await;
        let outcomes = batch.iter().map(|one| world(|world| world.publish(queue, one))).collect();
        delay(0..10).await;
        outcomes
    }

    async fn until_publishable(&self) {
        let millis = world(|world| world.queues.down_until.saturating_sub(world.now()));
        tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
    }

    async fn browse(&self, _: &str) -> Result<Browser, BrokerError> {
        Err(BrokerError::Other("purging is not simulated".into()))
    }

    async fn counts(&self, _: &str) -> Option<Counts> {
        None
    }

    fn is_connected(&self) -> bool {
        world(|world| world.now() >= world.queues.down_until)
    }

    fn is_blocked(&self) -> bool {
        false
    }

    fn trouble(&self) -> Option<&'static str> {
        (!self.is_connected()).then_some("the broker is down")
    }

    async fn close(&self) {}
}

struct SimulatedConsumer {
    queue: String,
    prefetch: usize,
    is_pausing: bool,
    /// How many deliveries may still come after a pause.
    on_the_way: usize,
}

fn lost() -> BrokerError {
    BrokerError::Other("the connection closed".into())
}

#[async_trait]
impl Consumer for SimulatedConsumer {
    async fn resume(&mut self, prefetch: u16) -> Result<(), BrokerError> {
        self.prefetch = prefetch.into();
        self.is_pausing = false;
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), BrokerError> {
        if !std::mem::replace(&mut self.is_pausing, true) {
            self.on_the_way = world(|world| world.rng.usize(..=self.prefetch));
        }
        Ok(())
    }

    fn is_pausing(&self) -> bool {
        self.is_pausing
    }

    async fn receive(&mut self) -> Result<Vec<Inbound>, BrokerError> {
        let arrival = world(|world| world.queues.arrival.clone());
        loop {
            delay(0..10).await;
            if world(World::is_broker_down) {
                return Err(lost());
            }
            let most =
                if self.is_pausing { std::mem::take(&mut self.on_the_way) } else { self.prefetch };
            let deliveries = world(|world| world.deliver(&self.queue, most));
            if self.is_pausing || !deliveries.is_empty() {
                return Ok(deliveries);
            }
            arrival.notified().await;
        }
    }

    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        delay(0..5).await;
        if world(|world| world.is_broker_down() || world.strikes(Fault::LostAcknowledgement, 3)) {
            return Err(lost());
        }
        world(|world| world.queues.unacknowledged.remove(&self.queue));
        Ok(())
    }
}

impl Drop for SimulatedConsumer {
    fn drop(&mut self) {
        world(|world| world.queues.give_back(&self.queue));
    }
}
