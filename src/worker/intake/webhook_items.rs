//! The item that one route makes of a webhook's event.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::mapping::{self, Body, Mapped};
use super::reading::{Reader, Refusal, item_of};
use crate::broker::Inbound;
use crate::config::{Mapping, Webhook, WebhookRoute};
use crate::data::digest;
use crate::data::item::{Fallbacks, Parsed};
use crate::data::json::Object;
use crate::data::limits::Limits;
use crate::data::traceparent::{TRACEPARENT, TraceParent};
use crate::run::Reason;

/// A verified request, apart from its body. Part of the store's format, within a `Note`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WebhookEvent {
    pub event_type: String,
    /// GitLab has two names for each type, and a route may use either.
    pub other_type: Option<String>,
    /// The sender's own id for it, which a repeat shares.
    pub delivery_id: String,
    pub traceparent: Option<TraceParent>,
    /// By their names in lower case, and without credentials.
    pub headers: Object,
}

impl WebhookEvent {
    pub fn is_taken_by(&self, route: &WebhookRoute) -> bool {
        let is_named = |wanted: &String| {
            *wanted == self.event_type || Some(wanted) == self.other_type.as_ref()
        };
        route.event_type.as_ref().is_none_or(is_named)
    }

    /// leather's definitions gather by this id, so two events with one body must not share it.
    pub(super) fn hide_id(&self, webhook: &Webhook, body_digest: &str) -> String {
        let name = digest::of_json(json!([webhook.name, self.delivery_id, body_digest]));
        format!("hide_{}", &name[..32])
    }
}

/// Goes with a body that could not be mapped, so that a redrive can try again.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    webhook: String,
    queue: String,
    route: String,
    event: WebhookEvent,
}

impl Note {
    pub fn is_for(&self, reader: &Reader) -> bool {
        self.queue == reader.queue
    }

    pub fn read_again(&self, reader: &Reader, body: &[u8]) -> Result<Option<Parsed>, Refusal> {
        let Self { webhook: name, queue, event, .. } = self;
        let is_route = |route: &&WebhookRoute| {
            route.queue == *queue && route.name == self.route && event.is_taken_by(route)
        };
        let webhook = reader.webhooks.iter().find(|webhook| webhook.name == *name);
        let Some((webhook, route)) =
            webhook.and_then(|webhook| Some((webhook, webhook.routes.iter().find(is_route)?)))
        else {
            let detail = format!("the webhook `{name}` has no route for this event to `{queue}`");
            return Err(Refusal::new(Reason::TemplateError, detail));
        };
        let hide_id = &event.hide_id(webhook, &digest::of(body));
        let limits = reader.limits;
        let leg = Leg { webhook, route, event, hide_id, curing: reader.curing, limits };
        let body = leg.body(body);
        let Some(mapped) = leg.item(&body)? else { return Ok(None) };
        item_of(mapped, body, Fallbacks::default(), limits).map(Some)
    }
}

/// One event, on one route.
pub(super) struct Leg<'a> {
    pub webhook: &'a Webhook,
    pub route: &'a WebhookRoute,
    pub event: &'a WebhookEvent,
    /// Of the event's whole body.
    pub hide_id: &'a str,
    pub curing: &'a str,
    pub limits: &'a Limits,
}

impl Leg<'_> {
    pub fn usual_id(&self) -> String {
        let parts = [&*self.webhook.name, &self.event.delivery_id, &self.route.name];
        let id = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":");
        if id.len() > self.limits.id_bytes { digest::of(id.as_bytes()) } else { id }
    }

    /// `None` when the route's `when` rejects the event. Without a `text`, the hide is the body.
    pub fn item(&self, body: &Body) -> Result<Option<Mapped>, Refusal> {
        let mut fields = self.usual_fields()?;
        let Some(block) = &self.route.item else {
            return Ok(Some(Mapped { fields, text: None, has_file: body.is_file(false) }));
        };
        let mapped = mapping::apply(block, body, self.variables(block), self.limits);
        let mapped = mapped.map_err(|refusal| Refusal {
            id: refusal.id.or_else(|| Some(self.usual_id())),
            ..refusal
        });
        let Some(Mapped { fields: mut set, text, has_file }) = mapped? else { return Ok(None) };
        let mut payload = self.usual_payload();
        // With an id of its own, the item must be the same whichever delivery brings it.
        if set.contains_key("id") {
            fields.shift_remove("correlation_id");
            payload.retain(|name, _| !["delivery_id", "hide_id"].contains(&name.as_str()));
        }
        if let Some(serde_json::Value::Object(own)) = set.shift_remove("payload") {
            payload.extend(own);
        }
        fields.extend(set);
        fields.insert("payload".into(), payload.into());
        Ok(Some(Mapped { fields, text, has_file }))
    }

    /// The event as a message that intake maps by itself.
    pub fn as_message(&self, body: &[u8]) -> Inbound {
        message(&self.webhook.name, self.route, self.event, body)
    }

    fn usual_payload(&self) -> Object {
        let fields = [
            ("source", &*self.webhook.source),
            ("webhook", &self.webhook.name),
            ("event_type", &self.event.event_type),
            ("delivery_id", &self.event.delivery_id),
            ("hide_id", self.hide_id),
            ("curing", self.curing),
        ];
        Object::from_iter(fields.map(|(name, value)| (name.to_owned(), json!(value))))
    }

    fn usual_fields(&self) -> Result<Object, Refusal> {
        let mut variables = self.usual_payload();
        variables.insert("correlation_id".into(), json!(self.hide_id));
        let group_key = self.route.group_key.as_ref().map(|key| key.render(&variables)).transpose();
        let group_key = group_key.map_err(|cause| Refusal::new(Reason::TemplateError, cause))?;
        let first = self.webhook.routes.iter().find(|route| self.event.is_taken_by(route));
        let fields = [
            ("id", json!(self.usual_id())),
            ("hide_kind", json!(first.and_then(|route| route.hide_kind.as_ref()))),
            ("correlation_id", json!(self.hide_id)),
            ("group_key", json!(group_key)),
            ("curing_name", json!(self.curing)),
            ("payload", self.usual_payload().into()),
            (TRACEPARENT, json!(self.event.traceparent)),
        ];
        Ok(Object::from_iter(fields.map(|(name, value)| (name.to_owned(), value))))
    }

    pub fn body<'a>(&self, body: &'a [u8]) -> Body<'a> {
        Body::of(body, &Object::from_iter([("properties".into(), self.properties())]))
    }

    fn properties(&self) -> serde_json::Value {
        json!({
            "message_id": self.event.delivery_id,
            "type": self.event.event_type,
            "content_type": self.event.headers.get("content-type"),
        })
    }

    fn variables(&self, block: &Mapping) -> Object {
        // In HTTP a name has no case, so it is there however the templates write it.
        let mut headers = self.event.headers.clone();
        for (name, value) in &self.event.headers {
            headers.extend(block.spellings(name).map(|name| (name.to_owned(), value.clone())));
        }
        Object::from_iter([
            ("headers".into(), headers.into()),
            ("properties".into(), self.properties()),
            ("exchange".into(), json!(self.webhook.name)),
            ("routing_key".into(), json!(self.event.event_type)),
            ("event_type".into(), json!(self.event.event_type)),
            ("delivery_id".into(), json!(self.event.delivery_id)),
        ])
    }
}

pub fn message(webhook: &str, route: &WebhookRoute, event: &WebhookEvent, body: &[u8]) -> Inbound {
    let note = Note {
        webhook: webhook.to_owned(),
        queue: route.queue.clone(),
        route: route.name.clone(),
        event: event.clone(),
    };
    Inbound::of_webhook(body.to_vec(), &json!(note).to_string())
}
