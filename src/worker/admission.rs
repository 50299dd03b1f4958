//! Admission: decides what a delivery is, and commits that. From then on the store owns it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::Worker;
use super::journal::Journal;
use crate::broker::{DeathMark, Delivery};
use crate::item::{self, Fallbacks, Item, MAX_HOPS};
use crate::run::{Earlier, Event, Failure, Incoming, Reason, RunId, State, Status};
use crate::store::{
    ConversationTurn, ItemKey, KnownItem, NewHide, NewItem, Original, Result, Row, RunHead,
};
use crate::telemetry::metrics;
use crate::{clock, digest, text};

/// A delivery, parsed.
pub(super) struct Arrival {
    pub key: ItemKey,
    pub item: Item,
    /// The key of its fan-in group, if its queue gathers them.
    group: Option<String>,
    fingerprint: String,
    inline_hide: Option<NewHide>,
    /// Why it cannot run, if it cannot.
    refusal: Option<Failure>,
    original: Original,
    redelivered: bool,
    death: Option<DeathMark>,
}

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
        deliveries: Vec<Delivery>,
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
        let delivery = Delivery {
            death: Some(DeathMark { run: dead.id, death: dead.deaths }),
            ..Delivery::stored(body, properties)
        };
        self.admit(self.parse(&dead.queue, delivery).await?).await.map(|()| true)
    }

    async fn parse(&self, queue: &str, delivery: Delivery) -> Result<Arrival> {
        // A dead letter that had no id of its own is known by the one that was minted for it.
        let dead = match delivery.death {
            Some(mark) => self.store.run(mark.run).await?.filter(|run| run.queue == queue),
            None => None,
        };
        let fallbacks = Fallbacks {
            id: delivery.message_id.as_deref().filter(|id| !id.is_empty()).or(dead
                .as_ref()
                .map(|run| delivery.joined_item.as_deref().unwrap_or(&run.item_id))),
            correlation_id: delivery.correlation_id.as_deref(),
        };
        let (mut item, inline_hide, fingerprint, refusal) = match item::parse(
            &delivery.body,
            fallbacks,
            &self.settings.limits,
        ) {
            Ok(item::Parsed { mut item, inline_hide }) => {
                item.reply_to.clone_from(&delivery.reply_to);
                let cycle = format!(
                    "the item has passed through more than {MAX_HOPS} curings, so they form a cycle"
                );
                let refusal =
                    (item.hops > MAX_HOPS).then(|| Failure::new(Reason::TooManyHops, cycle));
                let (hide, fingerprint) = (
                    inline_hide.map(|text| NewHide::of_text(text, item.hide_kind.clone())),
                    item.fingerprint(),
                );
                (item, hide, fingerprint, refusal)
            }
            Err(invalid) => {
                let id = invalid.id.unwrap_or_else(item::mint_id);
                let reason = if invalid.too_large { Reason::TooLarge } else { Reason::Malformed };
                let item = Item {
                    correlation_id: delivery
                        .correlation_id
                        .clone()
                        .filter(|id| !id.is_empty())
                        .unwrap_or(id.clone()),
                    id,
                    reply_to: delivery.reply_to.clone(),
                    ..Item::default()
                };
                (item, None, digest::of(&delivery.body), Some(Failure::new(reason, invalid.detail)))
            }
        };
        self.join_trace(&mut item, delivery.traceparent);
        Ok(Arrival {
            key: ItemKey::of_owner(queue.to_owned(), item.id.clone()),
            group: self.group_key(queue, &item),
            item,
            fingerprint,
            inline_hide,
            refusal,
            original: Original { body: delivery.body, properties: delivery.properties },
            redelivered: delivery.redelivered,
            death: delivery.death,
        })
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
            let settled = match repeat(&arrival, &state, self.is_same(&arrival, &known).await?) {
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
        if let Some(unfinished) = latest.as_ref().filter(|run| !run.status.has_ended()) {
            return match self.as_message(arrival).await? {
                Some((message, hide)) => {
                    let item = arrival.new_item(unfinished.id, false);
                    self.post(unfinished, message, item, hide).await
                }
                // It dies by itself, and leaves the conversation as it was.
                None => self.start_run(arrival, State::new(new_run_id()), latest).await,
            };
        }
        self.start_run(arrival, State::new(new_run_id()), latest).await
    }

    async fn latest_in_conversation(&self, arrival: &Arrival) -> Result<Option<RunHead>> {
        let Some(id) = arrival.conversation() else { return Ok(None) };
        let Some(run) = self.store.conversation(&arrival.key.queue, id).await? else {
            return Ok(None);
        };
        let head = self.store.run(run).await?;
        if head.is_none() {
            // The run has expired, so the conversation starts anew.
            self.store
                .remove(vec![Row::Conversation {
                    queue: arrival.key.queue.clone(),
                    id: id.clone(),
                    run,
                }])
                .await?;
        }
        Ok(head)
    }

    /// A follow-up's message is its hide, or else its payload. `None` when the hide cannot be read.
    async fn as_message(&self, arrival: &Arrival) -> Result<Option<(Incoming, Option<NewHide>)>> {
        let (hide_id, hide) = match (&arrival.inline_hide, &arrival.item.hide_id) {
            (Some(hide), _) => (hide.id.clone(), Some(hide.clone())),
            (None, Some(id)) if self.check_hide(id).await?.is_none() => (id.clone(), None),
            (None, Some(_)) => return Ok(None),
            (None, None) => {
                let hide =
                    NewHide::of_text(serde_json::json!(arrival.item.payload).to_string(), None);
                (hide.id.clone(), Some(hide))
            }
        };
        Ok(Some((
            Incoming { id: arrival.item.id.clone(), hide_id, item: Some(arrival.item.clone()) },
            hide,
        )))
    }

    /// Admits the item to a new run, or afresh to the run that it died in.
    async fn start_run(
        self: &Arc<Self>,
        arrival: &Arrival,
        state: State,
        latest: Option<RunHead>,
    ) -> Result<bool> {
        let (run, queue, replaces) = (state.id, &arrival.key.queue, state.seq > 0);
        let Some((digest, plan)) = self.plans.current(queue) else { return Ok(true) };
        let continues = match &latest {
            Some(latest) if latest.id == run => state.continues,
            latest => latest.as_ref().map(|latest| Earlier { run: latest.id, seq: latest.seq }),
        };
        let mut journal = Journal::new(self, state);
        journal.record(Event::Admitted {
            queue: queue.clone(),
            item: arrival.item.clone(),
            plan: digest.clone(),
            continues,
        });
        arrival.attach(&mut journal, replaces);
        if let Some(id) = arrival
            .conversation()
            .filter(|_| latest.as_ref().is_none_or(|latest| latest.status.has_ended()))
        {
            journal.with.conversation = Some(ConversationTurn {
                queue: queue.clone(),
                id: id.clone(),
                after: latest.map(|run| run.id),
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
    RunId(crate::id::fresh().as_u128())
}

impl Arrival {
    fn conversation(&self) -> Option<&String> {
        self.item.conversation_id.as_ref().filter(|_| self.refusal.is_none())
    }

    /// Adds the item's key, its message and its hide to the run's next commit.
    pub fn attach(&self, journal: &mut Journal, replaces: bool) {
        journal.with.item = Some(self.new_item(journal.state.id, replaces));
        match &self.inline_hide {
            Some(hide) => journal.with.hides.push(hide.clone()),
            None => journal
                .with
                .used_hides
                .extend(self.item.hide_id.clone().map(|id| (id, clock::now()))),
        }
    }

    fn new_item(&self, run: RunId, replaces: bool) -> NewItem {
        let known = KnownItem {
            run,
            fingerprint: self.fingerprint.clone(),
            hide_id: self.item.hide_id.clone(),
            at: clock::now(),
        };
        NewItem { key: self.key.clone(), known, replaces, original: Some(self.original.clone()) }
    }

    /// Gives an item whose id is taken a key of its own, under which it is dead-lettered.
    fn set_aside(&mut self, owner: RunId) {
        self.key.variant +=
            &digest::of_json(serde_json::json!([self.fingerprint, self.item.hide_id]));
        let detail = format!(
            "the id {} belongs to {owner}, whose input differs",
            text::head(&self.item.id, 255)
        );
        self.refusal.get_or_insert_with(|| Failure::new(Reason::IdConflict, detail));
    }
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
