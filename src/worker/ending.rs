//! Endings. The last event, the answer and every outbox entry go into one commit.

use std::sync::Arc;

use super::journal::Journal;
use crate::config::{Destination, Hook, Plan};
use crate::item::{Output, Source};
use crate::run::{Artifact, Delivery, Event, Failure, Reason, Record};
use crate::store::{Cached, Entry, NewHide, Result, Target};
use crate::{clock, json};

impl Journal<'_> {
    pub fn complete(&mut self, plan: &Plan, answer: Arc<str>, stop_reason: Reason) {
        let hide = NewHide::of_text(answer.to_string(), Some(plan.curing.clone()));
        let mut deliveries = Vec::new();
        for (position, route) in plan.routes.iter().enumerate() {
            let (id, state) = (self.entry_id(position), &self.state);
            let output = Output {
                id: &id,
                input: &state.item,
                hide_id: &hide.id,
                answer: &answer,
                curing_name: &plan.curing,
                agent_name: &plan.agent.name,
                source: Source {
                    run_id: state.id.to_string(),
                    item_id: &state.item.id,
                    item_ids: state.items().map(|item| item.id.as_str()).collect(),
                    stop_reason: stop_reason.as_str(),
                },
                unix_seconds: clock::now() / 1000,
            };
            let Destination::Queue { queue } = &route.to;
            let target = Target::Queue {
                queue: queue.clone(),
                correlation_id: state.item.correlation_id.clone(),
            };
            self.add_entry(&id, target, output.to_bytes());
            deliveries.push(Delivery { name: route.name.clone(), id });
        }
        if let Some((key, ttl)) = self.state.cacheable_as().zip(plan.agent.cache_ttl) {
            self.with.cached = Some((
                key.to_owned(),
                Cached { hide_id: hide.id.clone(), expires_at: clock::now() + clock::millis(ttl) },
            ));
        }
        self.record(Event::FinalResponse {
            artifact: Artifact { text: answer, hide_id: hide.id.clone() },
            stop_reason,
            deliveries,
        });
        self.with.hides.push(hide);
        self.add_hook(plan, Hook::PostSuccess);
    }

    /// Each item of the run gets a letter of its own, with its message as it was received.
    pub async fn dead_letter(&mut self, plan: &Plan, failure: Failure) -> Result<()> {
        let item_ids: Vec<_> = self.state.items().map(|item| item.id.clone()).collect();
        let mut deliveries = Vec::new();
        for (position, item_id) in item_ids.iter().enumerate() {
            let original = match self.with.item.as_ref().filter(|item| item.key.id == *item_id) {
                Some(being_admitted) => being_admitted.original.clone(),
                None => self.worker.store.original(self.state.id, item_id).await?,
            };
            let (id, original) = (self.entry_id(position), original.unwrap_or_default());
            let target = Target::DeadLetter {
                failure: failure.clone(),
                death: self.state.deaths + 1,
                joined: (position > 0).then(|| item_id.clone()),
                properties: original.properties,
            };
            self.add_entry(&id, target, original.body);
            deliveries.push(Delivery { name: "dead_letter".into(), id });
        }
        self.record(Event::DeadLettered { failure, deliveries });
        self.add_hook(plan, Hook::PostError);
        Ok(())
    }

    /// Made of the run, which of its endings this is, and the route.
    fn entry_id(&self, position: usize) -> String {
        format!("{}.{}.{position}", self.state.id, self.state.deaths + 1)
    }

    fn add_hook(&mut self, plan: &Plan, hook: Hook) {
        if let Some(command) = plan.agent.hooks.get(&hook) {
            let id = format!("{}.{}.{}", self.state.id, self.state.deaths, hook.as_str());
            self.add_entry(
                &id,
                Target::Hook { hook, command: command.clone() },
                json::to_bytes(&Record::of(&self.state)),
            );
        }
    }

    fn add_entry(&mut self, id: &str, target: Target, body: Vec<u8>) {
        let entry = Entry {
            id: id.to_owned(),
            run: self.state.id,
            queue: self.state.queue.clone(),
            item_id: self.state.item.id.clone(),
            target,
            bytes: body.len(),
            created_at: clock::now(),
            tries: 0,
            first_failed_at: None,
            last_error: None,
            due_at: Some(0),
        };
        self.with.outbox.push((entry, body));
    }
}
