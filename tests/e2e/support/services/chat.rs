//! Chat completions.

use serde_json::{Value, json};

use super::{Move, Seen, Service, Verdict, list, refuse_if, schemas, string, unknown_field};

pub const SERVICE: Service = Service { check, see, reply, events };

const FIELDS: &str = "model messages max_tokens max_completion_tokens tools tool_choice temperature \
    reasoning_effort response_format stream stream_options";

fn check(body: &Value) -> Verdict {
    for function in list(&body["tools"]).iter().map(|tool| &tool["function"]) {
        schemas::check_tool(&function["name"], &function["parameters"])?;
    }
    schemas::check_strict(&body["response_format"]["json_schema"], "response_format")?;
    let mut unanswered = Vec::new();
    for message in list(&body["messages"]) {
        if message["role"] == "tool" {
            let call = unanswered.iter().position(|id| *id == &message["tool_call_id"]);
            unanswered.remove(call.ok_or("A message with role 'tool' must answer a call.")?);
        } else {
            refuse_if(!unanswered.is_empty(), "Each call must be followed by its result.")?;
            unanswered.extend(list(&message["tool_calls"]).iter().map(|call| &call["id"]));
        }
    }
    refuse_if(!unanswered.is_empty(), "Each call must be followed by its result.")?;
    if string(&body["model"]).starts_with("gpt-") { check_as_openai(body) } else { Ok(()) }
}

fn check_as_openai(body: &Value) -> Verdict {
    let model = string(&body["model"]);
    if let Some(field) = unknown_field(body, FIELDS) {
        return Err(format!("Unknown parameter: '{field}'."));
    }
    refuse_if(
        body.get("max_tokens").is_some(),
        "Unsupported parameter: 'max_tokens' is not supported with this model. \
         Use 'max_completion_tokens' instead.",
    )?;
    let effort = body["reasoning_effort"].as_str();
    check_effort(body, effort, "reasoning_effort")?;
    let takes_tools = effort == Some("none") || (effort.is_none() && model == "gpt-5.5");
    refuse_if(
        body.get("tools").is_some() && !takes_tools,
        format!(
            "Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions."
        ),
    )
}

/// The same in both of OpenAI's formats, where the effort stands in `field`.
pub fn check_effort(body: &Value, effort: Option<&str>, field: &str) -> Verdict {
    let model = string(&body["model"]);
    let lacks_none = model.ends_with("-astra") || model == "gpt-6.1-sol";
    let is_known = |effort| ["low", "medium", "high", "xhigh", "max"].contains(&effort);
    if let Some(effort) =
        effort.filter(|effort| !is_known(effort) && (*effort != "none" || lacks_none))
    {
        return Err(format!(
            "Unsupported value: '{field}' does not support '{effort}' with this model."
        ));
    }
    refuse_if(
        body.get("temperature").is_some() && effort != Some("none"),
        "Unsupported parameter: 'temperature' is not supported with this model.",
    )
}

fn see(body: &Value) -> Seen<'_> {
    let messages = list(&body["messages"]);
    let results = messages.iter().filter(|message| message["role"] == "tool");
    Seen {
        tools: list(&body["tools"]).iter().map(|tool| string(&tool["function"]["name"])).collect(),
        results: results.map(|result| string(&result["content"])).collect(),
        newest: string(&messages.last().unwrap()["content"]),
        schema: &body["response_format"]["json_schema"]["schema"],
    }
}

fn reply(body: &Value, made: &Move) -> Value {
    let mut message = json!({"role": "assistant", "content": null});
    if let Move::Say(text) = made {
        message["content"] = text.as_str().into();
    }
    if let Move::Call(name, arguments) = made {
        let id = format!("call_{}", list(&body["messages"]).len());
        let function = json!({"name": name, "arguments": arguments.to_string()});
        message["tool_calls"] = json!([{"id": id, "type": "function", "function": function}]);
    }
    let finish_reason = if message["content"].is_null() { "tool_calls" } else { "stop" };
    json!({
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13},
    })
}

fn events(whole: &Value) -> Vec<Value> {
    let choice = &whole["choices"][0];
    let mut delta = choice["message"].clone();
    if let Some(call) = delta.pointer_mut("/tool_calls/0") {
        call["index"] = 0.into();
    }
    let chunk = |choices: Value, usage: &Value| {
        let mut chunk = whole.clone();
        chunk["object"] = "chat.completion.chunk".into();
        chunk["choices"] = choices;
        chunk["usage"] = usage.clone();
        chunk
    };
    let ending = json!([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]);
    vec![
        chunk(json!([{"index": 0, "delta": delta}]), &Value::Null),
        chunk(ending, &Value::Null),
        chunk(json!([]), &whole["usage"]),
    ]
}
