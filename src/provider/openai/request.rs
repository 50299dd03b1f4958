//! The body of a chat completion request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::mem::take;

use serde_json::{Value, json};

use super::dialect;
use crate::config::{EffortWithTools, EmptyContent};
use crate::data::file::File;
use crate::data::media::Medium;
use crate::provider::files;
use crate::provider::wire::{Outgoing, valid_arguments, valid_name};
use crate::run::{Call, Message, Reply, ToolSpec, wording};

/// Stands between a result and a user message, for servers that refuse the pair.
const FILLER: &str = "I have the results.";

/// What Gemini takes in place of a signature on a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub fn body(outgoing: &Outgoing) -> Value {
    let Outgoing { request, quirks, .. } = outgoing;
    let mut body = json!({"model": outgoing.model});
    body["messages"] = messages(outgoing).into();
    body[if quirks.max_completion_tokens { "max_completion_tokens" } else { "max_tokens" }] =
        request.max_tokens.into();
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool).collect();
    }
    if outgoing.forces_call() {
        // Naming one tool would forbid the others that the model may need to call first.
        body["tool_choice"] = "required".into();
    }
    if let Some(temperature) = outgoing.temperature() {
        body["temperature"] = temperature.into();
    }
    let effort = match quirks.effort_with_tools {
        EffortWithTools::Omitted if !request.tools.is_empty() => None,
        EffortWithTools::None if !request.tools.is_empty() => Some(dialect::NO_EFFORT),
        _ => dialect::effort(outgoing),
    };
    if let Some(effort) = effort {
        body["reasoning_effort"] = effort.into();
    }
    dialect::add_template_switch(&mut body, outgoing);
    if dialect::turns_thinking_off(&request.model) && !quirks.no_reasoning_object {
        // For OpenRouter. Ollama reads the effort from this object, once there is one.
        body["reasoning"] = json!({"enabled": false, "effort": dialect::NO_EFFORT});
    }
    if let Some(closed) = outgoing.structured_output() {
        let format = dialect::schema_format(closed);
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if outgoing.stream {
        body["stream"] = true.into();
    }
    if outgoing.stream && !quirks.no_stream_options {
        body["stream_options"] = json!({"include_usage": true});
    }
    body
}

fn tool(tool: &ToolSpec) -> Value {
    json!({"type": "function", "function": dialect::function(tool)})
}

fn messages(outgoing: &Outgoing) -> Vec<Value> {
    let request = outgoing.request;
    let ids = outgoing.replaced_ids();
    let mut messages = Vec::new();
    if !request.system.is_empty() {
        messages.push(json!({"role": "system", "content": request.system}));
    }
    for message in with_results_files_moved(&request.messages).iter() {
        let follows_result = messages.last().is_some_and(|last| last["role"] == "tool");
        if follows_result
            && outgoing.quirks.no_user_after_tool
            && matches!(message, Message::User(..))
        {
            messages.push(assistant(
                outgoing,
                &Reply { text: FILLER.into(), ..Reply::default() },
                &ids,
            ));
        }
        messages.push(match message {
            Message::User(text, files) => {
                json!({"role": "user", "content": files::content(text, files, "text", file_part)})
            }
            Message::Assistant(reply) => assistant(outgoing, reply, &ids),
            Message::Tool { call_id, text, .. } => {
                json!({"role": "tool", "tool_call_id": ids.get(call_id.as_str()).unwrap_or(call_id), "content": text})
            }
        });
    }
    messages
}

/// A result can only be text, so the files of a round go into a user's message after its last result.
fn with_results_files_moved(messages: &[Message]) -> Cow<'_, [Message]> {
    if messages.iter().all(|message| message.files().is_empty()) {
        return messages.into();
    }
    let mut moved = Vec::new();
    let mut waiting = Vec::new();
    let of_results = |files| Message::User(wording::FILES_OF_RESULTS.into(), files);
    for mut message in messages.iter().cloned() {
        match &mut message {
            Message::Tool { files, .. } => waiting.append(files),
            Message::User(_, files) => drop(files.splice(..0, take(&mut waiting))),
            Message::Assistant(_) if waiting.is_empty() => {}
            Message::Assistant(_) => moved.push(of_results(take(&mut waiting))),
        }
        moved.push(message);
    }
    moved.extend((!waiting.is_empty()).then(|| of_results(waiting)));
    moved.into()
}

fn file_part(file: &File) -> Value {
    let uri = files::data_uri(file);
    if file.medium() == Some(Medium::Pdf) {
        return json!({"type": "file", "file": {"filename": file.safe_name(), "file_data": uri}});
    }
    json!({"type": "image_url", "image_url": {"url": uri, "detail": dialect::IMAGE_DETAIL}})
}

fn assistant(outgoing: &Outgoing, reply: &Reply, ids: &HashMap<&str, String>) -> Value {
    let mut message = json!({"role": "assistant"});
    match outgoing.quirks.empty_content {
        EmptyContent::Null if reply.text.is_empty() => message["content"] = Value::Null,
        EmptyContent::Omitted if reply.text.is_empty() => {}
        _ => message["content"] = reply.text.as_str().into(),
    }
    if outgoing.quirks.always_reasoning_content {
        message["reasoning_content"] = "".into();
    }
    if outgoing.made(reply) && !outgoing.quirks.no_echo {
        for (name, value) in &reply.echo {
            message[name] = value.clone();
        }
    }
    if !reply.calls.is_empty() {
        message["tool_calls"] =
            reply.calls.iter().map(|one| call(outgoing, one, outgoing.made(reply), ids)).collect();
    }
    message
}

fn call(outgoing: &Outgoing, call: &Call, is_own: bool, ids: &HashMap<&str, String>) -> Value {
    let mut wire = if is_own {
        Value::Object(call.echo.clone())
    } else if outgoing.quirks.sign_foreign_calls {
        json!({"extra_content": {"google": {"thought_signature": NO_SIGNATURE}}})
    } else {
        json!({})
    };
    wire["id"] = ids.get(call.id.as_str()).unwrap_or(&call.id).as_str().into();
    wire["type"] = "function".into();
    wire["function"]["name"] = valid_name(&call.name).into();
    wire["function"]["arguments"] = valid_arguments(call).map_or("{}", |_| &call.arguments).into();
    wire
}
