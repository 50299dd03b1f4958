//! Messages. `claude-haiku-4-5` thinks on a budget. Any other Claude always thinks, and binds its
//! thinking to all that came before.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{Move, Seen, Service, Verdict, list, refuse_if, schemas, string, unknown_field};

pub const SERVICE: Service = Service { check, see, reply, events };

const FIELDS: &str =
    "model max_tokens system messages tools tool_choice thinking temperature output_config stream";
const ON_A_BUDGET: &str = "claude-haiku-4-5";

fn blocks(messages: &[Value]) -> impl Iterator<Item = &Value> {
    messages.iter().flat_map(|message| list(&message["content"]))
}

fn of_type<'a>(messages: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    blocks(messages).filter(move |block| block["type"] == kind)
}

fn check(body: &Value) -> Verdict {
    let messages = list(&body["messages"]);
    for tool in list(&body["tools"]) {
        schemas::check_tool(&tool["name"], &tool["input_schema"])?;
    }
    let calls: Vec<_> = of_type(messages, "tool_use").map(|call| &call["id"]).collect();
    let results: Vec<_> = of_type(messages, "tool_result").map(|one| &one["tool_use_id"]).collect();
    refuse_if(calls != results, "`tool_use` ids were found without `tool_result` blocks.")?;
    let lacks_tools = !calls.is_empty() && body.get("tools").is_none();
    refuse_if(lacks_tools, "Requests which include `tool_use` blocks must define `tools`.")?;
    let is_blank = |block: &Value| string(&block["text"]).trim().is_empty();
    refuse_if(of_type(messages, "text").any(is_blank), "text content blocks must be non-empty")?;
    if !string(&body["model"]).starts_with("claude-") {
        return Ok(());
    }
    if let Some(field) = unknown_field(body, FIELDS) {
        return Err(format!("{field}: Extra inputs are not permitted"));
    }
    refuse_if(messages.last().unwrap()["role"] != "user", "This model does not support prefill.")?;
    if let Some(schema) = body.pointer("/output_config/format/schema") {
        check_schema(schema)?;
    }
    if body["model"] == ON_A_BUDGET { check_budget(body) } else { check_bound(body) }
}

fn check_schema(schema: &Value) -> Verdict {
    schemas::check_closed(schema, "output_config.format.schema")?;
    let is_refused = |part: &&Value| {
        ["minimum", "maximum", "minLength", "maxLength"].iter().any(|key| part.get(key).is_some())
            || part["$ref"] == "#"
    };
    let has_refused = schemas::parts(schema).iter().any(is_refused);
    refuse_if(has_refused, "Recursion, bounds and lengths are not supported.")
}

fn check_budget(body: &Value) -> Verdict {
    if body["thinking"]["type"] != "enabled" {
        return Ok(());
    }
    refuse_if(
        body["tool_choice"]["type"] == "any",
        "Thinking may not be enabled when tool_choice forces tool use.",
    )?;
    let rounds = list(&body["messages"]).rchunks_exact(2);
    let amid_calls = rounds.take_while(|round| of_type(round, "tool_result").next().is_some());
    refuse_if(
        amid_calls.last().is_some_and(|first| first[0]["content"][0]["type"] != "thinking"),
        "Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
    )
}

fn check_bound(body: &Value) -> Verdict {
    refuse_if(body.get("temperature").is_some(), "`temperature` is deprecated for this model.")?;
    let thinking = body["thinking"]["type"].as_str().unwrap_or("adaptive");
    refuse_if(
        thinking != "adaptive",
        format!(
            "\"thinking.type.{thinking}\" is not supported for this model. Use \
             \"thinking.type.adaptive\" and \"output_config.effort\" to control thinking behavior."
        ),
    )?;
    refuse_if(
        ["any", "tool"].contains(&string(&body["tool_choice"]["type"])),
        "tool_choice: type \"tool\" and \"any\" are not supported for this model.",
    )?;
    let messages = list(&body["messages"]);
    for position in 0..messages.len() {
        for block in of_type(&messages[position..=position], "thinking") {
            let invalid =
                format!("messages.{position}.content.0: Invalid `signature` in `thinking` block.");
            let (prefix, link) = string(&block["signature"]).split_once('.').ok_or(&invalid)?;
            let (true_prefix, true_link) = signature(body, &messages[..position]);
            // The oldest thinking may be left out, but none between two blocks.
            refuse_if(
                prefix != true_prefix || (!true_link.is_empty() && link != true_link),
                format!("{invalid} The block is bound to a different conversation."),
            )?;
        }
    }
    Ok(())
}

/// A hash of all before a block but thinking and cache points, and that of the thinking before it.
fn signature(body: &Value, earlier: &[Value]) -> (String, String) {
    let mut hasher = DefaultHasher::new();
    let covered = list(&body["system"]).iter().chain(list(&body["tools"])).chain(blocks(earlier));
    for block in covered.filter(|block| block["type"] != "thinking") {
        let mut fields = block.as_object().unwrap().clone();
        fields.shift_remove("cache_control");
        Value::Object(fields).to_string().hash(&mut hasher);
    }
    let previous = of_type(earlier, "thinking").last();
    let link = previous.and_then(|block| string(&block["signature"]).split('.').next());
    (format!("{:x}", hasher.finish()), link.unwrap_or_default().to_owned())
}

fn see(body: &Value) -> Seen<'_> {
    let messages = list(&body["messages"]);
    let offered = if body["tool_choice"]["type"] == "none" { &[] } else { list(&body["tools"]) };
    let last = blocks(messages).last().unwrap();
    Seen {
        tools: offered.iter().map(|tool| string(&tool["name"])).collect(),
        results: of_type(messages, "tool_result").map(|one| string(&one["content"])).collect(),
        newest: string(last.get("text").unwrap_or(&last["content"])),
        schema: &body["output_config"]["format"]["schema"],
    }
}

fn reply(body: &Value, made: &Move) -> Value {
    let messages = list(&body["messages"]);
    let mut content = Vec::new();
    if body["model"] != ON_A_BUDGET || body["thinking"]["type"] == "enabled" {
        let (prefix, link) = signature(body, messages);
        content.push(
            json!({"type": "thinking", "thinking": "", "signature": format!("{prefix}.{link}")}),
        );
    }
    if let Move::Say(text) = made {
        content.push(json!({"type": "text", "text": text}));
    }
    if let Move::Call(name, input) = made {
        let id = format!("toolu_{}", messages.len());
        content.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
    }
    json!({
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": if matches!(made, Move::Call(..)) { "tool_use" } else { "end_turn" },
        "usage": {"input_tokens": 10, "output_tokens": 3, "output_tokens_details": {"thinking_tokens": 2}},
    })
}

fn events(whole: &Value) -> Vec<Value> {
    let mut begun = whole.clone();
    begun["content"] = json!([]);
    begun["stop_reason"] = Value::Null;
    begun["usage"] = json!({"input_tokens": whole["usage"]["input_tokens"], "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": begun})];
    for (index, block) in list(&whole["content"]).iter().enumerate() {
        let mut empty = block.clone();
        let delta = match string(&block["type"]) {
            "thinking" => {
                json!({"type": "signature_delta", "signature": std::mem::replace(&mut empty["signature"], json!(""))})
            }
            "text" => {
                json!({"type": "text_delta", "text": std::mem::replace(&mut empty["text"], json!(""))})
            }
            _ => {
                json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut empty["input"], json!({})).to_string()})
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let ending = json!({"stop_reason": whole["stop_reason"]});
    events.push(json!({"type": "message_delta", "delta": ending, "usage": whole["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events
}
