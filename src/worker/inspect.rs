//! Questions about runs and about the worker. Nothing here writes.

use std::sync::atomic::Ordering;

use serde_json::Value;

use super::control::no_run;
use super::{RequestError, Worker};
use crate::provider;
use crate::run::{self, DeliveryState, Event, Record, RunId, Stamped, State};
use crate::store::{self, ItemKey, RunHead, RunQuery};

type Result<T> = std::result::Result<T, RequestError>;

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct FailingDelivery {
    id: String,
    run_id: RunId,
    queue: String,
    item_id: String,
    name: String,
    state: DeliveryState,
    tries: u32,
    error: Option<String>,
}

impl Worker {
    /// The run that owns an item's id, and whether that run has expired.
    pub async fn owner_of(
        &self,
        queue: String,
        id: String,
    ) -> store::Result<Option<(RunId, bool)>> {
        let key = ItemKey::of_owner(queue, id);
        let Some(known) = self.store.item(key).await? else { return Ok(None) };
        Ok(Some((known.run, self.store.run(known.run).await?.is_none())))
    }

    pub async fn record(&self, run: RunId) -> Result<Record> {
        let mut record = Record::of(&self.existing(run).await?);
        for delivery in &mut record.deliveries {
            (delivery.state, delivery.error) =
                match self.store.outbox_entries(vec![delivery.id.clone()]).await?.pop() {
                    None => (DeliveryState::Delivered, None),
                    Some((entry, _)) if entry.due_at.is_none() => {
                        (DeliveryState::Failed, entry.last_error)
                    }
                    Some((entry, _)) => (DeliveryState::Pending, entry.last_error),
                };
        }
        Ok(record)
    }

    /// One page of records, and the cursor of the next.
    pub async fn records(&self, query: RunQuery) -> Result<(Vec<Record>, Option<RunId>)> {
        let (status, page) = (query.status, self.store.find_runs(query).await?);
        let mut records = Vec::new();
        for head in page.runs {
            // The run may have moved on, or expired, since it was listed.
            let record = match self.record(head.id).await {
                Err(RequestError::NotFound(_)) => continue,
                record => record?,
            };
            records.extend(status.is_none_or(|status| status == record.status).then_some(record));
        }
        Ok((records, page.next))
    }

    /// The deliveries whose last try failed.
    pub async fn failing_deliveries(&self) -> Result<Vec<FailingDelivery>> {
        let failing =
            self.store.outbox(None).await?.into_iter().filter(|entry| entry.last_error.is_some());
        let describe = |entry: store::OutboxEntry| FailingDelivery {
            id: entry.id,
            run_id: entry.run,
            queue: entry.queue,
            item_id: entry.item_id,
            name: entry.route,
            state: if entry.due_at.is_some() {
                DeliveryState::Pending
            } else {
                DeliveryState::Failed
            },
            tries: entry.tries,
            error: entry.last_error,
        };
        Ok(failing.map(describe).collect())
    }

    /// What `pick` takes from the runs on every page of `query`, newest first.
    pub(super) async fn pick_runs<T>(
        &self,
        mut query: RunQuery,
        pick: impl Fn(RunHead) -> Option<T>,
    ) -> store::Result<Vec<T>> {
        let mut picked = Vec::new();
        loop {
            let page = self.store.find_runs(query.clone()).await?;
            picked.extend(page.runs.into_iter().filter_map(&pick));
            let Some(next) = page.next else { return Ok(picked) };
            query.before = Some(next);
        }
    }

    /// The events after the first `skip`, and whether they are the last.
    pub async fn events(&self, run: RunId, skip: u32) -> Result<(Vec<Stamped>, bool)> {
        let head = self.store.run(run).await?.ok_or_else(|| no_run(run))?;
        Ok((self.store.journal(run, skip).await?, head.status.has_ended()))
    }

    /// The body of model call number `call`, or of the latest, rebuilt from the journal as it then stood.
    pub async fn context(&self, run: RunId, call: Option<u32>) -> Result<Value> {
        let (journal, _) = self.events(run, 0).await?;
        let wanted =
            journal.iter().enumerate().rev().find_map(|(position, stamped)| match &stamped.event {
                Event::ModelCalled { call: number, provider, model, .. }
                    if call.is_none_or(|call| call == *number) =>
                {
                    Some((position, provider, model))
                }
                _ => None,
            });
        let (position, provider, model) = wanted
            .ok_or_else(|| RequestError::NotFound(format!("{run} has made no such model call")))?;
        let mut state = State::fold(run, &journal[..position]);
        self.recall_conversation(&mut state).await?;
        let plan = self.plans.get(&*self.store, &state.plan).await?;
        let request = run::request(&plan, &state).map_err(RequestError::Conflict)?;
        let is_this_call = |stamped: &&Stamped| !matches!(stamped.event, Event::ModelCalled { .. });
        state.apply(&journal[position]);
        let adapted = journal[position + 1..].iter().take_while(is_this_call).find_map(|stamped| {
            match &stamped.event {
                Event::RequestAdapted { form } => Some(form.clone()),
                _ => None,
            }
        });
        let form = match adapted.or(state.form) {
            Some(form) => form,
            // Journals from before forms were recorded have none.
            None => self.providers.form(provider).map_err(RequestError::Conflict)?.into(),
        };
        Ok(provider::body(&request, provider, model, &form))
    }

    /// Why the worker is not ready, if it is not.
    pub fn trouble(&self) -> Option<String> {
        if self.draining.is_cancelled() {
            return Some("the daemon is stopping".into());
        }
        if let Some(outage) = self.store_outage() {
            return Some(outage);
        }
        if !self.is_started() {
            return Some("the daemon is starting".into());
        }
        if let Some(trouble) = self.disk_trouble() {
            return Some(trouble);
        }
        let is_idle = |queue: &String| {
            self.gates.get(queue).is_some_and(|gate| !gate.is_consuming.load(Ordering::Relaxed))
        };
        let idle_queue = || self.plans.queues().into_iter().find(is_idle);
        let trouble = self.broker.get()?.trouble().map(str::to_owned);
        trouble.or_else(|| idle_queue().map(|queue| format!("the queue {queue} has no consumer")))
    }
}
