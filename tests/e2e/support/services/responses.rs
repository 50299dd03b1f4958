//! Responses. Each reply reasons first, and a call comes with commentary.

use serde_json::{Value, json};

use super::{Move, Seen, Service, Verdict, chat, list, refuse_if, schemas, string, unknown_field};

pub const SERVICE: Service = Service { check, see, reply, events };

const FIELDS: &str = "model store instructions input max_output_tokens tools tool_choice temperature \
    reasoning include text stream";

fn check(body: &Value) -> Verdict {
    if let Some(field) = unknown_field(body, FIELDS) {
        return Err(format!("Unknown parameter: '{field}'."));
    }
    refuse_if(body["store"] != false, "This organization cannot store responses.")?;
    refuse_if(body["max_output_tokens"].as_u64() < Some(16), "'max_output_tokens' is under 16.")?;
    chat::check_effort(body, body["reasoning"]["effort"].as_str(), "reasoning.effort")?;
    for tool in list(&body["tools"]) {
        schemas::check_tool(&tool["name"], &tool["parameters"])?;
    }
    schemas::check_strict(&body["text"]["format"], "text.format")?;
    let items = list(&body["input"]);
    let ids = |kind: &str| {
        let of_kind = items.iter().filter(|item| item["type"] == kind);
        of_kind.map(|item| string(&item["call_id"])).collect::<Vec<_>>()
    };
    refuse_if(ids("function_call") != ids("function_call_output"), "No tool output found.")?;
    refuse_if(ids("function_call").iter().any(|id| id.len() > 64), "'call_id' is too long.")?;
    (0..items.len()).try_for_each(|position| check_item(body, items, position))
}

fn check_item(body: &Value, items: &[Value], position: usize) -> Verdict {
    let item = &items[position];
    let Some((_, number)) = string(&item["id"]).split_once('_') else { return Ok(()) };
    let reasoning_id = format!("rs_{number}");
    if item["type"] != "reasoning" {
        return refuse_if(
            !items[..position].iter().any(|earlier| earlier["id"] == reasoning_id),
            format!("Item {} was provided without its required 'reasoning' item.", item["id"]),
        );
    }
    refuse_if(
        item.get("encrypted_content").is_none(),
        "Item not found. Items are not persisted when `store` is set to false.",
    )?;
    refuse_if(
        item["encrypted_content"] != blob(body, number),
        format!("The encrypted content for item {reasoning_id} could not be verified."),
    )?;
    refuse_if(
        items.get(position + 1).is_none_or(|next| next.get("id").is_none()),
        format!("Item '{reasoning_id}' was provided without its required following item."),
    )
}

/// Only the model that made it can read it.
fn blob(body: &Value, number: &str) -> String {
    format!("sealed {number} by {}", string(&body["model"]))
}

fn see(body: &Value) -> Seen<'_> {
    let items = list(&body["input"]);
    let last = items.last().unwrap();
    Seen {
        tools: list(&body["tools"]).iter().map(|tool| string(&tool["name"])).collect(),
        results: items.iter().filter_map(|item| item.get("output")).map(string).collect(),
        newest: string(last.get("output").unwrap_or(&last["content"])),
        schema: &body["text"]["format"]["schema"],
    }
}

fn reply(body: &Value, made: &Move) -> Value {
    let number = list(&body["input"]).len().to_string();
    let message = |prefix: &str, phase: &str, text: &str| {
        let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
        json!({"type": "message", "id": format!("{prefix}_{number}"), "role": "assistant", "status": "completed", "phase": phase, "content": content})
    };
    let mut output = vec![
        json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": [], "encrypted_content": blob(body, &number)}),
        message("note", "commentary", "Let me see."),
    ];
    if let Move::Say(text) = made {
        output.push(message("msg", "final_answer", text));
    }
    if let Move::Call(name, arguments) = made {
        output.push(json!({
            "type": "function_call",
            "id": format!("fc_{number}"),
            "status": "completed",
            "call_id": format!("call_{number}"),
            "name": name,
            "arguments": arguments.to_string(),
        }));
    }
    json!({
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "completed",
        "error": null,
        "output": output,
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1},
            "output_tokens": 3,
            "output_tokens_details": {"reasoning_tokens": 2},
            "total_tokens": 13,
        },
    })
}

fn events(whole: &Value) -> Vec<Value> {
    let mut begun = whole.clone();
    begun["status"] = "in_progress".into();
    begun["output"] = json!([]);
    begun["usage"] = Value::Null;
    let mut events = vec![
        json!({"type": "response.created", "response": begun}),
        json!({"type": "response.in_progress", "response": begun}),
    ];
    for (index, item) in list(&whole["output"]).iter().enumerate() {
        let mut partial = item.clone();
        if let Some(blob) = partial.get_mut("encrypted_content") {
            *blob = "sea".into();
        }
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": partial}),
        );
        for part in list(&item["content"]) {
            events.push(json!({"type": "response.output_text.delta", "item_id": item["id"], "output_index": index, "content_index": 0, "delta": part["text"], "logprobs": []}));
        }
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    events.push(json!({"type": "response.completed", "response": whole}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}
