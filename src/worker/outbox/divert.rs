//! Handing outputs for queues and exchanges to someone else, for a worker whose own queues are
//! thrown away with its store.

use tokio::sync::{mpsc, oneshot};

use super::Outbox;
use super::send::{SendOutcome, label};
use crate::broker::{Address, Publication};
use crate::store::OutboxEntry;

pub struct Diverted {
    pub address: Address,
    pub entry: OutboxEntry,
    pub body: Vec<u8>,
    /// Takes what came of the try.
    pub outcome: oneshot::Sender<Result<(), String>>,
}

impl Diverted {
    pub fn publication(&self) -> Publication<'_> {
        Publication { body: &self.body, label: label(&self.entry) }
    }
}

impl Outbox {
    pub fn divert(&self) -> mpsc::Receiver<Diverted> {
        let (sender, receiver) = mpsc::channel(1);
        self.diversion.get_or_init(|| sender);
        receiver
    }
}

pub(super) async fn hand_over(
    to: &mpsc::Sender<Diverted>,
    address: &Address,
    batch: &[&(OutboxEntry, Vec<u8>)],
) -> Vec<SendOutcome> {
    let mut outcomes = Vec::new();
    for (entry, body) in batch.iter().copied().cloned() {
        let (outcome, answer) = oneshot::channel();
        to.send(Diverted { address: address.clone(), entry, body, outcome }).await.ok();
        let sent = answer.await.unwrap_or_else(|_| Err("the command has stopped".into()));
        outcomes.push(sent.map_err(Into::into).into());
    }
    outcomes
}
