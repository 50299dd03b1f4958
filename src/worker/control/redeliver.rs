//! Sending a failed delivery again, on request.

use super::Control;
use crate::config::{Destination, Ending, Plan, Route};
use crate::run::{Event, RunId, State};
use crate::store::{OutboxEntry, Result, Settlement, StoreError, Target};
use crate::worker::journal::Outputs;

impl Control {
    /// Tries the run's failed and failing deliveries again now, and returns how many.
    pub async fn redeliver(&self, run: RunId) -> super::Result<usize> {
        // A try that is recorded meanwhile makes the store refuse, and the entries are read again.
        loop {
            let state = self.journals.existing(run).await?;
            let mut repair = self.repair(&state).await?;
            if !repair.removed.is_empty() && !self.record_withdrawal(state, &repair.removed).await?
            {
                repair.removed.clear();
            }
            if self.store.settle(repair.clone()).await? {
                for entry in &repair.rewritten {
                    self.outbox.deliver(entry);
                }
                return Ok(repair.rewritten.iter().filter(|entry| entry.due_at.is_some()).count());
            }
        }
    }

    /// Aims each of the run's failing entries afresh, or removes it if its route does not want it.
    async fn repair(&self, state: &State) -> Result<Settlement> {
        let then = self.plans.get(&state.plan).await?;
        let entries = self.store.outbox(Some(state.id)).await?;
        let mut repair = Settlement::default();
        for mut entry in entries.into_iter().filter(|entry| entry.last_error.is_some()) {
            if let Some(newer @ StoreError::Newer(_)) = entry.fault {
                return Err(newer);
            }
            // What no route made, such as a hook, cannot be made again.
            if entry.fault.is_some() {
                let Some(made) = made_again(&then, state, &entry) else {
                    repair.removed.push(entry);
                    continue;
                };
                entry = made;
            }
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

    async fn record_withdrawal(&self, state: State, entries: &[OutboxEntry]) -> Result<bool> {
        let mut writer = self.journals.writer(state);
        for entry in entries {
            if !writer.state.withdrawn.contains(&entry.id) {
                writer.record(Event::DeliveryWithdrawn { id: entry.id.clone() });
            }
        }
        self.scheduler.commit(writer).await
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
        let today = self.plans.current(&state.queue).and_then(|today| named(&today.plan));
        let is_of_this_ending = state.deliveries.iter().any(|delivery| delivery.id == entry.id);
        let unchanged = || match &entry.target {
            Target::Nowhere => Err(entry.last_error.clone().unwrap_or_default()),
            target => Ok(Some(target.clone())),
        };
        let Some(old) = named(then) else { return unchanged() };
        let Some(new) = today else { return unchanged() };
        let Some(outputs) = Outputs::of_ended(then, state) else { return unchanged() };
        let todays = [new.clone()];
        let outputs = outputs.also_for(&todays);
        let item = outputs.item_of(&entry.id);
        match (&entry.target, &new.to) {
            _ if !is_of_this_ending || old.to.sends_item() != new.to.sends_item() => unchanged(),
            (Target::DeadLetter { .. }, _) | (Target::Reply { .. }, Destination::Reply) => {
                unchanged()
            }
            // The notification keeps its place in the text.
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
}

/// In place of an entry that is bad. Its bytes are stored apart from it.
fn made_again(plan: &Plan, state: &State, bad: &OutboxEntry) -> Option<OutboxEntry> {
    let entries = Outputs::of_ended(plan, state)?.entries();
    let (entry, _) = entries.into_iter().find(|(entry, _)| entry.id == bad.id)?;
    Some(OutboxEntry { revision: bad.revision, ..entry })
}
