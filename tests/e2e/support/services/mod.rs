//! OpenAI's and Anthropic's services: what they refuse, and how they reply.
//!
//! Rules that hold on every server apply to any model. A name that starts with `gpt-` or `claude-`
//! adds those of its maker and of that model.

mod chat;
mod files;
mod messages;
mod responses;
mod schemas;

use serde_json::{Value, json};

pub use self::files::files_in;
use super::{Reply, Request};

/// What the model does.
pub enum Move {
    Say(String),
    Call(&'static str, Value),
    /// The service answers with this instead.
    Fail(Reply),
}

/// A request, whatever its protocol.
pub struct Seen<'a> {
    /// Those that it may call.
    pub tools: Vec<&'a str>,
    pub results: Vec<&'a str>,
    /// The last text or result.
    pub newest: &'a str,
    /// The schema of structured output, or null.
    pub schema: &'a Value,
}

impl Seen<'_> {
    pub fn can_call(&self, tool: &str) -> bool {
        self.tools.contains(&tool)
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Exchange {
    pub path: String,
    pub request: Value,
    pub status: u16,
    pub reply: String,
}

impl Exchange {
    pub fn of(request: &Request, reply: &Reply) -> Self {
        let (status, body) = reply.status_and_body();
        Self {
            path: request.uri.path().into(),
            request: request.json(),
            status,
            reply: body.into(),
        }
    }
}

/// What is wrong with a request, in the service's words.
type Verdict = Result<(), String>;

struct Service {
    check: fn(&Value) -> Verdict,
    see: fn(&Value) -> Seen<'_>,
    /// The whole reply with this text or call.
    reply: fn(&Value, &Move) -> Value,
    /// The events of a whole reply.
    events: fn(&Value) -> Vec<Value>,
}

fn service_for(request: &Request) -> Service {
    match request.uri.path().rsplit('/').next() {
        Some("messages") => messages::SERVICE,
        Some("responses") => responses::SERVICE,
        _ => chat::SERVICE,
    }
}

pub fn refusal(request: &Request, body: &Value) -> Option<Reply> {
    let message = (service_for(request).check)(body).and_then(|()| files::check(body)).err()?;
    let status = if message.contains("not persisted") { 404 } else { 400 };
    let error = json!({"type": "invalid_request_error", "message": message});
    Some(Reply::new(status, json!({"type": "error", "error": error}).to_string()))
}

pub fn serve(request: &Request, script: impl Fn(&Seen) -> Move) -> Reply {
    let body = request.json();
    if let Some(refusal) = refusal(request, &body) {
        return refusal;
    }
    let service = service_for(request);
    let whole = match script(&(service.see)(&body)) {
        Move::Fail(reply) => return reply,
        made => (service.reply)(&body, &made),
    };
    if body["stream"] != true {
        return Reply::json(&whole);
    }
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let stream: String = (service.events)(&whole).iter().map(frame).collect();
    Reply::new(200, stream).header("content-type", "text/event-stream")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content that has files is a list, whose last part is its text.
fn string(value: &Value) -> &str {
    list(value).last().map_or(value, |part| &part["text"]).as_str().unwrap_or_default()
}

fn refuse_if(is_wrong: bool, words: impl Into<String>) -> Verdict {
    if is_wrong { Err(words.into()) } else { Ok(()) }
}

/// The first field of `value` that is not among the words of `known`.
fn unknown_field<'a>(value: &'a Value, known: &str) -> Option<&'a String> {
    value.as_object()?.keys().find(|field| !known.split(' ').any(|one| one == *field))
}
