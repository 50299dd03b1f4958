//! The body of a Messages request.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::provider::wire::{Outgoing, list, text, valid_arguments, valid_name};
use crate::run::{Call, Message, Reply, ToolSpec};

const SMALLEST_THINKING_BUDGET: u32 = 1024;

pub fn body(outgoing: &Outgoing) -> Value {
    let Outgoing { request, quirks, .. } = outgoing;
    let mut body = json!({"model": outgoing.model, "max_tokens": request.max_tokens});
    if !request.system.is_empty() {
        body["system"] = json!([{"type": "text", "text": request.system}]);
    }
    body["messages"] = messages(outgoing).into();
    let thinking = thinking(outgoing);
    add_tools(&mut body, outgoing, thinking.is_some());
    // Thinking allows no other temperature.
    if let Some(thinking) = thinking {
        body["thinking"] = thinking;
    } else if let Some(temperature) = request.model.temperature
        && !quirks.no_temperature
    {
        body["temperature"] = temperature.into();
    }
    if let Some(effort) = &request.model.reasoning_effort
        && !quirks.no_reasoning_effort
    {
        body["output_config"] = json!({"effort": effort});
    }
    if outgoing.stream {
        body["stream"] = true.into();
    }
    if !quirks.no_cache_control {
        mark_cache_points(&mut body);
    }
    body
}

fn thinking(Outgoing { request, quirks, .. }: &Outgoing) -> Option<Value> {
    match request.model.thinking {
        Some(true) if quirks.adaptive_thinking => Some(json!({"type": "adaptive"})),
        Some(true) if request.max_tokens > SMALLEST_THINKING_BUDGET => Some(
            json!({"type": "enabled", "budget_tokens": SMALLEST_THINKING_BUDGET.max(request.max_tokens / 2)}),
        ),
        _ => None,
    }
}

fn add_tools(body: &mut Value, Outgoing { request, quirks, .. }: &Outgoing, thinks: bool) {
    let tool = |tool: &ToolSpec| {
        let mut schema = tool.parameters.json().as_object().cloned().unwrap_or_default();
        schema.entry("type").or_insert("object".into());
        json!({"name": tool.name, "description": tool.description, "input_schema": schema})
    };
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool).collect();
        // Thinking cannot be combined with a forced call.
        if !request.required_tools.is_empty() && !thinks && !quirks.no_tool_choice {
            body["tool_choice"] = json!({"type": "any"});
        }
        return;
    }
    // A history with calls needs tools to be defined, even when none may be used.
    let blocks = list(&body["messages"]).iter().flat_map(|message| list(&message["content"]));
    let called: BTreeSet<_> = blocks
        .filter(|block| block["type"] == "tool_use")
        .map(|block| text(&block["name"]).to_owned())
        .collect();
    if !called.is_empty() && !quirks.no_tool_choice {
        body["tools"] = called
            .iter()
            .map(|name| json!({"name": name, "input_schema": {"type": "object"}}))
            .collect();
        body["tool_choice"] = json!({"type": "none"});
    }
}

/// One point after the tools and system prompt, which runs share, and one after this run's history.
fn mark_cache_points(body: &mut Value) {
    let last_message =
        format!("/messages/{}/content", list(&body["messages"]).len().saturating_sub(1));
    for blocks in ["/system", &last_message] {
        if let Some(last) = body
            .pointer_mut(blocks)
            .and_then(Value::as_array_mut)
            .and_then(|blocks| blocks.last_mut())
        {
            last["cache_control"] = json!({"type": "ephemeral"});
        }
    }
}

/// Results are the user's to give, so they and any text after them form one message.
fn messages(outgoing: &Outgoing) -> Vec<Value> {
    let ids = outgoing.replaced_ids();
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in &outgoing.request.messages {
        let (role, blocks) = match message {
            Message::User(text) => ("user", vec![json!({"type": "text", "text": text})]),
            Message::Assistant(reply) => ("assistant", assistant(outgoing, reply, &ids)),
            Message::Tool { call_id, text, failed } => {
                let id = ids.get(call_id.as_str()).unwrap_or(call_id);
                (
                    "user",
                    vec![
                        json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}),
                    ],
                )
            }
        };
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    turns.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect()
}

fn assistant(outgoing: &Outgoing, reply: &Reply, ids: &HashMap<&str, String>) -> Vec<Value> {
    let is_own = outgoing.made(reply);
    let tool_use = |call: &Call| {
        let mut block = Value::Object(if is_own { call.echo.clone() } else { Default::default() });
        block["type"] = "tool_use".into();
        block["id"] = ids.get(call.id.as_str()).unwrap_or(&call.id).as_str().into();
        block["name"] = valid_name(&call.name).into();
        block["input"] = valid_arguments(call).unwrap_or_default().into();
        block
    };
    let mut calls = reply.calls.iter().map(tool_use);
    let blocks: Vec<_> = match reply.echo.get("content") {
        // Signed blocks go back in their order. A call is taken from the journal, which has its final id.
        Some(blocks) if is_own => list(blocks)
            .iter()
            .filter_map(|block| {
                if block["type"] == "tool_use" { calls.next() } else { Some(block.clone()) }
            })
            .collect(),
        _ => [json!({"type": "text", "text": reply.text})].into_iter().chain(calls).collect(),
    };
    blocks
        .into_iter()
        .filter(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty())
        .collect()
}
