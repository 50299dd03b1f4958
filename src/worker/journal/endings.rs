//! Endings. The last event, the answer and every outbox entry go into one commit.

use std::collections::HashSet;
use std::sync::Arc;

use super::outputs::Outputs;
use super::writer::RunWriter;
use crate::config::{Hook, Plan};
use crate::data::json;
use crate::run::{Artifact, Event, Failure, OutboxRef, Reason, Record, SideEffect};
use crate::store::{Cached, NewHide, OutboxEntry, Result, Target};
use crate::system::clock::{self, Millis};

fn listed(entry: &OutboxEntry, held_until: Option<Millis>) -> OutboxRef {
    OutboxRef { name: entry.route.clone(), id: entry.id.clone(), held_until }
}

impl RunWriter<'_> {
    /// `patch` is for the routes that send one.
    pub fn complete(
        &mut self,
        plan: &Plan,
        answer: Arc<str>,
        patch: Option<&str>,
        stop_reason: Reason,
    ) {
        let hide = NewHide::of_text(answer.to_string(), Some(plan.curing.clone()));
        let at = self.now();
        let entries = Outputs::of_answer(plan, &self.state, &answer, stop_reason, at)
            .with_patch(patch)
            .entries();
        self.renew_files_passed_on(plan, at);
        let deliveries = self.send_or_hold(plan, entries, at);
        if let Some(key) = self.state.cacheable_as()
            && let Some(ttl) = plan.agent.cache_ttl
        {
            let cached = Cached { hide_id: hide.id.clone(), expires_at: at + clock::millis(ttl) };
            self.attachments.cached = Some((key.to_owned(), cached));
        }
        let artifact = Artifact { text: answer, hide_id: hide.id.clone() };
        self.record_at(Event::FinalResponse { artifact, stop_reason, deliveries }, at);
        self.attachments.hides.push(hide);
        self.add_hook(plan, Hook::PostSuccess);
    }

    /// Each item of the run gets a letter of its own.
    pub async fn dead_letter(&mut self, plan: &Plan, failure: Failure) -> Result<()> {
        let mut entries = Vec::new();
        if self.state.may(SideEffect::DeadLetter) {
            let item_ids: Vec<_> = self.state.items().map(|item| item.id.clone()).collect();
            for (position, item_id) in item_ids.iter().enumerate() {
                entries
                    .push(self.letter(&failure, self.state.deaths + 1, position, item_id).await?);
            }
        }
        let at = self.now();
        let outputs = Outputs::of_failure(plan, &self.state, &failure, at);
        let routed = outputs.entries();
        if !routed.is_empty() {
            let account = NewHide::of_text(outputs.text.into_owned(), Some(plan.curing.clone()));
            self.attachments.hides.push(account);
        }
        self.renew_files_passed_on(plan, at);
        let mut deliveries = self.send(entries);
        deliveries.extend(self.send_or_hold(plan, routed, at));
        self.record_at(Event::DeadLettered { failure, deliveries }, at);
        self.add_hook(plan, Hook::PostError);
        Ok(())
    }

    /// The dead letter of the run's item at `position`, with its message as it was received.
    pub(super) async fn letter(
        &self,
        failure: &Failure,
        death: u32,
        position: usize,
        item_id: &str,
    ) -> Result<(OutboxEntry, Vec<u8>)> {
        let original = match self.attachments.item.as_ref().filter(|item| item.key.id == item_id) {
            Some(being_admitted) => being_admitted.original.clone(),
            None => self.journals.store.original(self.state.id, item_id).await?,
        };
        let original = original.unwrap_or_default();
        let target = Target::DeadLetter {
            failure: failure.clone(),
            death,
            joined: (position > 0).then(|| item_id.to_owned()),
            properties: original.properties,
        };
        let id = format!("{}.{death}.{position}", self.state.id);
        let entry = OutboxEntry {
            route: OutboxEntry::DEAD_LETTER.into(),
            ..OutboxEntry::new(id, &self.state, target, &original.body)
        };
        Ok((entry, original.body.into()))
    }

    /// Adds the entries to the commit, and returns them as the journal lists them.
    pub(super) fn send(&mut self, entries: Vec<(OutboxEntry, Vec<u8>)>) -> Vec<OutboxRef> {
        let deliveries = entries.iter().map(|(entry, _)| listed(entry, None)).collect();
        self.attachments.outbox.extend(entries);
        deliveries
    }

    /// Outputs only name them, so they must last as long as the answer's own hide.
    fn renew_files_passed_on(&mut self, plan: &Plan, at: Millis) {
        if plan.routes.iter().any(|route| route.files) {
            let files = self.state.files_to_pass_on().into_iter();
            self.attachments.used_hides.extend(files.map(|file| (file.hide_id, at)));
        }
    }

    /// An entry whose route has `after` is only listed, and is made again when its time comes.
    fn send_or_hold(
        &mut self,
        plan: &Plan,
        entries: Vec<(OutboxEntry, Vec<u8>)>,
        at: Millis,
    ) -> Vec<OutboxRef> {
        let mut deliveries = Vec::new();
        for (entry, body) in entries {
            let route = plan.routes.iter().find(|route| route.name == entry.route);
            let delay = route.and_then(|route| route.after);
            deliveries.push(listed(&entry, delay.map(|delay| at + clock::millis(delay))));
            if delay.is_none() {
                self.attachments.outbox.push((entry, body));
            }
        }
        deliveries
    }

    /// Adds the entries of these deliveries, whose waits have ended, to the commit.
    pub fn release(&mut self, plan: &Plan, patch: Option<&str>, ids: &[String]) {
        let Some(outputs) = Outputs::of_ended(plan, &self.state) else { return };
        let mut entries = outputs.with_patch(patch).entries();
        let ids: HashSet<_> = ids.iter().collect();
        entries.retain(|(entry, _)| ids.contains(&entry.id));
        self.attachments.outbox.extend(entries);
    }

    fn add_hook(&mut self, plan: &Plan, hook: Hook) {
        if let Some(command) = plan.agent.hooks.get(&hook)
            && self.state.may(SideEffect::Hook)
        {
            let id = format!("{}.{}.{}", self.state.id, self.state.deaths, hook.as_str());
            let target = Target::Hook { hook, command: command.clone() };
            let record = json::to_bytes(&Record::of(&self.state));
            let entry = OutboxEntry::new(id, &self.state, target, &record);
            self.attachments.outbox.push((entry, record));
        }
    }
}
