//! Reading a Messages reply.

use serde_json::{Value, json};

use crate::provider::fault::{Fault, Kind};
use crate::provider::wire::{arguments, count, other_fields, text};
use crate::run::{Call, Finish, Reply, Usage};

pub fn reply(body: &Value) -> Result<Reply, Fault> {
    let blocks = body["content"]
        .as_array()
        .ok_or_else(|| Fault::new(Kind::Failed, "a reply without content"))?;
    let mut reply = Reply {
        finish: finish(text(&body["stop_reason"])),
        usage: usage(&body["usage"]),
        ..Reply::default()
    };
    let mut layout = Vec::new();
    let mut has_opaque_block = false;
    for block in blocks.iter().filter(|block| block.is_object()) {
        match text(&block["type"]) {
            "tool_use" if text(&block["name"]).is_empty() => {}
            "tool_use" => {
                reply.calls.push(call(block));
                layout.push(json!({"type": "tool_use"}));
            }
            "text" => {
                reply.text += text(&block["text"]);
                layout.push(block.clone());
            }
            _ => {
                reply.reasoning += text(&block["thinking"]);
                has_opaque_block = true;
                layout.push(block.clone());
            }
        }
    }
    if has_opaque_block {
        reply.echo.insert("content".into(), layout.into());
    }
    Ok(reply)
}

fn call(block: &Value) -> Call {
    Call {
        id: text(&block["id"]).into(),
        name: text(&block["name"]).into(),
        arguments: arguments(&block["input"]),
        echo: other_fields(block, &["type", "id", "name", "input"]),
        is_cut: false,
    }
}

fn finish(reason: &str) -> Finish {
    match reason {
        "end_turn" | "tool_use" | "stop_sequence" => Finish::Stop,
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Finish::Length,
        "schema_enforcement_failed" => Finish::Malformed,
        "refusal" => Finish::Refused,
        other => Finish::Other(crate::data::text::head(other, 40).to_owned()),
    }
}

/// Anthropic counts cached tokens apart from the input; we count them in it.
fn usage(usage: &Value) -> Usage {
    let cached_tokens = count(&usage["cache_read_input_tokens"]);
    let cache_write_tokens = count(&usage["cache_creation_input_tokens"]);
    Usage {
        input_tokens: count(&usage["input_tokens"]) + cached_tokens + cache_write_tokens,
        output_tokens: count(&usage["output_tokens"]),
        cached_tokens,
        cache_write_tokens,
        reasoning_tokens: count(&usage["output_tokens_details"]["thinking_tokens"]),
        ..Usage::default()
    }
}
