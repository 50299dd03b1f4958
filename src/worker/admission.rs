//! Admission: decides what a delivery is, and commits that. From then on the store owns it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::Worker;
use super::arrival::Arrival;
use super::conversations::Latest;
use super::journal::Journal;
use crate::broker::{DeathMark, Inbound};
use crate::run::{Event, RunId, State, Status};
use crate::store::{ConversationTurn, KnownItem, Original, Result};
use crate::telemetry::metrics;

/// What to do with an item whose id is already known.
#[derive(Debug, PartialEq)]
enum Repeat {
    Duplicate,
    Redrive,
    /// It died before any model call, so it may start afresh, corrected or not.
    Readmit,
    Conflict,
}

impl Worker {
    /// Admissions share a commit, except that those of one conversation or group go in order.
    pub(super) async fn admit_all(
        self: &Arc<Self>,
        queue: &str,
        deliveries: Vec<Inbound>,
    ) -> Result<()> {
        metrics::ITEMS_RECEIVED.add([queue], deliveries.len() as u64);
        let (mut lines, mut line_of) = (Vec::<Vec<Arrival>>::new(), HashMap::new());
        for delivery in deliveries {
            let arrival = self.parse(queue, delivery).await?;
            let line = match arrival.group.as_ref().or(arrival.conversation()) {
                Some(key) => *line_of.entry(key.clone()).or_insert(lines.len()),
                None => lines.len(),
            };
            lines.resize_with(lines.len().max(line + 1), Vec::new);
            lines[line].push(arrival);
        }
        let in_order = async |line: Vec<Arrival>| {
            for arrival in line {
                self.admit(arrival).await?;
            }
            Result::Ok(())
        };
        try_join_all(lines.into_iter().map(in_order)).await?;
        // At full speed a disk can fill between two of the watcher's looks.
        let _ = self.check_disk();
        Ok(())
    }

    /// Does for a run that was dead on arrival what moving its dead letter back would do.
    pub(super) async fn admit_again(self: &Arc<Self>, dead: &State) -> Result<bool> {
        let Some(Original { body, properties }) =
            self.store.original(dead.id, &dead.item.id).await?
        else {
            return Ok(false);
        };
        let delivery = Inbound {
            death: Some(DeathMark { run: dead.id, death: dead.deaths }),
            ..Inbound::stored(body, properties)
        };
        self.admit(self.parse(&dead.queue, delivery).await?).await.map(|()| true)
    }

    /// A write is refused if what it was decided on has changed; the decision is then made again.
    async fn admit(self: &Arc<Self>, mut arrival: Arrival) -> Result<()> {
        // Most items are new, so the write comes before any lookup.
        if self.admit_new(&arrival).await? {
            return Ok(());
        }
        loop {
            let Some(known) = self.store.item(arrival.key.clone()).await? else {
                match self.admit_new(&arrival).await? {
                    true => return Ok(()),
                    false => continue,
                }
            };
            let state = self.load(known.run).await?;
            // The fingerprint leaves the group's key out, so the run is asked.
            let has_other_group = state
                .items()
                .any(|item| item.id == arrival.item.id && item.group_key != arrival.item.group_key);
            let is_same = !has_other_group && self.is_same(&arrival, &known).await?;
            let settled = match repeat(&arrival, &state, is_same) {
                Repeat::Duplicate => {
                    Box::pin(self.reply_again(&state, &arrival.item)).await?;
                    metrics::ITEMS_DUPLICATE.add([&arrival.key.queue], 1);
                    tracing::info!(queue = arrival.key.queue, item = arrival.item.id, run = %state.id, "duplicate dropped");
                    true
                }
                Repeat::Redrive => Box::pin(self.redrive_run(state)).await?,
                // It died alone, and now belongs in a group. It stays known by its dead run.
                Repeat::Readmit if arrival.group.is_some() && arrival.refusal.is_none() => {
                    arrival.key.variant += "member";
                    false
                }
                Repeat::Readmit => {
                    let latest = self.latest_in_conversation(&arrival).await?;
                    self.start_run(&arrival, state, latest).await?
                }
                Repeat::Conflict => {
                    arrival.set_aside(known.run);
                    false
                }
            };
            if settled {
                return Ok(());
            }
        }
    }

    async fn admit_new(self: &Arc<Self>, arrival: &Arrival) -> Result<bool> {
        if let Some(key) = arrival.group.as_ref().filter(|_| arrival.refusal.is_none()) {
            return Box::pin(self.admit_member(arrival, key)).await;
        }
        let latest = self.latest_in_conversation(arrival).await?;
        let message = match latest {
            Some(Latest::Open(_)) => self.as_message(arrival).await?,
            _ => None,
        };
        match (latest, message) {
            (Some(Latest::Open(state)), Some((message, hide))) => {
                let item = arrival.new_item(state.id, false);
                self.post(*state, message, item, hide).await
            }
            // A follow-up whose hide cannot be read dies by itself, and leaves the conversation as it was.
            (latest, _) => self.start_run(arrival, State::new(new_run_id()), latest).await,
        }
    }

    /// Admits the item to a new run, or afresh to the run that it died in.
    async fn start_run(
        self: &Arc<Self>,
        arrival: &Arrival,
        state: State,
        latest: Option<Latest>,
    ) -> Result<bool> {
        let (run, queue, replaces) = (state.id, &arrival.key.queue, state.seq > 0);
        let Some((digest, plan)) = self.plans.current(queue) else { return Ok(true) };
        let link = latest.as_ref().map(Latest::link);
        let continues =
            if link.is_some_and(|link| link.run == run) { state.continues } else { link };
        let mut journal = Journal::new(self, state);
        journal.record(Event::Admitted {
            queue: queue.clone(),
            item: arrival.item.clone(),
            plan: digest.clone(),
            continues,
        });
        arrival.attach(&mut journal, replaces);
        if let Some(id) = arrival.conversation()
            && !matches!(latest, Some(Latest::Open(_)))
        {
            journal.with.conversation = Some(ConversationTurn {
                queue: queue.clone(),
                id: id.clone(),
                after: link.map(|link| link.run),
            });
        }
        if let Some(failure) = &arrival.refusal {
            journal.dead_letter(&plan, failure.clone()).await?;
        }
        journal.commit_and_schedule().await
    }

    async fn is_same(&self, arrival: &Arrival, known: &KnownItem) -> Result<bool> {
        let (Some(new), Some(old)) = (&arrival.item.hide_id, &known.hide_id) else {
            return Ok(
                arrival.fingerprint == known.fingerprint && arrival.item.hide_id == known.hide_id
            );
        };
        if arrival.fingerprint != known.fingerprint || new == old {
            return Ok(arrival.fingerprint == known.fingerprint);
        }
        let new = match &arrival.inline_hide {
            Some(hide) => Some(hide.info.clone()),
            None => self.store.hide(new).await?,
        };
        Ok(new.zip(self.store.hide(old).await?).is_some_and(|(new, old)| new.digest == old.digest))
    }
}

pub(super) fn new_run_id() -> RunId {
    RunId(crate::system::id::fresh().as_u128())
}

fn repeat(arrival: &Arrival, run: &State, is_same: bool) -> Repeat {
    let is_dead = run.status == Status::Dead;
    let is_current_letter =
        is_dead && arrival.death == Some(DeathMark { run: run.id, death: run.deaths });
    let is_stale_letter =
        arrival.death.is_some_and(|mark| mark.run == run.id) && !is_current_letter;
    // The broker gave it out again before our acknowledgement got there, and it would die the same way.
    let is_echo = arrival.redelivered
        && (arrival.refusal.is_some() || run.group.is_some())
        && !is_current_letter;
    let is_joined = arrival.item.id != run.item.id || run.group.is_some();
    match (is_same, is_dead && run.model_calls == 0) {
        (true, _) if is_stale_letter || is_echo => Repeat::Duplicate,
        (_, true) if !is_joined => Repeat::Readmit,
        (true, died_early) if died_early || is_current_letter => Repeat::Redrive,
        (true, _) => Repeat::Duplicate,
        (false, _) => Repeat::Conflict,
    }
}
