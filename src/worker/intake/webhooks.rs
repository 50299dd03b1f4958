//! A verified webhook becomes one hide and an item for each route, in one commit.

use serde::Serialize;
use serde_json::json;

use super::Intake;
use crate::config::{Webhook, WebhookRoute};
use crate::data::json::Object;
use crate::data::traceparent::{TRACEPARENT, TraceParent};
use crate::data::{digest, json};
use crate::store::{NewHide, Queued, WriteBatch};
use crate::worker::request_error::{RequestError, check_id};

pub struct Posted {
    pub event_type: String,
    /// The sender's own id for it, which a repeat shares.
    pub delivery_id: Option<String>,
    pub traceparent: Option<TraceParent>,
    pub body: Vec<u8>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "WebhookAccepted")]
pub struct Accepted {
    hide_id: String,
    /// Those of the first route.
    curing: String,
    queue: String,
    routes: Vec<Leg>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Leg {
    id: String,
    curing: String,
    queue: String,
}

impl Intake {
    /// `None` when no route takes the event.
    pub async fn accept_webhook(
        &self,
        webhook: &Webhook,
        posted: Posted,
    ) -> Result<Option<Accepted>, RequestError> {
        let takes = |route: &&WebhookRoute| {
            route.event_type.as_ref().is_none_or(|wanted| *wanted == posted.event_type)
        };
        let routes: Vec<_> = webhook.routes.iter().filter(takes).collect();
        let Some(first) = routes.first() else { return Ok(None) };
        let delivery_id =
            posted.delivery_id.unwrap_or_else(|| crate::system::id::fresh().to_string());
        check_id("the delivery id", &delivery_id, &self.settings.limits)?;
        if !posted.event_type.is_empty() {
            check_id("the event type", &posted.event_type, &self.settings.limits)?;
        }
        self.queues.check_disk()?;
        self.hides.check_size(posted.body.len() as u64)?;

        let mut hide = NewHide::of_bytes(posted.body, first.hide_kind.clone());
        // leather's definitions gather by this id, so two events with one body must not share it.
        hide.id = format!(
            "hide_{}",
            &digest::of_json(json!([webhook.name, delivery_id, hide.info.digest]))[..32]
        );
        let payload = Object::from_iter(
            [
                ("source", &webhook.source),
                ("webhook", &webhook.name),
                ("event_type", &posted.event_type),
                ("delivery_id", &delivery_id),
                ("hide_id", &hide.id),
            ]
            .map(|(name, value)| (name.to_owned(), json!(value))),
        );
        let mut legs = Vec::new();
        let mut messages = Vec::new();
        let mut reservations = Vec::new();
        for route in &routes {
            reservations.push(self.queues.reserve(&route.queue).await?);
            let leg = self.leg(webhook, route, &delivery_id);
            let message = message(&leg, route, &hide, payload.clone(), posted.traceparent)?;
            messages.push((leg.queue.clone(), message));
            legs.push(leg);
        }
        let accepted = Accepted {
            hide_id: hide.id.clone(),
            curing: legs[0].curing.clone(),
            queue: legs[0].queue.clone(),
            routes: legs,
        };
        let batch = WriteBatch { messages, hides: vec![hide], ..WriteBatch::default() };
        self.queues.enqueue_embedded(batch).await?;
        Ok(Some(accepted))
    }

    fn leg(&self, webhook: &Webhook, route: &WebhookRoute, delivery_id: &str) -> Leg {
        let parts = [&*webhook.name, delivery_id, &route.name];
        let id = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":");
        Leg {
            id: if id.len() > self.settings.limits.id_bytes {
                digest::of(id.as_bytes())
            } else {
                id
            },
            curing: self
                .plans
                .current(&route.queue)
                .map(|today| today.plan.curing.clone())
                .unwrap_or_default(),
            queue: route.queue.clone(),
        }
    }
}

fn message(
    leg: &Leg,
    route: &WebhookRoute,
    hide: &NewHide,
    mut payload: Object,
    traceparent: Option<TraceParent>,
) -> Result<Queued, RequestError> {
    payload.insert("curing".into(), json!(leg.curing));
    let mut variables = payload.clone();
    variables.insert("correlation_id".into(), json!(hide.id));
    let group_key = route
        .group_key
        .as_ref()
        .map(|key| key.render(&variables))
        .transpose()
        .map_err(RequestError::Invalid)?;
    let item = json!({
        "id": leg.id,
        "hide_id": hide.id,
        "hide_kind": hide.info.kind,
        "correlation_id": hide.id,
        "group_key": group_key,
        "curing_name": leg.curing,
        "payload": payload,
        TRACEPARENT: traceparent,
    });
    Ok(Queued { id: leg.id.clone(), body: json::to_bytes(&item) })
}
