//! Assembling a streamed Messages reply.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::data::json::{Object, parse_untrusted};
use crate::provider::stream::{Assembly, Delta, Listener};
use crate::provider::wire::{append, count, other_fields, text};

#[derive(Default)]
pub struct Blocks {
    by_index: BTreeMap<u64, Object>,
    stop_reason: Option<String>,
    usage: Object,
}

impl Assembly for Blocks {
    fn add(&mut self, event: &Value, listener: Listener) -> bool {
        // The counts are running totals.
        for usage in [&event["message"]["usage"], &event["usage"]] {
            let given = other_fields(usage, &[]).into_iter();
            self.usage.extend(given.filter(|(_, tokens)| tokens.is_object() || count(tokens) > 0));
        }
        let index = event["index"].as_u64().unwrap_or_default();
        let delta = &event["delta"];
        match text(&event["type"]) {
            "content_block_start" => {
                let block = event["content_block"].as_object().cloned().unwrap_or_default();
                self.by_index.insert(index, block);
            }
            "content_block_delta" => {
                add_delta(self.by_index.entry(index).or_default(), delta, listener)
            }
            "message_delta" => {
                self.stop_reason =
                    delta["stop_reason"].as_str().map(str::to_owned).or(self.stop_reason.take())
            }
            "message_stop" => return true,
            _ => {}
        }
        false
    }

    fn has_finish(&self) -> bool {
        self.stop_reason.is_some()
    }

    fn into_body(self: Box<Self>) -> Value {
        let finished = |mut block: Object| {
            // Input that is cut short stays text, so that the loop can say what is wrong with it.
            if let Some(input) =
                block.shift_remove("partial_json").filter(|input| !text(input).trim().is_empty())
            {
                block.insert(
                    "input".into(),
                    parse_untrusted(text(&input).as_bytes())
                        .ok()
                        .filter(Value::is_object)
                        .unwrap_or(input),
                );
            }
            Value::Object(block)
        };
        let content: Vec<_> = self
            .by_index
            .into_values()
            .filter(|block| block.contains_key("type"))
            .map(finished)
            .collect();
        json!({"content": content, "stop_reason": self.stop_reason.as_deref().unwrap_or("end_turn"), "usage": self.usage})
    }
}

fn add_delta(block: &mut Object, delta: &Value, listener: Listener) {
    for field in ["text", "thinking", "signature", "partial_json"] {
        let Some(fragment) = delta[field].as_str() else { continue };
        append(block, field, fragment);
        match field {
            "text" => listener(Delta::Text(fragment.to_owned())),
            "thinking" => listener(Delta::Reasoning(fragment.to_owned())),
            _ => continue,
        }
        block.entry("type").or_insert(field.into());
    }
}
