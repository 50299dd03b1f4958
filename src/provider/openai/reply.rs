//! Reading a chat completion. Every field may be missing, null, or of another shape.

use serde_json::Value;

use crate::provider::fault::{Fault, Kind};
use crate::provider::wire::{arguments, count, list, other_fields, text};
use crate::run::{Call, Finish, Reply, Usage};

/// Fields that we read, or that servers send but refuse to take back.
const KNOWN_FIELDS: [&str; 7] =
    ["role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio"];

pub fn reply(body: &Value) -> Result<Reply, Fault> {
    let choice = &body["choices"][0];
    let message = &choice["message"];
    let finish = finish(choice);
    if finish == Finish::Error {
        return Err(Fault::new(Kind::Failed, "a reply that ended in an error"));
    }
    if !message.is_object() && !matches!(finish, Finish::Refused | Finish::Malformed) {
        return Err(Fault::new(Kind::Failed, "a reply without a message"));
    }
    let mut echo = other_fields(message, &KNOWN_FIELDS);
    let (answer, mut reasoning) = content(&message["content"]);
    if message["content"].is_array() && !reasoning.is_empty() {
        echo.insert("content".into(), message["content"].clone());
    }
    let fields = [text(&message["reasoning_content"]), text(&message["reasoning"])];
    if let Some(given) = fields.into_iter().find(|given| !given.is_empty()) {
        reasoning = given.to_owned();
    }
    let mut calls: Vec<_> = list(&message["tool_calls"]).iter().map(call).collect();
    if calls.is_empty() && message["function_call"].is_object() {
        calls.push(call(&serde_json::json!({"function": message["function_call"]})));
    }
    let answer = if answer.is_empty() { text(&message["refusal"]).to_owned() } else { answer };
    Ok(Reply {
        text: answer,
        calls,
        finish,
        reasoning,
        echo,
        usage: usage(&body["usage"]),
        ..Reply::default()
    })
}

fn finish(choice: &Value) -> Finish {
    let reason = text(&choice["finish_reason"]).to_lowercase();
    // Gemini adds the cause after a colon.
    match reason.split(':').next().unwrap_or_default() {
        _ if !text(&choice["message"]["refusal"]).is_empty() => Finish::Refused,
        _ if reason.contains("malformed_function_call") => Finish::Malformed,
        "stop" | "tool_calls" | "function_call" => Finish::Stop,
        "length" | "model_length" | "max_tokens" => Finish::Length,
        "refusal" | "content_filter" | "safety" | "recitation" | "prohibited_content"
        | "sensitive" => Finish::Refused,
        "error" | "abort" | "network_error" | "insufficient_system_resource" => Finish::Error,
        other => Finish::Other(crate::data::text::head(other, 40).to_owned()),
    }
}

/// The text and the thinking in a string or a list of parts. Other kinds of part are skipped.
pub fn content(content: &Value) -> (String, String) {
    let mut answer = text(content).to_owned();
    let mut thinking = String::new();
    for part in list(content) {
        match text(&part["type"]) {
            "text" => answer += text(&part["text"]),
            "thinking" => thinking += &self::content(&part["thinking"]).0,
            _ => answer += text(part),
        }
    }
    (answer, thinking)
}

fn call(call: &Value) -> Call {
    let function = &call["function"];
    let mut echo = other_fields(call, &["id", "type", "index", "function"]);
    let in_function = other_fields(function, &["name", "arguments"]);
    if !in_function.is_empty() {
        echo.insert("function".into(), in_function.into());
    }
    Call {
        id: text(&call["id"]).into(),
        name: text(&function["name"]).into(),
        arguments: arguments(&function["arguments"]),
        echo,
        is_cut: false,
    }
}

fn usage(usage: &Value) -> Usage {
    let input_tokens = count(&usage["prompt_tokens"]);
    let completion = count(&usage["completion_tokens"]);
    // Gemini leaves its thinking out of the completion's count, but bills it.
    let uncounted = if input_tokens > 0 {
        count(&usage["total_tokens"]).saturating_sub(input_tokens + completion)
    } else {
        0
    };
    Usage {
        input_tokens,
        output_tokens: completion + uncounted,
        cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"])
            .max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write_tokens: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"])
            .max(uncounted),
        ..Usage::default()
    }
}
