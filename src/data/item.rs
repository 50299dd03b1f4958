//! Reading a QueueItem.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use crate::data::file::{FileRef, NewFile};
use crate::data::inline::Inline;
use crate::data::json::{self, Object, is_default};
use crate::data::limits::Limits;
use crate::data::payload::Payload;
use crate::data::traceparent::{TRACEPARENT, TraceParent};
use crate::data::{digest, hide, text};
use crate::system::in_flight;

/// An item that has passed through more curings than this is in a cycle.
pub const MAX_HOPS: u32 = 32;

/// Counts the hops of a body that a route has shaped, which has no field for them.
pub const HOPS_HEADER: &str = "x-currier-hops";

/// The fields that an item may have, beside `hide`, `hide_id` and `payload`.
const ENVELOPE_FIELDS: [&str; 11] = [
    "id",
    "correlation_id",
    "conversation_id",
    "group_key",
    "hide_kind",
    "curing_name",
    "agent_name",
    "hops",
    "enqueued_at",
    "attempt_count",
    TRACEPARENT,
];

const UNKNOWN_FIELDS_NAMED: usize = 8;

/// An item as the journal keeps it: an inline hide has become a `hide_id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub hide_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hide_kind: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<FileRef>,
    #[serde(skip_serializing_if = "Payload::is_empty")]
    pub payload: Payload,
    pub correlation_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub conversation_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub curing_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hops: u32,
    /// Outranks the curing's `collect_by`.
    #[serde(skip_serializing_if = "is_default")]
    pub group_key: Option<String>,
    /// The AMQP property.
    #[serde(skip_serializing_if = "is_default")]
    pub reply_to: Option<String>,
    /// The producer's span. It is no part of the item's identity.
    #[serde(skip_serializing_if = "is_default")]
    pub traceparent: Option<TraceParent>,
    /// The item's run makes spans of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub is_traced: bool,
    /// From the curing's `tenant`, or from the parent. No producer can set it.
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
}

/// A message on a queue. `null` equals absent. Unknown fields are ignored beside a hide or a payload.
#[derive(schemars::JsonSchema)]
pub struct QueueItem {
    /// The dedup key within a queue.
    id: Option<String>,
    hide_id: Option<String>,
    /// Stored on admission.
    #[schemars(with = "Option<Inline>")]
    hide: Inline,
    hide_kind: Option<String>,
    /// Template variables.
    #[schemars(with = "Option<Object>")]
    payload: Option<Payload>,
    correlation_id: Option<String>,
    conversation_id: Option<String>,
    group_key: Option<String>,
    // currier writes these three itself, so the API's schema does not offer them to producers.
    #[schemars(skip)]
    curing_name: Option<String>,
    #[schemars(skip)]
    hops: Option<u32>,
    #[schemars(skip)]
    traceparent: Option<TraceParent>,
}

/// What stands in for fields that the body leaves out.
#[derive(Default, Clone, Copy)]
pub struct Fallbacks<'a> {
    pub id: Option<&'a str>,
    pub correlation_id: Option<&'a str>,
}

#[derive(Debug)]
pub struct Parsed {
    pub item: Item,
    /// With one, the item's `hide_id` is that of its content.
    pub inline_hide: Option<String>,
    pub inline_files: Vec<NewFile>,
}

/// Why a body is not an item. The detail never quotes a value of the body.
#[derive(Debug, Clone, PartialEq)]
pub struct Invalid {
    pub too_large: bool,
    pub detail: String,
    /// The item's id, when it got far enough to have one.
    pub id: Option<String>,
}

impl Invalid {
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self { too_large: false, detail: detail.into(), id: None }
    }

    pub(super) fn within(self, place: &str) -> Self {
        Self { detail: format!("in {place}, {}", self.detail), ..self }
    }

    pub(super) fn too_large(what: &str, limit: usize, setting: &str) -> Self {
        let detail = format!("{what} is past the limit of {limit} (limits.{setting})");
        Self { too_large: true, detail, id: None }
    }
}

pub fn mint_id() -> String {
    format!("item_{}", crate::system::id::fresh().simple())
}

pub fn parse(body: &[u8], fallbacks: Fallbacks, limits: &Limits) -> Result<Parsed, Invalid> {
    let mut id = fallbacks.id.filter(|id| !id.is_empty()).map(str::to_owned);
    parse_noting_id(body, &mut id, fallbacks, limits).map_err(|invalid| Invalid { id, ..invalid })
}

fn parse_noting_id(
    body: &[u8],
    id: &mut Option<String>,
    fallbacks: Fallbacks,
    limits: &Limits,
) -> Result<Parsed, Invalid> {
    check_size(body, limits)?;
    let body =
        text::decode(body).ok_or_else(|| Invalid::malformed("the body is not UTF-8 text"))?;
    let fields = Fields::parse(&body, limits)?;
    *id = fields.id("id")?.or(id.take());
    check_json(&body, limits)?;
    let parsed = QueueItem::read(&fields, id.clone())?.complete(fallbacks);
    if !parsed.item.has_input() && !fields.has("payload") {
        fields.refuse_unknown()?;
    }
    Ok(parsed)
}

/// An item of fields that a mapping has made, which are held to the same limits as a producer's.
pub fn of_fields(fields: Object, fallbacks: Fallbacks, limits: &Limits) -> Result<Parsed, Invalid> {
    let body = json::to_bytes(&fields);
    drop(fields);
    parse(&body, fallbacks, limits)
}

pub fn check_size(body: &[u8], limits: &Limits) -> Result<(), Invalid> {
    if body.len() > limits.item_bytes {
        let what = format!("the item's size of {} bytes", body.len());
        return Err(Invalid::too_large(&what, limits.item_bytes, "item_bytes"));
    }
    Ok(())
}

/// What passes is fit for `json::parse_trusted`.
pub fn check_json(body: &str, limits: &Limits) -> Result<(), Invalid> {
    if !json::depth_within(body.as_bytes(), limits.json_depth) {
        return Err(Invalid::too_large("the item's JSON nesting", limits.json_depth, "json_depth"));
    }
    if json::has_reserved_key(body.as_bytes()) {
        return Err(Invalid::malformed(format!("the key `{}` is reserved", json::RESERVED_KEY)));
    }
    Ok(())
}

pub fn check_hide(bytes: usize, limits: &Limits) -> Result<(), Invalid> {
    if bytes > limits.hide_bytes {
        let what = format!("the hide's size of {bytes} bytes");
        return Err(Invalid::too_large(&what, limits.hide_bytes, "hide_bytes"));
    }
    Ok(())
}

impl Parsed {
    pub fn with_hide(self, text: String, limits: &Limits) -> Result<Self, Invalid> {
        check_hide(text.len(), limits)?;
        let hide_id = Some(hide::id_for(&digest::of(text.as_bytes())));
        Ok(Self { item: Item { hide_id, ..self.item }, inline_hide: Some(text), ..self })
    }

    pub fn with_file(mut self, new: NewFile, limits: &Limits) -> Result<Self, Invalid> {
        check_hide(new.bytes.len(), limits)?;
        self.item.files.push(new.file.clone());
        self.inline_files.push(new);
        Ok(self)
    }
}

impl QueueItem {
    /// Reads field by field, so that a fault names its field and quotes no value.
    fn read(fields: &Fields, id: Option<String>) -> Result<Self, Invalid> {
        let hide = Inline::read(fields, fields.limits)?;
        Ok(Self {
            id,
            hide_id: if hide.text.is_some() { None } else { fields.id("hide_id")? },
            hide,
            hide_kind: fields.id("hide_kind")?,
            payload: fields.payload()?,
            correlation_id: fields.id("correlation_id")?,
            conversation_id: fields.id("conversation_id")?,
            curing_name: fields.id("curing_name")?,
            hops: fields.get("hops", "a whole number")?,
            group_key: fields.id("group_key")?,
            traceparent: fields.get(TRACEPARENT, "a traceparent").unwrap_or_default(),
        })
    }

    /// Fills in what the message left out, and names an inline hide by its content.
    fn complete(self, fallbacks: Fallbacks) -> Parsed {
        let id = self.id.unwrap_or_else(mint_id);
        let fallback_correlation = fallbacks.correlation_id.filter(|id| !id.is_empty());
        let item = Item {
            hide_id: match &self.hide.text {
                Some(text) => Some(hide::id_for(&digest::of(text.as_bytes()))),
                None => self.hide_id,
            },
            hide_kind: self.hide_kind,
            files: self.hide.files,
            payload: self.payload.unwrap_or_default(),
            correlation_id: self
                .correlation_id
                .unwrap_or_else(|| fallback_correlation.unwrap_or(&id).to_owned()),
            conversation_id: self.conversation_id,
            curing_name: self.curing_name,
            hops: self.hops.unwrap_or_default(),
            group_key: self.group_key,
            reply_to: None,
            traceparent: self.traceparent,
            is_traced: false,
            tenant: None,
            id,
        };
        Parsed { item, inline_hide: self.hide.text, inline_files: self.hide.new_files }
    }
}

/// Sets the field in a body that is an item, unless that would take it past the limit.
pub fn with_traceparent(body: Vec<u8>, parent: TraceParent, limits: &Limits) -> Vec<u8> {
    let extended = text::decode(&body).and_then(|text| {
        let open = text.trim_end().strip_suffix('}')?.trim_end();
        let comma = if open.ends_with('{') { "" } else { "," };
        // Of two fields with one name, the last counts.
        Some(format!(r#"{open}{comma}"{TRACEPARENT}":"{parent}"}}"#))
    });
    extended.filter(|text| text.len() <= limits.item_bytes).map_or(body, String::into_bytes)
}

pub(super) struct Fields<'a> {
    raw: HashMap<String, &'a RawValue>,
    limits: &'a Limits,
}

impl<'a> Fields<'a> {
    fn parse(body: &'a str, limits: &'a Limits) -> Result<Self, Invalid> {
        match serde_json::from_str(body) {
            Ok(raw) => Ok(Self { raw, limits }),
            Err(error) if error.is_data() => {
                Err(Invalid::malformed("the body is not a JSON object"))
            }
            Err(error) => Err(Invalid::malformed(format!("the body is not JSON: {error}"))),
        }
    }

    /// `None` unless `raw` is an object.
    pub fn within(raw: &'a RawValue, limits: &'a Limits) -> Option<Self> {
        Self::parse(raw.get(), limits).ok()
    }

    pub fn get<T: Deserialize<'a>>(
        &self,
        name: &str,
        expected: &str,
    ) -> Result<Option<T>, Invalid> {
        let Some(raw) = self.raw.get(name) else { return Ok(None) };
        json::parse_trusted(raw.get().as_bytes()).map_err(|error| {
            Invalid::malformed(if error.is_data() || !raw.get().starts_with(['{', '"']) {
                format!("`{name}` must be {expected}")
            } else {
                format!("`{name}` is not valid JSON: {error}")
            })
        })
    }

    fn payload(&self) -> Result<Option<Payload>, Invalid> {
        let bytes = self.raw.get("payload").map_or(0, |raw| raw.get().len());
        in_flight::expanding(bytes, || {
            Ok(self.get("payload", "an object")?.map(|fields| Payload::new(fields, bytes)))
        })
    }

    fn has(&self, name: &str) -> bool {
        self.raw.get(name).is_some_and(|raw| raw.get() != "null")
    }

    /// In a body with no input of ours, other fields are another system's, and no model would see them.
    fn refuse_unknown(&self) -> Result<(), Invalid> {
        let is_unknown = |name: &&String| {
            self.has(name) && *name != "hide_id" && !ENVELOPE_FIELDS.contains(&name.as_str())
        };
        let mut unknown: Vec<_> = self.raw.keys().filter(is_unknown).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        unknown.sort();
        let quoted = unknown.iter().map(|name| format!("`{}`", text::line(name, 40)));
        let mut names = quoted.take(UNKNOWN_FIELDS_NAMED).collect::<Vec<_>>().join(", ");
        if unknown.len() > UNKNOWN_FIELDS_NAMED {
            names += &format!(" and {} more", unknown.len() - UNKNOWN_FIELDS_NAMED);
        }
        Err(Invalid::malformed(format!(
            r#"the body has no `hide`, `hide_id` or `payload`, so no model would see its unknown fields: {names}; write the input as {{"hide": {{"text": "…"}}}}"#
        )))
    }

    /// A number counts as its text, and an empty string as absent.
    pub fn id(&self, name: &str) -> Result<Option<String>, Invalid> {
        let id = match self.raw.get(name).map(|raw| raw.get()) {
            Some(number) if number.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {
                Some(number.to_owned())
            }
            _ => self.get(name, "a string or a number")?,
        };
        match id {
            Some(id) if id.len() > self.limits.id_bytes => {
                let what = format!("the length of `{name}`, {} bytes,", id.len());
                Err(Invalid::too_large(&what, self.limits.id_bytes, "id_bytes"))
            }
            id => Ok(id.filter(|id| !id.is_empty())),
        }
    }
}

impl Item {
    /// The store's name for a conversation or a group of this item, which no other tenant's has.
    pub fn within_tenant(&self, name: &str) -> String {
        match &self.tenant {
            Some(tenant) => format!("{name}\0{tenant}"),
            None => name.to_owned(),
        }
    }

    pub fn conversation_key(&self) -> Option<String> {
        self.conversation_id.as_ref().map(|id| self.within_tenant(id))
    }

    pub fn has_input(&self) -> bool {
        self.hide_id.is_some() || !self.files.is_empty()
    }

    pub fn hide_ids(&self) -> impl Iterator<Item = &String> {
        self.hide_id.iter().chain(self.files.iter().map(|file| &file.hide_id))
    }

    /// Covers all that makes two items duplicates, except the hide's content.
    pub fn fingerprint(&self) -> String {
        in_flight::expanding(self.payload.text_bytes(), || {
            let payload = self.payload.fields().into();
            let mut parts = vec![payload, json!(self.correlation_id), json!(self.conversation_id)];
            parts.extend(self.files.iter().map(|file| json!(file)));
            digest::of_json(parts.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(body: &str) -> Result<Parsed, Invalid> {
        parse(body.as_bytes(), Fallbacks::default(), &Limits::default())
    }

    #[test]
    fn null_is_absent_and_a_number_is_its_text() {
        let body = r#"{"id": 12345678901234567890123, "payload": null, "hide": null, "hide_id": "", "x": null}"#;
        let item = parsed(&format!("\u{feff}{body}\r\n")).unwrap().item;
        let id = "12345678901234567890123".to_owned();
        assert_eq!(item, Item { id: id.clone(), correlation_id: id, ..Item::default() });
    }

    #[test]
    fn unknown_fields_are_ignored_beside_an_input() {
        for input in [r#""hide": {"text": "a"}"#, r#""hide_id": "h""#, r#""payload": {}"#] {
            assert!(parsed(&format!(r#"{{"x": 1, {input}}}"#)).is_ok(), "{input}");
        }
    }

    #[test]
    fn properties_stand_in_for_missing_fields() {
        let fallbacks = Fallbacks { id: Some("m"), correlation_id: Some("c") };
        let item = parse(b"{}", fallbacks, &Limits::default()).unwrap().item;
        assert_eq!((&*item.id, &*item.correlation_id), ("m", "c"));
    }

    #[test]
    fn refusals_name_the_cause_and_never_quote_the_body() {
        let deep = format!(r#"{{"payload":{{"a":{}{}}}}}"#, "[".repeat(127), "]".repeat(127));
        let long = format!(r#"{{"id":"{}"}}"#, "x".repeat(256));
        for (body, cause) in [
            ("private", "not JSON"),
            (r#"["private"]"#, "not a JSON object"),
            (r#"{"payload": "private"}"#, "`payload` must be an object"),
            (r#"{"hide": "private"}"#, "`hide` must be"),
            (r#"{"hide": {"txt": "private"}}"#, "`hide` must be"),
            (r#"{"id": ["private"]}"#, "`id` must be"),
            (r#"{"id": "m", "text": "private"}"#, "its unknown fields: `text`"),
            (r#"{"pattern": "t", "data": {"a": "private"}, "payload": null}"#, "`data`, `pattern`"),
            (r#"{"id": "1", "source": "private", "hide_id": ""}"#, "fields: `source`"),
            (r#"{"group_key": {"a": "private"}}"#, "`group_key` must be"),
            (&long.replace("id", "group_key"), "`group_key`, 256 bytes"),
            (&deep, "limits.json_depth"),
            (&long, "limits.id_bytes"),
        ] {
            let detail = parsed(body).unwrap_err().detail;
            assert!(detail.contains(cause) && !detail.contains("private"), "{detail}");
        }
    }

    #[test]
    fn the_reserved_key_cannot_hide_depth_in_a_payload() {
        let key = json::RESERVED_KEY;
        for payload in [json!({"a": {key: "[[1]]"}}), json!({"a": 1, key: 1})] {
            assert!(parsed(&json!({"payload": payload}).to_string()).is_err());
        }
        assert!(
            parsed(&json!({"hide": {"text": json!({key: 1}).to_string()}}).to_string()).is_ok()
        );
    }

    #[test]
    fn the_deepest_item_allowed_survives_the_journal() {
        let body = format!(r#"{{"payload":{{"a":{}{}}}}}"#, "[".repeat(126), "]".repeat(126));
        let stored = [[parsed(&body).unwrap().item]];
        assert_eq!(
            json::parse_trusted::<[[Item; 1]; 1]>(&json::to_bytes(&stored)).unwrap(),
            stored
        );
    }

    #[test]
    fn key_order_does_not_change_the_fingerprint() {
        let print = |body| parsed(body).unwrap().item.fingerprint();
        assert_eq!(
            print(r#"{"id":1,"payload":{"a":1,"b":2}}"#),
            print(r#"{"id":1,"payload":{"b":2,"a":1}}"#)
        );
        assert_ne!(print(r#"{"id":1,"payload":{"a":1}}"#), print(r#"{"id":1,"payload":{"a":2}}"#));
    }
}
