//! Reading a response. Every field may be missing, null, or of another shape.

use serde_json::{Value, json};

use crate::provider::fault::{Fault, Kind};
use crate::provider::wire::{arguments, count, list, other_fields, text};
use crate::run::{Call, Finish, Reply, Usage};

pub fn reply(body: &Value) -> Result<Reply, Fault> {
    let finish = finish(body)?;
    let items = body["output"]
        .as_array()
        .ok_or_else(|| Fault::new(Kind::Failed, "a reply without output"))?;
    let mut reply = Reply { finish, usage: usage(&body["usage"]), ..Reply::default() };
    let mut thoughts = Vec::new();
    let mut layout = Vec::new();
    for item in items {
        match text(&item["type"]) {
            "function_call" if !text(&item["name"]).is_empty() => {
                reply.calls.push(call(item));
                layout.push(json!({"type": "function_call"}));
                continue;
            }
            // A function call without a name, or a result, would have no counterpart in the history.
            "function_call" | "function_call_output" | "" => continue,
            "message" if is_commentary(item) => thoughts.push(joined(&item["content"])),
            "reasoning" if list(&item["content"]).is_empty() => {
                thoughts.push(joined(&item["summary"]));
            }
            "reasoning" => thoughts.push(joined(&item["content"])),
            _ => {}
        }
        if list(&item["content"]).iter().any(|part| part["type"] == "refusal") {
            reply.finish = Finish::Refused;
        }
        layout.push(other_fields(item, &[]).into());
    }
    thoughts.retain(|thought| !thought.is_empty());
    reply.reasoning = thoughts.join("\n");
    reply.text = answer(items);
    reply.commentary = said_in(items.iter().filter(|item| is_commentary(item)), "\n");
    reply.echo.insert("output".into(), layout.into());
    Ok(reply)
}

pub fn answer(items: &[Value]) -> String {
    said_in(items.iter().filter(|item| !is_commentary(item)), "\n\n")
}

fn said_in<'a>(items: impl Iterator<Item = &'a Value>, separator: &str) -> String {
    let messages = items.filter(|item| item["type"] == "message");
    let texts = messages.map(|message| joined(&message["content"]));
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(separator)
}

/// Whether a message only says what the model is about to do.
pub fn is_commentary(message: &Value) -> bool {
    message["phase"] == "commentary"
}

/// The text of a string, or of a list of parts.
pub fn joined(content: &Value) -> String {
    let parts = list(content).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
    parts.chain([content]).map(text).collect()
}

fn finish(body: &Value) -> Result<Finish, Fault> {
    match (text(&body["status"]), text(&body["incomplete_details"]["reason"])) {
        ("completed" | "", _) => Ok(Finish::Stop),
        ("incomplete", "content_filter") => Ok(Finish::Refused),
        // Whatever else stopped it, the reply is no whole answer.
        ("incomplete", _) => Ok(Finish::Length),
        _ => Err(Fault::new(Kind::Failed, "a reply that failed or did not end")),
    }
}

fn call(item: &Value) -> Call {
    Call {
        id: text(&item["call_id"]).into(),
        name: text(&item["name"]).into(),
        arguments: arguments(&item["arguments"]),
        echo: other_fields(item, &["type", "call_id", "name", "arguments"]),
        is_cut: item["status"] == "incomplete",
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
        ..Usage::default()
    }
}
