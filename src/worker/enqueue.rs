//! Putting items on a queue, for producers that do not speak to the broker.

use std::time::Duration;

use super::gate::Reservation;
use super::{RequestError, Worker};
use crate::broker::{Address, Label, Publication};
use crate::data::item::{self, Fallbacks};
use crate::data::text;
use crate::data::traceparent::TraceParent;
use crate::store::{Queued, WriteBatch};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(20);
const USUAL_MAX_DEPTH: u64 = 100_000;

type Result<T> = std::result::Result<T, RequestError>;

impl Worker {
    /// Puts a QueueItem on its queue, and returns its id.
    pub async fn enqueue(
        &self,
        queue: &str,
        mut body: Vec<u8>,
        header: Option<TraceParent>,
    ) -> Result<String> {
        self.check_queue(queue)?;
        let (id, own) = match item::parse(&body, Fallbacks::default(), &self.settings.limits) {
            Ok(parsed) => (parsed.item.id, parsed.item.traceparent),
            Err(invalid) if invalid.too_large => {
                return Err(RequestError::TooLarge(invalid.detail));
            }
            Err(invalid) => return Err(RequestError::Invalid(invalid.detail)),
        };
        let Some(broker) = self.broker.get() else {
            self.check_disk()?;
            // An embedded queue has no headers.
            if let (None, Some(parent)) = (own, header) {
                body = item::with_traceparent(body, parent, &self.settings.limits);
            }
            let messages = vec![(queue.to_owned(), Queued { id: id.clone(), body })];
            self.enqueue_embedded(WriteBatch { messages, ..WriteBatch::default() }).await?;
            return Ok(id);
        };
        let publication = [Publication {
            body: &body,
            label: Label::Item { id: &id, correlation_id: None, traceparent: own.or(header) },
        }];
        let address = Address::Queue(queue.to_owned());
        let proofs = tokio::time::timeout(PUBLISH_TIMEOUT, broker.publish(&address, &publication));
        match proofs.await.map(|mut proofs| proofs.pop()) {
            Ok(Some(Ok(()))) => Ok(id),
            Ok(Some(Err(error))) => Err(RequestError::Unavailable(error.to_string())),
            _ => Err(RequestError::Unavailable("the broker did not confirm the item in time; sending it again with the same id is safe".into())),
        }
    }

    pub(super) fn check_queue(&self, queue: &str) -> Result<()> {
        let queues = self.plans.queues();
        if queues.iter().any(|read| read == queue) {
            return Ok(());
        }
        let hint = text::suggestion(queue, queues.iter().map(String::as_str));
        Err(RequestError::NotFound(format!(
            "no curing reads the queue {}{hint}",
            text::line(queue, 255)
        )))
    }

    pub(super) async fn enqueue_embedded(&self, batch: WriteBatch) -> crate::store::Result<()> {
        let gates: Vec<_> =
            batch.messages.iter().filter_map(|(queue, _)| self.gates.get(queue)).collect();
        self.store.put(batch).await?;
        gates.into_iter().for_each(|gate| gate.enqueued.notify_one());
        Ok(())
    }

    /// Counts one more item as waiting for the queue, unless that would be one too many.
    pub(super) async fn take_place(&self, queue: &str) -> Result<Option<Reservation>> {
        let Some(gate) = self.gates.get(queue) else { return Ok(None) };
        let (place, limit) = (gate.take_place(), self.settings.max_depth(queue));
        let in_broker = match self.broker.get().filter(|_| limit.is_some()) {
            Some(broker) => broker.counts(queue).await.unwrap_or_default().ready,
            None => 0,
        };
        let limit = limit.unwrap_or(USUAL_MAX_DEPTH);
        if place.ahead + u64::from(in_broker) + self.store.backlog(queue).await? >= limit {
            return Err(RequestError::Unavailable(format!(
                "the queue {queue} is full, with {limit} items waiting (max_depth)"
            )));
        }
        Ok(Some(place))
    }
}
