//! Reads a delivery into an item, or into the reason why it cannot run.

use super::Intake;
use super::reading::{Opened, Reader, Refusal};
use crate::broker::{DeathMark, Inbound};
use crate::config::{CollectBy, Inlet, Plan, Settings};
use crate::data::item::{self, Fallbacks, Invalid, Item, MAX_HOPS, Parsed};
use crate::data::{digest, moment, text};
use crate::run::{Failure, Reason, RunId};
use crate::store::{
    Attachments, AuditEntry, ItemKey, KnownItem, NewHide, NewItem, Original, Queued, Result,
};
use crate::system::clock::{self, Millis};
use crate::telemetry::traces;
use crate::worker::plans::NamedPlan;

/// A delivery, parsed.
#[derive(Clone)]
pub struct Arrival {
    pub key: ItemKey,
    pub item: Item,
    /// The queue's plan when the item arrived, which is the one that it is admitted under.
    pub plan: Option<NamedPlan>,
    /// The key of the item's fan-in group, if its queue gathers them.
    pub group: Option<String>,
    /// Until when the item is held, if that is still to come.
    pub not_before: Option<Millis>,
    pub fingerprint: String,
    pub inline_hide: Option<NewHide>,
    pub inline_files: Vec<NewHide>,
    /// Why the item cannot run, if it cannot.
    pub refusal: Option<Failure>,
    original: Original,
    pub redelivered: bool,
    pub death: Option<DeathMark>,
    /// For a dead letter that an operator redrives.
    pub audit: Option<Box<AuditEntry>>,
}

/// What a delivery's body comes to.
struct Content {
    item: Item,
    fingerprint: String,
    inline_hide: Option<NewHide>,
    inline_files: Vec<NewHide>,
    refusal: Option<Failure>,
}

/// Reads a body that must be an item as it stands.
pub fn decode(
    body: &[u8],
    fallbacks: Fallbacks<'_>,
    settings: &Settings,
) -> std::result::Result<Parsed, Invalid> {
    item::parse(body, fallbacks, &settings.limits)
}

impl Intake {
    pub(super) fn reader<'a>(&'a self, queue: &'a str, today: Option<&'a NamedPlan>) -> Reader<'a> {
        Reader {
            queue,
            curing: today.map_or("", |today| &today.plan.curing),
            mapping: today.and_then(|today| today.plan.inlet.mapping.as_ref()),
            webhooks: &self.webhooks,
            limits: &self.settings.limits,
        }
    }

    /// What admission would make of a message on an embedded queue, and the stored hides that this names.
    pub async fn item_in(
        &self,
        queue: &str,
        message: Queued,
    ) -> Result<Option<(Item, Vec<String>)>> {
        let inbound = Inbound::embedded(message.id, message.body);
        let arrival = self.read_arrival(queue, Opened::new(inbound, &self.settings.limits)).await?;
        Ok(arrival.map(|arrival| {
            let stored = arrival.stored_hides().cloned().collect();
            (arrival.item, stored)
        }))
    }

    /// `None` for a message that a `when` rejects.
    pub(super) async fn read_arrival(
        &self,
        queue: &str,
        message: Opened,
    ) -> Result<Option<Arrival>> {
        let inbound = &message.inbound;
        // A dead letter that had no id of its own is known by the one that was minted for it.
        let dead = match inbound.death {
            Some(mark) => self.store.run(mark.run).await?.filter(|run| run.queue == queue),
            None => None,
        };
        let minted_id =
            dead.as_ref().map(|run| inbound.joined_item.as_deref().unwrap_or(&run.item_id));
        let plan = self.plans.current(queue);
        let Content { mut item, fingerprint, inline_hide, inline_files, mut refusal } =
            match self.reader(queue, plan.as_ref()).read(&message, minted_id) {
                Ok(Some(parsed)) => Content::of_item(parsed, inbound),
                Ok(None) => return Ok(None),
                Err(refusal) => Content::of_refusal(refusal, inbound),
            };
        let inbound = message.inbound;
        // Tracing is decided once, here, because an output's bytes may depend on the journal alone.
        item.traceparent = item.traceparent.or(inbound.traceparent);
        if let Some(settings) = &self.settings.traces {
            traces::sample(settings.sampler, &mut item);
        }
        let mut not_before = None;
        if let Some(today) = plan.as_ref().filter(|_| refusal.is_none()) {
            match place(&today.plan.inlet, &mut item) {
                Ok(until) => not_before = until,
                Err(cause) => refusal = Some(Failure::new(Reason::TemplateError, cause)),
            }
        }
        Ok(Some(Arrival {
            not_before,
            key: ItemKey::of_owner(queue.to_owned(), item.id.clone()),
            group: plan.as_ref().and_then(|today| group_key(&today.plan, &item)),
            plan,
            item,
            fingerprint,
            inline_hide,
            inline_files,
            refusal,
            original: Original { body: inbound.body.into(), properties: inbound.properties },
            redelivered: inbound.redelivered,
            death: inbound.death,
            audit: None,
        }))
    }
}

impl Content {
    fn of_item(Parsed { mut item, inline_hide, inline_files }: Parsed, inbound: &Inbound) -> Self {
        item.reply_to.clone_from(&inbound.reply_to);
        item.hops = item.hops.max(inbound.hops);
        let cycle = || {
            format!(
                "the item has passed through more than {MAX_HOPS} curings, so they form a cycle"
            )
        };
        let refusal = if item.hops > MAX_HOPS {
            Some(Failure::new(Reason::TooManyHops, cycle()))
        } else if inbound.cannot_be_answered {
            let detail = "its `correlation_id` or `reply_to` is not UTF-8, so no reply could be matched to it";
            Some(Failure::new(Reason::Malformed, detail))
        } else {
            None
        };
        let hide_id = item.hide_id.as_deref().unwrap_or_default();
        let new_hide =
            |text: String| NewHide::of_content_id(hide_id, text.into(), item.hide_kind.clone());
        Self {
            refusal,
            inline_hide: inline_hide.map(new_hide),
            inline_files: Vec::from_iter(
                inline_files.into_iter().map(|new| NewHide::of_file(&new.file, new.bytes)),
            ),
            fingerprint: item.fingerprint(),
            item,
        }
    }

    fn of_refusal(Refusal { failure, id }: Refusal, inbound: &Inbound) -> Self {
        let id = id.unwrap_or_else(item::mint_id);
        let correlation_id = inbound.correlation_id.clone().filter(|id| !id.is_empty());
        Self {
            item: Item {
                correlation_id: correlation_id.unwrap_or_else(|| id.clone()),
                id,
                reply_to: inbound.reply_to.clone(),
                ..Item::default()
            },
            fingerprint: digest::of(&inbound.body),
            inline_hide: None,
            inline_files: Vec::new(),
            refusal: Some(failure),
        }
    }
}

/// Gives the item its tenant, and says until when it is held.
fn place(inlet: &Inlet, item: &mut Item) -> std::result::Result<Option<Millis>, String> {
    item.tenant = inlet.tenant_of(&item.payload)?;
    held_until(inlet, item).map_err(|cause| format!("in `not_before`, {cause}"))
}

/// `None` for an item that is due. A template that gives nothing holds nothing.
fn held_until(inlet: &Inlet, item: &Item) -> std::result::Result<Option<Millis>, String> {
    let written = inlet.not_before_of(&item.payload)?.unwrap_or_default();
    if written.trim().is_empty() {
        return Ok(None);
    }
    let until = moment::parse(&written).ok_or_else(|| {
        format!("the value is neither a time such as {} nor seconds since 1970", moment::EXAMPLE)
    })?;
    Ok((until > clock::now()).then_some(until))
}

fn group_key(plan: &Plan, item: &Item) -> Option<String> {
    let named = match plan.collect?.by {
        CollectBy::CorrelationId => None,
        CollectBy::HideId => item.hide_ids().next(),
        CollectBy::CuringName => item.curing_name.as_ref(),
    };
    Some(item.group_key.as_ref().or(named).unwrap_or(&item.correlation_id).clone())
}

impl Arrival {
    /// An item that cannot run belongs to no conversation, and a held one does not until its time.
    pub fn conversation(&self) -> Option<String> {
        let is_outside = self.refusal.is_some() || self.not_before.is_some();
        if is_outside { None } else { self.item.conversation_key() }
    }

    /// An item that cannot run joins no group.
    pub fn group_to_join(&self) -> Option<&String> {
        if self.refusal.is_some() { None } else { self.group.as_ref() }
    }

    /// Adds the item's key, its message and its hides to the run's next commit.
    pub fn attach(&self, attachments: &mut Attachments, run: RunId, replaces: bool) {
        attachments.item = Some(self.new_item(run, replaces));
        attachments.audit.clone_from(&self.audit);
        attachments.hides.extend(self.inline_hides().cloned());
        attachments.used_hides.extend(self.stored_hides().map(|id| (id.clone(), clock::now())));
    }

    pub fn inline_hides(&self) -> impl Iterator<Item = &NewHide> {
        self.inline_hide.iter().chain(&self.inline_files)
    }

    fn stored_hides(&self) -> impl Iterator<Item = &String> {
        self.item.hide_ids().filter(|id| self.inline_hides().all(|hide| hide.id != **id))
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

    /// Has the item dead-lettered under a key of its own, since what it would repeat, join or
    /// continue cannot be read.
    pub fn refuse_for_bad_record(&mut self, cause: &str) {
        self.key.variant += "unreadable";
        let detail = format!("what the store holds for this item is unreadable: {cause}");
        self.refusal.get_or_insert_with(|| Failure::new(Reason::HideUnreadable, detail));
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
