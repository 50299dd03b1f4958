//! Fan-in. A group is a run that waits, without a slot, until enough items have joined it.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt as _, TryStreamExt as _};

use super::admission::new_run_id;
use super::arrival::Arrival;
use super::journal::Journal;
use super::{RequestError, Worker};
use crate::config::{Collect, CollectBy};
use crate::data::item::Item;
use crate::run::{self, Event, Failure, Reason, RunId, State, Status};
use crate::store::{ConversationTurn, Result};
use crate::system::clock::{self, Millis};

impl Worker {
    /// The key of the group that the item belongs in, if its queue gathers groups.
    pub(super) fn group_key(&self, queue: &str, item: &Item) -> Option<String> {
        let named = match self.plans.current(queue)?.1.collect?.by {
            CollectBy::CorrelationId => None,
            CollectBy::HideId => item.hide_id.as_ref(),
            CollectBy::CuringName => item.curing_name.as_ref(),
        };
        Some(item.group_key.as_ref().or(named).unwrap_or(&item.correlation_id).clone())
    }

    /// Adds the item to its key's group, or opens the next if that one is full.
    pub(super) async fn admit_member(
        self: &Arc<Self>,
        arrival: &Arrival,
        key: &str,
    ) -> Result<bool> {
        let (queue, name) = (&arrival.key.queue, format!("group:{key}"));
        let latest = self.store.conversation(queue, &name).await?;
        let mut journal = match latest {
            Some(run) => Journal::new(self, self.load(run).await?),
            None => Journal::new(self, State::default()),
        };
        let joins = journal.state.lacks_members() && journal.state.status != Status::Cancelled;
        if !joins {
            journal = Journal::new(self, State::new(new_run_id()));
            journal.with.conversation =
                Some(ConversationTurn { queue: queue.clone(), id: name, after: latest });
        }
        arrival.attach(&mut journal, false);
        if joins {
            journal.join(arrival.item.clone()).await?;
        } else if let Some((digest, plan)) = self.plans.current(queue) {
            journal.record(Event::Admitted {
                queue: queue.clone(),
                item: arrival.item.clone(),
                plan: digest.clone(),
                continues: None,
            });
            journal.open_group(key.to_owned(), plan.collect).await?;
        }
        journal.commit_and_schedule().await
    }

    /// Dead-letters a group whose time has run out, unless it has changed meanwhile.
    pub(super) async fn time_out_group(self: &Arc<Self>, run: RunId, now: Millis) -> Result<()> {
        let state = self.load(run).await?;
        let Some(detail) = state.overdue_group(now) else { return Ok(()) };
        let plan = self.plans.get(&*self.store, &state.plan).await?;
        let mut journal = Journal::new(self, state);
        journal.dead_letter(&plan, Failure::new(Reason::CollectTimeout, detail)).await?;
        journal.commit_and_schedule().await.map(drop)
    }

    /// Stores the members' inputs as one hide, which the run then reads or pages like any other.
    pub(super) async fn assemble_group(self: &Arc<Self>, members: Vec<Item>) -> Result<Event> {
        for id in members.iter().filter_map(|member| member.hide_id.as_ref()) {
            if let Some(failure) = self.check_hide(id).await? {
                return Ok(failure);
            }
        }
        let section = |(position, member): (usize, Item)| {
            let heading = stream::iter([Ok(run::member_heading(position, &member))]);
            heading.chain(match member.hide_id {
                Some(id) => self.text_of(id).left_stream(),
                None => {
                    stream::iter([Ok(serde_json::json!(member.payload).to_string())]).right_stream()
                }
            })
        };
        let text = stream::iter(members.into_iter().enumerate())
            .flat_map(section)
            .inspect_err(|error| self.fail(error));
        match self.put_hide(None, Some("group".into()), text.boxed()).await {
            Ok(hide_id) => Ok(Event::GroupAssembled { hide_id }),
            Err(RequestError::TooLarge(cause)) => Ok(Event::failed(
                Reason::TooLarge,
                format!("with all its members together, {cause}"),
            )),
            Err(RequestError::Store(error)) => Err(error),
            Err(other) => Err(crate::store::StoreError(other.to_string())),
        }
    }
}

impl Journal<'_> {
    /// Starts the group's clock. Where the queue no longer gathers, it goes ahead with what it has.
    pub(super) async fn open_group(&mut self, key: String, collect: Option<Collect>) -> Result<()> {
        let deadline = match collect.and_then(|collect| collect.timeout) {
            Some(timeout) => Some(self.worker.working_time().await? + clock::millis(timeout)),
            None => None,
        };
        self.record(Event::GroupOpened {
            key,
            size: collect.map_or(1, |collect| collect.size),
            deadline,
        });
        Ok(())
    }

    /// A leg that comes after the group has died shares its ending.
    async fn join(&mut self, item: Item) -> Result<()> {
        let mut letters = Vec::new();
        if let Some(failure) =
            self.state.failure.as_ref().filter(|_| self.state.status == Status::Dead)
        {
            letters.push(
                self.letter(failure, self.state.deaths, self.state.items().count(), &item.id)
                    .await?,
            );
        }
        let deliveries = self.send(letters);
        let repeats_leg = self.state.has_other_ending_of(&item);
        self.record(Event::MemberJoined { item, repeats_leg, deliveries });
        Ok(())
    }
}
