//! Assembling a streamed response. Each item comes whole at its end, so deltas are only passed on.

use serde_json::Value;

use super::reply::is_commentary;
use crate::provider::stream::{Assembly, Delta, Listener};
use crate::provider::wire::{list, other_fields, text};

#[derive(Default)]
pub struct Events {
    items: Vec<Value>,
    is_in_commentary: bool,
    /// From the last event.
    response: Option<Value>,
}

impl Assembly for Events {
    fn add(&mut self, event: &Value, listener: Listener) -> bool {
        let delta = || text(&event["delta"]).to_owned();
        match text(&event["type"]).strip_prefix("response.").unwrap_or_default() {
            "output_item.added" => self.is_in_commentary = is_commentary(&event["item"]),
            "output_item.done" => self.items.push(event["item"].clone()),
            "output_text.delta" if self.is_in_commentary => listener(Delta::Reasoning(delta())),
            "output_text.delta" | "refusal.delta" => listener(Delta::Text(delta())),
            "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                listener(Delta::Reasoning(delta()));
            }
            status @ ("completed" | "incomplete" | "failed") => {
                let mut response = other_fields(&event["response"], &[]);
                response.entry("status").or_insert(status.into());
                self.response = Some(response.into());
            }
            _ => {}
        }
        self.has_finish()
    }

    fn has_finish(&self) -> bool {
        self.response.is_some()
    }

    fn into_body(self: Box<Self>) -> Value {
        let Some(mut response) = self.response else { return Value::Null };
        // Some servers do not repeat the items, and an item that was cut short may be only there.
        if list(&response["output"]).len() <= self.items.len() {
            response["output"] = self.items.into();
        }
        response
    }
}
