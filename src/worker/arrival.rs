//! Reads a delivery into an item, or into the reason why it cannot run.

use super::Worker;
use super::journal::Journal;
use crate::broker::{DeathMark, Inbound};
use crate::data::item::{self, Fallbacks, Item, MAX_HOPS};
use crate::data::{digest, text};
use crate::run::{Failure, Reason, RunId};
use crate::store::{ItemKey, KnownItem, NewHide, NewItem, Original, Result};
use crate::system::clock;

/// A delivery, parsed.
pub(super) struct Arrival {
    pub key: ItemKey,
    pub item: Item,
    /// The key of its fan-in group, if its queue gathers them.
    pub group: Option<String>,
    pub fingerprint: String,
    pub inline_hide: Option<NewHide>,
    /// Why it cannot run, if it cannot.
    pub refusal: Option<Failure>,
    original: Original,
    pub redelivered: bool,
    pub death: Option<DeathMark>,
}

impl Worker {
    pub(super) async fn parse(&self, queue: &str, delivery: Inbound) -> Result<Arrival> {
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
}

impl Arrival {
    pub fn conversation(&self) -> Option<&String> {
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

    pub fn new_item(&self, run: RunId, replaces: bool) -> NewItem {
        let known = KnownItem {
            run,
            fingerprint: self.fingerprint.clone(),
            hide_id: self.item.hide_id.clone(),
            at: clock::now(),
        };
        NewItem { key: self.key.clone(), known, replaces, original: Some(self.original.clone()) }
    }

    /// Gives an item whose id is taken a key of its own, under which it is dead-lettered.
    pub fn set_aside(&mut self, owner: RunId) {
        self.key.variant +=
            &digest::of_json(serde_json::json!([self.fingerprint, self.item.hide_id]));
        let detail = format!(
            "the id {} belongs to {owner}, whose input differs",
            text::head(&self.item.id, 255)
        );
        self.refusal.get_or_insert_with(|| Failure::new(Reason::IdConflict, detail));
    }
}
