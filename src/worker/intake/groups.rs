//! Fan-in. A group is a run that waits, without a slot, until enough items have joined it.

use super::Intake;
use super::arrival::Arrival;
use crate::config::Collect;
use crate::run::{Event, State, Status};
use crate::store::{ConversationTurn, Result};
use crate::worker::journal::new_run_id;

impl Intake {
    /// Adds the item to its key's group, or opens the next if that one is full.
    pub(super) async fn admit_member(&self, arrival: &Arrival, key: &str) -> Result<bool> {
        let queue = &arrival.key.queue;
        let name = format!("group:{key}");
        let latest = self.store.conversation(queue, &name).await?;
        // The head comes first, so that cancelling a group whose journal is bad frees its key.
        if let Some(run) = latest
            && self.store.run(run).await?.is_some_and(|head| !head.status.is_final())
        {
            let state = self.journals.load(run).await?;
            if state.lacks_members() && state.status != Status::Cancelled {
                let mut writer = self.journals.writer(state);
                arrival.attach(&mut writer, false);
                writer.join(arrival.item.clone()).await?;
                return self.scheduler.commit(writer).await;
            }
        }
        let Some(today) = &arrival.plan else { return Ok(true) };
        let mut writer = self.journals.writer(State::new(new_run_id()));
        writer.attachments.conversation =
            Some(ConversationTurn { queue: queue.clone(), id: name, after: latest });
        arrival.attach(&mut writer, false);
        writer.record(Event::Admitted {
            queue: queue.clone(),
            item: arrival.item.clone(),
            plan: today.digest.clone(),
            continues: None,
        });
        writer.record(self.group_opened(key.to_owned(), today.plan.collect).await?);
        self.scheduler.commit(writer).await
    }

    /// Starts the group's clock. Where the queue no longer gathers, the group goes ahead with what it has.
    pub(super) async fn group_opened(
        &self,
        key: String,
        collect: Option<Collect>,
    ) -> Result<Event> {
        let deadline = match collect.and_then(|collect| collect.timeout) {
            Some(timeout) => Some(self.waits.group_deadline(timeout).await?),
            None => None,
        };
        Ok(Event::GroupOpened { key, size: collect.map_or(1, |collect| collect.size), deadline })
    }
}
