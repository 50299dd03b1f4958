//! What parsing and body building show alone. The daemon's part is in `tests/e2e/providers`.

mod anthropic;
mod binding;
mod circuit;
mod errors;
mod properties;
mod replies;
mod requests;
mod responses;
mod schemas;
mod streams;
mod switches;
mod thinking;
mod windows;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::adapt::remedy_for;
use super::fault::{self, Fault};
use super::protocol::{Remedy, named};
use super::wire::{self, Outgoing};
use super::{Delta, stream};
use crate::config::{Model, Protocol, Quirks, Schema};
use crate::data::limits::Limits;
use crate::run::{Message, Reply, Request, ToolSpec};

fn whole(protocol: Protocol, body: &Value) -> Result<Reply, Fault> {
    wire::reply(named(protocol), &wire::parse(body.to_string().as_bytes(), 128)?)
}

fn completion(message: Value, finish_reason: &str) -> Reply {
    let body = json!({"choices": [{"message": message, "finish_reason": finish_reason}]});
    whole(Protocol::Openai, &body).unwrap()
}

fn streamed_in(protocol: Protocol, parts: &[&[u8]]) -> (Result<Reply, Fault>, Vec<Delta>) {
    let deltas = Mutex::new(Vec::new());
    let limits = Limits::default();
    let parts: Vec<_> = parts.iter().map(|part| Ok(Bytes::copy_from_slice(part))).collect();
    let listener =
        |delta| deltas.lock().unwrap().extend(Some(delta).filter(|it| *it != Delta::Progress));
    let read = stream::read(
        named(protocol),
        futures_util::stream::iter(parts),
        Duration::from_secs(60),
        &limits,
        &listener,
    );
    let body =
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(read);
    (body.and_then(|body| wire::reply(named(protocol), &body)), deltas.into_inner().unwrap())
}

fn streamed(protocol: Protocol, text: &str) -> Result<Reply, Fault> {
    streamed_in(protocol, &[text.as_bytes()]).0
}

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// The next request after `reply`, which the provider `maker` gave, and its calls' results.
fn after(reply: Reply) -> Request {
    let reply = Arc::new(Reply { provider: "maker".into(), ..reply });
    let results = reply.calls.iter().map(|call| Message::Tool {
        files: Vec::new(),
        call_id: call.id.clone(),
        text: "done".into(),
        failed: false,
    });
    let messages = [Message::user("Help"), Message::Assistant(reply.clone())];
    Request {
        substitutes: Default::default(),
        file_bytes: Default::default(),
        model: Model {
            provider: "maker".into(),
            name: None,
            context_window: 32_768,
            learns_window: false,
            max_output_tokens: 4096,
            output_follows_window: false,
            temperature: None,
            reasoning_effort: None,
            thinking: None,
        },
        system: "You sort tickets.".into(),
        messages: messages.into_iter().chain(results).collect(),
        tools: vec![ToolSpec {
            name: "ping".into(),
            description: "Pings.".into(),
            parameters: Schema::unchecked(json!({})),
        }],
        withheld_tools: Vec::new(),
        output_schema: None,
        is_correction: false,
        required_tools: Vec::new(),
        max_tokens: 4096,
        input_tokens: 100,
        is_doubled: false,
        is_final: false,
        governance_failure: None,
        now: 0,
    }
}

fn body(protocol: Protocol, provider: &str, request: &Request, quirks: Quirks) -> Value {
    Outgoing { request, protocol, provider, model: "m", stream: false, quirks }
        .body(&Default::default())
}

/// What follows when `maker` answers `request` with a 400 that `said` this.
fn remedy(protocol: Protocol, request: &Request, quirks: Quirks, said: &str) -> Option<Remedy> {
    let outgoing =
        Outgoing { request, protocol, provider: "maker", model: "m", stream: false, quirks };
    let fault = fault::of_response(400, &Default::default(), said.as_bytes());
    remedy_for(&fault, &outgoing, &Default::default())
}

/// The quirks after each of these rejections in turn, if each has some.
fn learned(protocol: Protocol, request: &Request, rejections: &[&str]) -> Option<Quirks> {
    rejections.iter().try_fold(Quirks::default(), |quirks, said| {
        match remedy(protocol, request, quirks, said)? {
            Remedy::Quirks(next) => Some(next),
            _ => None,
        }
    })
}

fn calling(name: &str, arguments: Value) -> Value {
    json!({"tool_calls": [{"id": "call_1", "function": {"name": name, "arguments": arguments}}]})
}
