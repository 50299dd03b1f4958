//! What a message comes to: an item, nothing, or a refusal. It contacts nothing.

use super::mapping::{self, BODY_NAME, Body, Mapped};
use super::webhook_items::Note;
use crate::broker::Inbound;
use crate::config::{Mapping, Webhook};
use crate::data::compressed;
use crate::data::file::NewFile;
use crate::data::item::{self, Fallbacks, Invalid, Parsed};
use crate::data::limits::Limits;
use crate::run::{Failure, Reason};

const POINTER: &str =
    "to take another system's messages as they are, give the curing an `item` block";

/// Why a message makes no item.
#[derive(Debug)]
pub struct Refusal {
    pub failure: Failure,
    /// The item's id, when it got far enough to have one.
    pub id: Option<String>,
}

impl Refusal {
    pub(super) fn new(reason: Reason, detail: impl AsRef<str>) -> Self {
        Self { failure: Failure::new(reason, detail), id: None }
    }
}

impl From<Invalid> for Refusal {
    fn from(Invalid { too_large, detail, id }: Invalid) -> Self {
        let reason = if too_large { Reason::TooLarge } else { Reason::Malformed };
        Self { failure: Failure::new(reason, detail), id }
    }
}

/// A message, with its body inflated if it was compressed.
pub struct Opened {
    pub inbound: Inbound,
    inflated: Result<Option<Vec<u8>>, Invalid>,
}

impl Opened {
    pub fn new(inbound: Inbound, limits: &Limits) -> Self {
        let inflated = match &inbound.compression {
            Some(mark) if inbound.body.len() <= limits.item_bytes => {
                compressed::inflate(&inbound.body, mark, limits.item_bytes)
            }
            _ => Ok(None),
        };
        Self { inbound, inflated }
    }

    /// What it holds in memory.
    pub fn bytes(&self) -> usize {
        let inflated = self.inflated.iter().flatten().map(Vec::len);
        self.inbound.body.len() + inflated.sum::<usize>()
    }

    fn body(&self) -> Result<&[u8], Invalid> {
        Ok(self.inflated.as_ref().map_err(Clone::clone)?.as_deref().unwrap_or(&self.inbound.body))
    }
}

/// Today's definitions, as far as they bear on one queue's messages.
pub struct Reader<'a> {
    pub queue: &'a str,
    pub curing: &'a str,
    pub mapping: Option<&'a Mapping>,
    pub webhooks: &'a [Webhook],
    pub limits: &'a Limits,
}

impl Reader<'_> {
    /// Whether the message's item depends on the definitions.
    pub fn maps(&self, inbound: &Inbound) -> bool {
        self.note_on(inbound).is_some() || (self.mapping.is_some() && !inbound.is_item)
    }

    /// `None` when a `when` rejects it. `spare_id` serves a message that has none of its own.
    pub fn read(
        &self,
        message: &Opened,
        spare_id: Option<&str>,
    ) -> Result<Option<Parsed>, Refusal> {
        let inbound = &message.inbound;
        let own_id = inbound.message_id.as_deref().filter(|id| !id.is_empty());
        let fallbacks = Fallbacks {
            id: own_id.or(spare_id),
            correlation_id: inbound.correlation_id.as_deref(),
        };
        self.read_with(message, fallbacks).map_err(|Refusal { failure, id }| Refusal {
            failure,
            id: id.or(fallbacks.id.map(str::to_owned)),
        })
    }

    fn read_with(&self, message: &Opened, fallbacks: Fallbacks) -> Result<Option<Parsed>, Refusal> {
        let inbound = &message.inbound;
        let body = message.body()?;
        if let Some(note) = self.note_on(inbound) {
            return note.read_again(self, body);
        }
        let Some(mapping) = self.mapping.filter(|_| !inbound.is_item) else {
            return item::parse(body, fallbacks, self.limits).map(Some).map_err(|mut invalid| {
                if !inbound.is_item && !invalid.too_large {
                    invalid.detail += &format!("; {POINTER}");
                }
                invalid.into()
            });
        };
        item::check_size(body, self.limits)?;
        let variables = inbound.variables(self.queue);
        let body = Body::of(body, &variables);
        let Some(mapped) = mapping::apply(mapping, &body, variables, self.limits)? else {
            return Ok(None);
        };
        item_of(mapped, body, fallbacks, self.limits).map(Some)
    }

    /// A curing that reads another's dead letters takes a webhook's like any other message.
    fn note_on(&self, inbound: &Inbound) -> Option<Note> {
        serde_json::from_str(inbound.webhook.as_ref()?).ok().filter(|note: &Note| note.is_for(self))
    }
}

/// Unless the block has given a text, the body is the item's text or its file.
pub(super) fn item_of(
    Mapped { fields, text, has_file }: Mapped,
    body: Body,
    fallbacks: Fallbacks,
    limits: &Limits,
) -> Result<Parsed, Refusal> {
    let mut parsed = item::of_fields(fields, fallbacks, limits)?;
    let id = Some(parsed.item.id.clone());
    let fill = || {
        if has_file {
            let file = NewFile::new(BODY_NAME, body.content_type.as_deref(), body.bytes.to_vec());
            parsed = parsed.with_file(file, limits)?;
        }
        match text {
            Some(text) => parsed.with_hide(text, limits),
            None if has_file => Ok(parsed),
            None => parsed.with_hide(body.text.ok_or_else(mapping::not_text)?.into_owned(), limits),
        }
    };
    fill().map_err(|invalid| Invalid { id, ..invalid }.into())
}
