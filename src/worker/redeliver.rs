//! Sending an output again: a failed delivery on request, and a reply for a duplicate.

use std::sync::Arc;

use super::journal::Journal;
use super::outputs::Outputs;
use super::{RequestError, Worker};
use crate::config::{Destination, Ending, Plan, Route};
use crate::data::item::Item;
use crate::run::{Event, RunId, State, Status};
use crate::store::{OutboxEntry, Result, Settlement, Target, WriteBatch};

impl Worker {
    /// Tries the run's failed and failing deliveries again now, and returns how many.
    pub async fn redeliver(
        self: &Arc<Self>,
        run: RunId,
    ) -> std::result::Result<usize, RequestError> {
        // A try that is recorded meanwhile makes the store refuse, and the entries are read again.
        loop {
            let state = self.existing(run).await?;
            let mut repair = self.repair(&state).await?;
            if !repair.removed.is_empty() && !self.record_withdrawal(state, &repair.removed).await?
            {
                repair.removed.clear();
            }
            if self.store.settle(repair.clone()).await? {
                repair.rewritten.iter().for_each(|entry| self.deliver(entry));
                return Ok(repair.rewritten.iter().filter(|entry| entry.due_at.is_some()).count());
            }
        }
    }

    /// Aims each of the run's failing entries afresh, or removes it if its route does not want it.
    async fn repair(&self, state: &State) -> Result<Settlement> {
        let then = self.plans.get(&*self.store, &state.plan).await?;
        let entries = self.store.outbox(Some(state.id)).await?;
        let mut repair = Settlement::default();
        for mut entry in entries.into_iter().filter(|entry| entry.last_error.is_some()) {
            match self.todays_target(state, &then, &entry).transpose() {
                None => repair.removed.push(entry),
                Some(target) => {
                    entry.aim(target);
                    repair.rewritten.push(entry);
                }
            }
        }
        Ok(repair)
    }

    async fn record_withdrawal(
        self: &Arc<Self>,
        state: State,
        entries: &[OutboxEntry],
    ) -> Result<bool> {
        let mut journal = Journal::new(self, state);
        for entry in entries {
            if !journal.state.withdrawn.contains(&entry.id) {
                journal.record(Event::DeliveryWithdrawn { id: entry.id.clone() });
            }
        }
        journal.commit_and_schedule().await
    }

    /// The point is repair, so a route of the same name in today's definitions says where to go.
    /// The bytes stay as they are.
    fn todays_target(
        &self,
        state: &State,
        then: &Plan,
        entry: &OutboxEntry,
    ) -> std::result::Result<Option<Target>, String> {
        // A crash came between the record and the entry's removal.
        if state.withdrawn.contains(&entry.id) {
            return Ok(None);
        }
        let named =
            |plan: &Plan| plan.routes.iter().find(|route| route.name == entry.route).cloned();
        let today = self.plans.current(&state.queue).and_then(|(_, plan)| named(&plan));
        let is_of_this_ending = state.deliveries.iter().any(|delivery| delivery.id == entry.id);
        let unchanged = || match &entry.target {
            Target::Nowhere => Err(entry.last_error.clone().unwrap_or_default()),
            target => Ok(Some(target.clone())),
        };
        let (Some(old), Some(new), Some(outputs)) =
            (named(then), today, Outputs::of_ended(then, state))
        else {
            return unchanged();
        };
        let item = outputs.item_of(&entry.id);
        match (&entry.target, &new.to) {
            _ if !is_of_this_ending || old.to.sends_item() != new.to.sends_item() => unchanged(),
            (Target::DeadLetter { .. }, _) | (Target::Reply { .. }, Destination::Reply) => {
                unchanged()
            }
            // It keeps its place in the text.
            (Target::Notify { backend, .. }, Destination::Notify { backend: same })
                if backend == same =>
            {
                unchanged()
            }
            (Target::Nowhere, _) => outputs.target(&new, item, &entry.id),
            // The route took this ending, so the output is owed whatever `when` says today.
            _ => outputs
                .target(&Route { when: None, on: Ending::Always, ..new }, item, &entry.id)?
                .map_or_else(unchanged, |target| Ok(Some(target))),
        }
    }

    /// Whoever sends a completed item again has missed its reply.
    pub(super) async fn reply_again(
        self: &Arc<Self>,
        state: &State,
        duplicate: &Item,
    ) -> Result<()> {
        if state.status != Status::Completed || duplicate.reply_to.is_none() {
            return Ok(());
        }
        let plan = self.plans.get(&*self.store, &state.plan).await?;
        let Some(first) = state.items().find(|item| item.id == duplicate.id) else { return Ok(()) };
        let item = Item { reply_to: duplicate.reply_to.clone(), ..first.clone() };
        let mut outbox = Outputs::of_ended(&plan, state)
            .map(|outputs| outputs.replies_to(&item))
            .unwrap_or_default();
        // One that cannot be addressed has already failed visibly, the first time.
        outbox.retain(|(entry, _)| entry.due_at.is_some());
        for (entry, _) in &mut outbox {
            entry.id += &format!("+{}", crate::system::id::fresh().simple());
        }
        let entries: Vec<_> = outbox.iter().map(|(entry, _)| entry.clone()).collect();
        if !entries.is_empty() {
            self.store.put(WriteBatch { outbox, ..WriteBatch::default() }).await?;
        }
        entries.iter().for_each(|entry| self.deliver(entry));
        Ok(())
    }
}
