//! Admission: decides what a delivery is, and commits that. From then on the store owns it.
//!
//! A write is refused if what it was decided on has changed. That is a `false` here, and the
//! decision is then made again.

use std::collections::HashMap;

use futures_util::future::join_all;

use super::Intake;
use super::arrival::Arrival;
use super::reading::Opened;
use crate::broker::Inbound;
use crate::run::{Event, Incoming, State, Subject, WaitKind};
use crate::store::{Attachments, AuditEntry, ConversationTurn, Deed, NewHide, Result, StoreError};
use crate::system::in_flight;
use crate::telemetry::metrics;
use crate::worker::hides::message_of;
use crate::worker::journal::{Latest, new_run_id};

/// Deliveries are read and committed together until they come to this.
pub const PORTION_BYTES: usize = 4 * 1024 * 1024;

impl Intake {
    pub(super) async fn admit_all(&self, queue: &str, deliveries: Vec<Inbound>) -> Result<()> {
        metrics::ITEMS_RECEIVED.add([queue], deliveries.len() as u64);
        self.admit_in_portions(queue, deliveries, None).await?;
        // At full speed a disk can fill between two of the watcher's looks.
        self.queues.check_disk().ok();
        Ok(())
    }

    /// `by` is the operator who redrives them, if they are dead letters.
    pub async fn admit_in_portions(
        &self,
        queue: &str,
        deliveries: Vec<Inbound>,
        by: Option<&str>,
    ) -> Result<()> {
        let mut deliveries = deliveries.into_iter().peekable();
        while deliveries.peek().is_some() {
            let mut portion = Vec::new();
            let mut bytes = 0;
            while bytes < PORTION_BYTES
                && let Some(inbound) = deliveries.next()
            {
                let message = Opened::new(inbound, &self.settings.limits);
                bytes += message.bytes();
                portion.push(message);
            }
            // Many small items wait for nothing.
            let is_large = |message: &Opened| message.bytes() >= in_flight::LARGE_BYTES;
            let _share =
                in_flight::pass(if portion.iter().any(is_large) { bytes } else { 0 }).await;
            self.admit_together(queue, portion, by).await?;
        }
        Ok(())
    }

    /// Admissions share a commit, except that those of one conversation or group go in order.
    async fn admit_together(
        &self,
        queue: &str,
        messages: Vec<Opened>,
        by: Option<&str>,
    ) -> Result<()> {
        let mut letters = Vec::new();
        let mut arrivals = Vec::new();
        for message in messages {
            let mut audit = None;
            if let Some(mark) = message.inbound.death {
                if let Some(by) = by
                    && let Some(dead) = self.store.run(mark.run).await?
                {
                    audit = Some(AuditEntry::new(by, Deed::Redrive).on_head(&dead));
                }
                if Box::pin(self.redrive_if_begun(queue, &message.inbound, &audit)).await? {
                    continue;
                }
                letters.push((mark, audit.clone()));
            }
            let Some(mut arrival) = self.read_arrival(queue, message).await? else {
                metrics::ITEMS_FILTERED.add([queue], 1);
                continue;
            };
            arrival.audit = audit.map(Box::new);
            arrivals.push(arrival);
        }
        let sequences = in_sequences(arrivals);
        let in_order = async |mut sequence: Vec<Arrival>| {
            for arrival in &mut sequence {
                self.admit(arrival).await?;
            }
            Result::Ok(())
        };
        // An admission is large, and unboxed it would be copied several times on its way into the join.
        let admissions = sequences.into_iter().map(|sequence| Box::pin(in_order(sequence)));
        // None is dropped midway, since its run could then be stored and never scheduled.
        join_all(admissions).await.into_iter().collect::<Result<()>>()?;
        let closings =
            letters.into_iter().map(|(mark, audit)| self.close_superseded(queue, mark, audit));
        join_all(closings).await.into_iter().collect()
    }

    async fn admit(&self, arrival: &mut Arrival) -> Result<()> {
        match self.decide(arrival).await {
            Err(newer @ StoreError::Newer(_)) if self.journals.expects_newer_daemon() => Err(newer),
            Err(StoreError::BadRecord(cause) | StoreError::Newer(cause)) => {
                arrival.refuse_for_bad_record(&cause);
                Box::pin(self.decide(arrival)).await
            }
            outcome => outcome,
        }
    }

    async fn decide(&self, arrival: &mut Arrival) -> Result<()> {
        // Most items are new, so the write comes before any lookup.
        let mut is_settled = self.admit_new(arrival).await?;
        while !is_settled {
            is_settled = match self.store.item(arrival.key.clone()).await? {
                None => self.admit_new(arrival).await?,
                Some(known) => Box::pin(self.admit_repeat(arrival, known)).await?,
            };
        }
        Ok(())
    }

    async fn admit_new(&self, arrival: &Arrival) -> Result<bool> {
        if let Some(key) = arrival.group_to_join() {
            return Box::pin(self.admit_member(arrival, key)).await;
        }
        let latest = self.latest_in_conversation(arrival).await?;
        let message = match latest {
            Some(Latest::Open(_)) => self.as_message(arrival).await?,
            _ => None,
        };
        match (latest, message) {
            (Some(Latest::Open(state)), Some((message, hide))) => {
                let mut attachments = Attachments::default();
                arrival.attach(&mut attachments, state.id, false);
                attachments.hides.extend(hide);
                Box::pin(self.scheduler.post(*state, message, attachments)).await
            }
            // A follow-up whose hide cannot be read dies by itself, and leaves the conversation as it was.
            (latest, _) => self.start_run(arrival, State::new(new_run_id()), latest).await,
        }
    }

    pub(super) async fn latest_in_conversation(&self, arrival: &Arrival) -> Result<Option<Latest>> {
        let Some(id) = arrival.conversation() else { return Ok(None) };
        self.journals.latest_in_conversation(&arrival.key.queue, &id).await
    }

    /// A follow-up's message, with its hide if the item has none. `None` when it certainly cannot be read.
    async fn as_message(&self, arrival: &Arrival) -> Result<Option<(Incoming, Option<NewHide>)>> {
        let item = &arrival.item;
        let plan = arrival.plan.as_ref().map(|today| &*today.plan);
        let has_inline_hide = arrival.inline_hide.is_some();
        if !self.hides.may_be_read(item, plan, has_inline_hide, &arrival.inline_files).await? {
            return Ok(None);
        }
        Ok(Some(message_of(item)))
    }

    /// Admits the item to a new run, or afresh to the run that it died in.
    pub(super) async fn start_run(
        &self,
        arrival: &Arrival,
        state: State,
        latest: Option<Latest>,
    ) -> Result<bool> {
        let Some(today) = &arrival.plan else { return Ok(true) };
        let queue = &arrival.key.queue;
        let replaces = state.seq > 0;
        let link = latest.as_ref().map(Latest::link);
        let continues =
            if link.is_some_and(|link| link.run == state.id) { state.continues } else { link };
        let mut writer = self.journals.writer(state);
        writer.record(Event::Admitted {
            queue: queue.clone(),
            item: arrival.item.clone(),
            plan: today.digest.clone(),
            continues,
        });
        arrival.attach(&mut writer.attachments, writer.state.id, replaces);
        if let Some(id) = arrival.conversation()
            && !matches!(latest, Some(Latest::Open(_)))
        {
            let after = link.map(|link| link.run);
            writer.attachments.conversation =
                Some(ConversationTurn { queue: queue.clone(), id, after });
        }
        if let Some(failure) = &arrival.refusal {
            Box::pin(writer.dead_letter(&today.plan, failure.clone())).await?;
        } else if let deadline @ Some(_) = arrival.not_before {
            let kind = WaitKind::NotBefore;
            writer.record(Event::WaitOpened {
                subject: Subject::Item,
                kind,
                deadline,
                child: None,
            });
            writer.record(Event::Suspended);
        }
        self.scheduler.commit(writer).await
    }
}

/// The arrivals of one conversation or group make a sequence, and any other is one by itself.
fn in_sequences(arrivals: Vec<Arrival>) -> Vec<Vec<Arrival>> {
    let mut sequences: Vec<Vec<Arrival>> = Vec::new();
    let mut sequence_of = HashMap::new();
    for arrival in arrivals {
        let position = match arrival.group.clone().or_else(|| arrival.conversation()) {
            Some(key) => *sequence_of.entry(key).or_insert(sequences.len()),
            None => sequences.len(),
        };
        match sequences.get_mut(position) {
            Some(sequence) => sequence.push(arrival),
            None => sequences.push(vec![arrival]),
        }
    }
    sequences
}

#[cfg(test)]
mod tests {
    use super::*;

    fn future_bytes<F>(_: impl Fn(&'static Intake, &'static mut Arrival) -> F) -> usize {
        size_of::<F>()
    }

    #[test]
    fn an_admission_in_progress_is_small() {
        let bytes = future_bytes(Intake::admit);
        assert!(bytes < 18 * 1024, "{bytes} bytes: box the step or the field that has grown");
    }
}
