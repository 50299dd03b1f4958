//! Assembling a streamed chat completion.

use serde_json::{Value, json};

use super::reply::content;
use crate::data::json::{Nesting, Object};
use crate::provider::stream::{Assembly, Delta, Listener};
use crate::provider::wire::{append, arguments, count, list, other_fields, text};

/// Fields that come in fragments. Any other is taken whole, the last time that it is given.
const FRAGMENTED: [&str; 6] =
    ["reasoning_content", "reasoning", "refusal", "text", "summary", "arguments"];

/// The loop refuses a reply with this many, so looking further back would only cost time.
const CALLS_SEARCHED: usize = 2048;

#[derive(Default)]
pub struct Chunks {
    message: Object,
    text: String,
    thinking: String,
    calls: Vec<PartialCall>,
    finish_reason: Option<String>,
    usage: Value,
    has_choice: bool,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    nesting: Nesting,
    /// The arguments end with the brace that closes them.
    is_complete: bool,
    others: Object,
    others_in_function: Object,
}

impl Assembly for Chunks {
    fn add(&mut self, chunk: &Value, listener: Listener) -> bool {
        let has_counts = |usage: &&Value| {
            count(&usage["prompt_tokens"]) + count(&usage["completion_tokens"]) > 0
        };
        if let Some(usage) =
            [&chunk["usage"], &chunk["x_groq"]["usage"]].into_iter().find(has_counts)
        {
            self.usage = usage.clone();
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        self.has_choice |= choice.is_object();
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            // A `stop` that trails a more telling reason must not hide it.
            if reason != "stop" || self.finish_reason.is_none() {
                self.finish_reason = Some(reason.to_owned());
            }
        }
        let (answer, thinking) = content(&delta["content"]);
        self.text += &answer;
        self.thinking += &thinking;
        let reasoning = [text(&delta["reasoning_content"]), text(&delta["reasoning"]), &thinking]
            .into_iter()
            .find(|part| !part.is_empty());
        if let Some(part) = reasoning {
            listener(Delta::Reasoning(part.to_owned()));
        }
        if !answer.is_empty() {
            listener(Delta::Text(answer));
        }
        for fragment in list(&delta["tool_calls"]) {
            self.add_call(fragment);
        }
        merge(&mut self.message, other_fields(delta, &["role", "content", "tool_calls"]));
        false
    }

    fn has_finish(&self) -> bool {
        self.finish_reason.is_some()
    }

    fn into_body(self: Box<Self>) -> Value {
        if !self.has_choice {
            return Value::Null;
        }
        let mut message = Value::Object(self.message);
        message["content"] = if self.thinking.is_empty() {
            self.text.into()
        } else {
            json!([{"type": "thinking", "thinking": [{"type": "text", "text": self.thinking}]}, {"type": "text", "text": self.text}])
        };
        message["tool_calls"] = self.calls.into_iter().map(PartialCall::into_value).collect();
        // With no reason given, it was the terminal event that ended the reply.
        json!({"choices": [{"message": message, "finish_reason": self.finish_reason.as_deref().unwrap_or("stop")}], "usage": self.usage})
    }
}

impl Chunks {
    /// Some servers give every call the index 0, and some give none an id, so neither tells alone.
    fn add_call(&mut self, fragment: &Value) {
        let index = fragment["index"].as_u64();
        let id = text(&fragment["id"]);
        let name = text(&fragment["function"]["name"]);
        let latest = |matches: &dyn Fn(&PartialCall) -> bool| {
            let at_index =
                |call: &PartialCall| index.zip(call.index).is_none_or(|(new, own)| new == own);
            self.calls
                .iter()
                .enumerate()
                .rev()
                .take(CALLS_SEARCHED)
                .find(|(_, call)| at_index(call) && matches(call))
        };
        let opens_call = |call: &PartialCall| match (
            id.is_empty() || call.id.is_empty(),
            name.is_empty() || call.name.is_empty(),
        ) {
            (_, true) => false,
            (false, _) if call.id != id => true,
            _ => {
                (call.name != name || !arguments(&fragment["function"]["arguments"]).is_empty())
                    && call.is_complete
            }
        };
        let continued =
            latest(&|call| !id.is_empty() && call.id == id).or_else(|| latest(&|_| true));
        let position = continued
            .filter(|(_, call)| !opens_call(call))
            .map_or(self.calls.len(), |(position, _)| position);
        if position == self.calls.len() {
            self.calls.push(PartialCall { index, ..PartialCall::default() });
        }
        let call = &mut self.calls[position];
        if call.id.is_empty() {
            id.clone_into(&mut call.id);
        }
        if call.name != name {
            call.name += name;
        }
        call.add_arguments(&arguments(&fragment["function"]["arguments"]));
        merge(&mut call.others, other_fields(fragment, &["index", "id", "type", "function"]));
        merge(
            &mut call.others_in_function,
            other_fields(&fragment["function"], &["name", "arguments"]),
        );
    }
}

impl PartialCall {
    /// Reads each byte once. Parsing the whole at each fragment would take quadratic time.
    fn add_arguments(&mut self, fragment: &str) {
        self.arguments += fragment;
        for byte in fragment.bytes() {
            self.nesting.read(byte);
        }
        if let Some(last) = fragment.trim_end().bytes().last() {
            self.is_complete = last == b'}' && self.nesting.is_closed();
        }
    }

    fn into_value(self) -> Value {
        let mut call = Value::Object(self.others);
        call["id"] = self.id.into();
        call["function"] = self.others_in_function.into();
        call["function"]["name"] = self.name.into();
        call["function"]["arguments"] = self.arguments.into();
        call
    }
}

fn merge(fields: &mut Object, fragments: Object) {
    for (name, fragment) in fragments {
        match (fields.get_mut(&name), fragment) {
            (_, Value::String(fragment)) if FRAGMENTED.contains(&name.as_str()) => {
                append(fields, &name, &fragment)
            }
            (Some(Value::Object(inner)), Value::Object(fragments)) => merge(inner, fragments),
            (Some(Value::Array(parts)), Value::Array(fragments)) => {
                for fragment in fragments {
                    add_part(parts, fragment);
                }
            }
            (Some(_), fragment) if fragment.is_null() || fragment == "" => {}
            (_, fragment) => {
                fields.insert(name, fragment);
            }
        }
    }
}

/// OpenRouter streams one reasoning block as many parts with the same type and index.
fn add_part(parts: &mut Vec<Value>, fragment: Value) {
    match (parts.last_mut(), fragment) {
        (Some(Value::Object(last)), Value::Object(fragment))
            if !fragment.contains_key("data")
                && fragment.contains_key("type")
                && ["type", "index"].iter().all(|key| last.get(*key) == fragment.get(*key)) =>
        {
            merge(last, fragment);
        }
        (_, fragment) => parts.push(fragment),
    }
}
