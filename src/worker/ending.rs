//! Endings. The last event, the answer and every outbox entry go into one commit.

use std::sync::Arc;

use super::journal::Journal;
use super::outputs::Outputs;
use crate::config::{Hook, Plan};
use crate::data::json;
use crate::run::{Artifact, Event, Failure, OutboxRef, Reason, Record};
use crate::store::{Cached, NewHide, OutboxEntry, Result, Target};
use crate::system::clock;

pub(super) const DEAD_LETTER: &str = "dead_letter";

impl Journal<'_> {
    pub fn complete(&mut self, plan: &Plan, answer: Arc<str>, stop_reason: Reason) {
        let (hide, at) =
            (NewHide::of_text(answer.to_string(), Some(plan.curing.clone())), clock::now());
        let entries = Outputs::of_answer(plan, &self.state, &answer, stop_reason, at).entries();
        let deliveries = self.send(entries);
        if let Some((key, ttl)) = self.state.cacheable_as().zip(plan.agent.cache_ttl) {
            self.with.cached = Some((
                key.to_owned(),
                Cached { hide_id: hide.id.clone(), expires_at: at + clock::millis(ttl) },
            ));
        }
        let artifact = Artifact { text: answer, hide_id: hide.id.clone() };
        self.record_at(Event::FinalResponse { artifact, stop_reason, deliveries }, at);
        self.with.hides.push(hide);
        self.add_hook(plan, Hook::PostSuccess);
    }

    /// Each item of the run gets a letter of its own.
    pub async fn dead_letter(&mut self, plan: &Plan, failure: Failure) -> Result<()> {
        let (item_ids, at): (Vec<_>, _) =
            (self.state.items().map(|item| item.id.clone()).collect(), clock::now());
        let mut entries = Vec::new();
        // A fork came in no message, so it has no letter.
        for (position, item_id) in item_ids.iter().enumerate().filter(|_| self.state.fork.is_none())
        {
            entries.push(self.letter(&failure, self.state.deaths + 1, position, item_id).await?);
        }
        let outputs = Outputs::of_failure(plan, &self.state, &failure, at);
        let routed = outputs.entries();
        if !routed.is_empty() {
            self.with
                .hides
                .push(NewHide::of_text(outputs.text.into_owned(), Some(plan.curing.clone())));
        }
        entries.extend(routed);
        let deliveries = self.send(entries);
        self.record_at(Event::DeadLettered { failure, deliveries }, at);
        self.add_hook(plan, Hook::PostError);
        Ok(())
    }

    /// The dead letter of the run's item at `position`, with its message as it was received.
    pub async fn letter(
        &self,
        failure: &Failure,
        death: u32,
        position: usize,
        item_id: &str,
    ) -> Result<(OutboxEntry, Vec<u8>)> {
        let original = match self.with.item.as_ref().filter(|item| item.key.id == item_id) {
            Some(being_admitted) => being_admitted.original.clone(),
            None => self.worker.store.original(self.state.id, item_id).await?,
        };
        let original = original.unwrap_or_default();
        let target = Target::DeadLetter {
            failure: failure.clone(),
            death,
            joined: (position > 0).then(|| item_id.to_owned()),
            properties: original.properties,
        };
        let entry = OutboxEntry::new(
            format!("{}.{death}.{position}", self.state.id),
            &self.state,
            target,
            &original.body,
        );
        Ok((OutboxEntry { route: DEAD_LETTER.into(), ..entry }, original.body))
    }

    /// Adds the entries to the commit, and returns them as the journal lists them.
    pub fn send(&mut self, entries: Vec<(OutboxEntry, Vec<u8>)>) -> Vec<OutboxRef> {
        let deliveries = entries
            .iter()
            .map(|(entry, _)| OutboxRef { name: entry.route.clone(), id: entry.id.clone() })
            .collect();
        self.with.outbox.extend(entries);
        deliveries
    }

    fn add_hook(&mut self, plan: &Plan, hook: Hook) {
        if let Some(command) =
            plan.agent.hooks.get(&hook).filter(|_| self.state.may(crate::run::SideEffect::Hook))
        {
            let id = format!("{}.{}.{}", self.state.id, self.state.deaths, hook.as_str());
            let (target, record) = (
                Target::Hook { hook, command: command.clone() },
                json::to_bytes(&Record::of(&self.state)),
            );
            self.with.outbox.push((OutboxEntry::new(id, &self.state, target, &record), record));
        }
    }
}
