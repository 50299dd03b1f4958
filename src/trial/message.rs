//! The messages that a queue would get of a body, for `queues try` and for a case.

use serde_json::json;

use crate::broker::Inbound;
use crate::config::Config;
use crate::config::cases::Envelope;
use crate::data::text;
use crate::worker::{WebhookEvent, webhook_message};

impl Envelope {
    /// The most bytes that its body may have, and the setting that says so.
    pub fn limit(&self, config: &Config) -> (usize, &'static str) {
        let is_it = |name: &str| Some(name) == self.webhook.as_deref();
        match config.webhooks.iter().find(|webhook| is_it(&webhook.name)) {
            Some(webhook) => (webhook.max_body_bytes, "the webhook's max_body_bytes"),
            None => (config.settings.limits.item_bytes, "limits.item_bytes"),
        }
    }
}

/// A webhook's event makes one for each of its routes to the queue. There is at least one.
pub fn messages(
    config: &Config,
    queue: &str,
    envelope: &Envelope,
    delivery_id: &str,
    body: Vec<u8>,
) -> Result<Vec<Inbound>, String> {
    let Some(name) = &envelope.webhook else {
        let exchange = envelope.exchange.as_deref().unwrap_or_default();
        let origin = [exchange, envelope.routing_key.as_deref().unwrap_or(queue)];
        return Ok(vec![Inbound::composed(body, origin, &envelope.properties, &envelope.headers)?]);
    };
    let Some(webhook) = config.webhooks.iter().find(|webhook| webhook.name == *name) else {
        let hint = text::suggestion(name, config.webhooks.iter().map(|it| it.name.as_str()));
        return Err(format!("there is no webhook {name}{hint}"));
    };
    let header = |(name, value): &(String, String)| (name.to_lowercase(), json!(value));
    let event = WebhookEvent {
        event_type: envelope.event_type.clone().unwrap_or_default(),
        delivery_id: delivery_id.into(),
        headers: envelope.headers.iter().map(header).collect(),
        ..WebhookEvent::default()
    };
    let routes = webhook.routes.iter().filter(|route| route.queue == queue);
    let messages: Vec<_> = (routes.filter(|route| event.is_taken_by(route)))
        .map(|route| webhook_message(name, route, &event, &body))
        .collect();
    if messages.is_empty() {
        return Err(format!("no route of {name} takes this type of event to {queue}"));
    }
    Ok(messages)
}
