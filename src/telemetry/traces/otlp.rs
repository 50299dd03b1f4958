//! Spans, and OTLP's JSON encoding of them.

use serde_json::{Value, json};

use crate::data::traceparent::TraceParent;
use crate::system::clock::Millis;

const STATUS_ERROR: u8 = 2;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Internal = 1,
    Client = 3,
}

pub struct Span {
    pub(super) id: TraceParent,
    pub(super) parent: Option<[u8; 8]>,
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) start: Millis,
    pub(super) end: Millis,
    pub(super) attributes: Vec<(&'static str, Value)>,
    pub(super) events: Vec<(Millis, String)>,
    pub(super) links: Vec<TraceParent>,
    /// A fixed word, for `error.type`.
    pub(super) error: Option<&'static str>,
}

impl Span {
    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.push((key, value.into()));
    }

    fn encode(&self) -> Value {
        let error = self.error.map(|error| ("error.type", error.into()));
        let event = |(at, name): &(_, String)| json!({"timeUnixNano": nanos(*at), "name": name});
        let mut span = json!({
            "name": self.name,
            "kind": self.kind as u8,
            "traceId": hex::encode(self.id.trace),
            "spanId": hex::encode(self.id.span),
            "startTimeUnixNano": nanos(self.start),
            // The clocks of a fleet differ.
            "endTimeUnixNano": nanos(self.end.max(self.start)),
            "attributes": attributes(self.attributes.iter().chain(&error)),
            "events": Vec::from_iter(self.events.iter().map(event)),
            "links": Vec::from_iter(self.links.iter().map(|link| {
                json!({"traceId": hex::encode(link.trace), "spanId": hex::encode(link.span)})
            })),
        });
        if let Some(parent) = self.parent {
            span["parentSpanId"] = hex::encode(parent).into();
        }
        if self.error.is_some() {
            span["status"] = json!({"code": STATUS_ERROR});
        }
        span
    }
}

/// An `ExportTraceServiceRequest`.
pub(super) fn request(service: &str, spans: &[Span]) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let resource = [("service.name", service.into()), ("service.version", version.into())];
    json!({"resourceSpans": [{
        "resource": {"attributes": attributes(resource.iter())},
        "scopeSpans": [{
            "scope": {"name": "currier", "version": version},
            "spans": Vec::from_iter(spans.iter().map(Span::encode)),
        }],
    }]})
}

fn attributes<'a>(pairs: impl Iterator<Item = &'a (&'static str, Value)>) -> Value {
    let present = pairs.filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

/// Integers of 64 bits travel as text.
fn any_value(value: &Value) -> Value {
    match value {
        Value::Bool(_) => json!({"boolValue": value}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => {
            json!({"intValue": number.as_i64().unwrap_or(i64::MAX).to_string()})
        }
        Value::Array(values) => {
            json!({"arrayValue": {"values": Vec::from_iter(values.iter().map(any_value))}})
        }
        _ => json!({"stringValue": value}),
    }
}

fn nanos(at: Millis) -> String {
    at.saturating_mul(1_000_000).to_string()
}
