//! The index from what runs name to those runs, and from hides and senders to the messages that name them.
//!
//! A back end derives it from the events and messages that it is given, so no writer can leave a link out.

use std::collections::{BTreeSet, HashMap};

use serde_json::value::RawValue;

use super::{Queued, records};
use crate::data::{digest, packed, text};
use crate::run::{Link, RunId, Stamped};

/// What may keep a run that is over, as of one instant.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunHolds {
    /// A later run of its conversation links to it.
    pub is_continued: bool,
    /// A later stage, a child or a fork links to it.
    pub is_followed: bool,
    pub has_outputs: bool,
    /// An output of its own waits on an embedded queue.
    pub has_queued_output: bool,
    /// The queue of the conversation or group whose latest run it is.
    pub latest_in: Option<String>,
}

/// The same for a hide.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct HideHolds {
    pub is_linked: bool,
    /// A message on an embedded queue names it.
    pub is_queued: bool,
}

/// Part of the store's format. A name is kept only as its digest, and links to runs ascend with time.
pub fn key(link: &Link) -> u128 {
    let (kind, name) = match link {
        Link::Source(run) => return run.0,
        Link::Earlier(run) => return run.0 ^ (1 << 127),
        Link::Unknown => return u128::MAX,
        Link::Item(id) => ("item", id),
        Link::Correlation(id) => ("correlation", id),
        Link::Conversation(id) => ("conversation", id),
        Link::Hide(id) => ("hide", id),
        Link::Plan(digest) => ("plan", digest),
    };
    let mut hasher = digest::Hasher::new();
    for part in [kind, ":", name] {
        hasher.update(part.as_bytes());
    }
    hasher.finish_as_number()
}

pub fn hide_key(id: &str) -> u128 {
    key(&Link::Hide(id.to_owned()))
}

pub fn of_events(events: &[Stamped]) -> BTreeSet<Link> {
    events.iter().flat_map(|stamped| stamped.event.links()).collect()
}

/// For each event of one stored append, all the links that it can have led to. Those of its item's id are
/// among them, since retention may have freed the id.
pub fn of_stored(lines: &[u8]) -> impl Iterator<Item = Vec<Link>> {
    super::rules::Lines::split(lines).map(|line| {
        let Ok(Stamped { mut event, .. }) = records::event(line) else {
            return vec![Link::Unknown];
        };
        let mut links = event.links();
        links.extend(event.item_mut().map(|item| Link::Item(item.id.clone())));
        links
    })
}

type Fields<'a> = HashMap<String, &'a RawValue>;

/// The keys of the stored hides that a message names, and of the run that sent it.
pub fn of_message(message: &Queued) -> Vec<u128> {
    let mut keys = of_hides_in(&message.body);
    keys.extend(RunId::of_output(&message.id).map(|run| key(&Link::Source(run))));
    keys
}

/// Much cheaper than reading the message as an item.
fn of_hides_in(message: &[u8]) -> Vec<u128> {
    let body = packed::unpack(message).map_or(message, |(_, body)| body);
    let may_name_any = |body: &str| body.contains("hide_id") || body.contains("\\u00");
    let Some(body) = text::decode(body).filter(|body| may_name_any(body)) else {
        return Vec::new();
    };
    let item: Fields = serde_json::from_str(&body).unwrap_or_default();
    let hide: Fields = field(&item, "hide").unwrap_or_default();
    let files: Vec<Fields> = field(&hide, "files").unwrap_or_default();
    let is_inline = hide.get("text").is_some_and(|text| text.get() != "null");
    let namers = files.iter().chain((!is_inline).then_some(&item));
    let id_in = |namer: &Fields| {
        let as_number = || field::<serde_json::Number>(namer, "hide_id").map(|id| id.to_string());
        field::<String>(namer, "hide_id").or_else(as_number)
    };
    namers.filter_map(id_in).map(|id| hide_key(&id)).collect()
}

fn field<'a, T: serde::Deserialize<'a>>(fields: &Fields<'a>, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_start_of_the_digest_of_kind_and_name() {
        // printf hide:a | sha256sum
        assert_eq!(hide_key("a"), 0x8025455f72ceb22bf4338496b822e5d3);
    }

    #[test]
    fn a_message_names_the_hides_that_its_item_does_not_bring() {
        let named = |body: &[u8]| of_message(&Queued { id: String::new(), body: body.into() });
        let files = br#"{"hide_id": "a", "hide": {"text": "x", "files": [{"hide_id": "f"}, {}]}}"#;

        assert_eq!(named(br#"{"hide_id": "a", "payload": {"hide_id": "b"}}"#), [hide_key("a")]);
        assert_eq!(named(b"\xef\xbb\xbf{\"hide\\u005fid\": \"a\"}"), [hide_key("a")]);
        assert_eq!(named(files), [hide_key("f")]);
        assert_eq!(named(&packed::pack(b"properties", files)), [hide_key("f")]);
        assert_eq!(named(br#"{"hide_id": 17}"#), [hide_key("17")]);
        assert!(named(b"hide_id").is_empty());
    }
}
