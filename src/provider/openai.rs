//! OpenAI's chat completions format.

use serde_json::{Value, json};

use crate::run::{Call, Finish, Message, Reply, Request, Usage};

pub fn body(request: &Request, model: &str) -> Value {
    let system =
        (!request.system.is_empty()).then(|| json!({"role": "system", "content": request.system}));
    let messages: Vec<_> = system.into_iter().chain(request.messages.iter().map(message)).collect();
    let mut body = json!({"model": model, "messages": messages, "max_tokens": request.max_tokens});
    if !request.tools.is_empty() {
        let tool = |tool: &crate::run::ToolSpec| json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters}});
        body["tools"] = request.tools.iter().map(tool).collect();
    }
    if !request.required_tools.is_empty() {
        body["tool_choice"] = "required".into();
    }
    if let Some(temperature) = request.model.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(effort) = &request.model.reasoning_effort {
        body["reasoning_effort"] = effort.clone().into();
    }
    if request.model.thinking == Some(false) {
        body["chat_template_kwargs"] = json!({"enable_thinking": false});
    }
    body
}

fn message(message: &Message) -> Value {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Tool { call_id, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": text})
        }
        Message::Assistant(reply) if reply.calls.is_empty() => {
            json!({"role": "assistant", "content": reply.text})
        }
        Message::Assistant(reply) => {
            let call = |call: &Call| {
                let arguments =
                    Value::Object(call.parsed_arguments().unwrap_or_default()).to_string();
                json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
            };
            let text = Some(&reply.text).filter(|text| !text.is_empty());
            json!({"role": "assistant", "content": text, "tool_calls": reply.calls.iter().map(call).collect::<Vec<_>>()})
        }
    }
}

pub fn reply(body: Value) -> Option<Reply> {
    let choice = &body["choices"][0];
    let message = choice.get("message")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let call = |call: &Value| Call {
        id: text(&call["id"]),
        name: text(&call["function"]["name"]),
        arguments: match &call["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        },
        ..Call::default()
    };
    let count = |name: &str| body["usage"][name].as_u64().unwrap_or_default();
    Some(Reply {
        text: text(&message["content"]),
        calls: message["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
        finish: match choice["finish_reason"].as_str().unwrap_or_default() {
            _ if !text(&message["refusal"]).is_empty() => Finish::Refused,
            "stop" | "tool_calls" | "function_call" => Finish::Stop,
            "length" => Finish::Length,
            "refusal" | "content_filter" => Finish::Refused,
            "error" => Finish::Error,
            other => Finish::Other(other.to_owned()),
        },
        usage: Usage {
            input_tokens: count("prompt_tokens"),
            output_tokens: count("completion_tokens"),
            ..Usage::default()
        },
        ..Reply::default()
    })
}
