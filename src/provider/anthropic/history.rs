//! The messages of a request, and which thinking goes back in them.
//!
//! Newer models sign a thinking block together with the system prompt, the tools and all earlier
//! messages, and refuse it after any other. Turns, paging and governance change all three. So each
//! reply keeps a digest of what was sent before it, and under `bound_thinking` its thinking goes
//! back only after exactly that. No rule here needs to know what the change was.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::data::{digest, json};
use crate::provider::wire::{Outgoing, list, text, valid_arguments, valid_name};
use crate::run::{Call, Message, Reply};

/// Each block so far, in the message that it belongs to.
struct History {
    turns: Vec<(&'static str, Vec<Value>)>,
    /// Of the preamble and those blocks, if it is wanted.
    digest: Option<String>,
}

impl History {
    /// Results are the user's to give, so they and any text after them form one message.
    fn add(&mut self, role: &'static str, blocks: Vec<Value>) {
        if let Some(so_far) = &mut self.digest {
            for block in &blocks {
                *so_far = digest::of(&json::to_bytes(&(&*so_far, role, block)));
            }
        }
        match self.turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => self.turns.push((role, blocks)),
        }
    }
}

pub fn messages(outgoing: &Outgoing, preamble: &Value) -> Vec<Value> {
    let turns = build(outgoing, outgoing.quirks.bound_thinking.then_some(preamble)).turns;
    turns.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect()
}

/// What the thinking in the reply to `outgoing` is bound to.
pub fn digest(outgoing: &Outgoing, preamble: &Value) -> String {
    build(outgoing, Some(preamble)).digest.unwrap_or_default()
}

fn build(outgoing: &Outgoing, digested_preamble: Option<&Value>) -> History {
    let ids = outgoing.replaced_ids();
    let echoes_from = outgoing.echoes_from();
    let digest = digested_preamble.map(|preamble| digest::of(&json::to_bytes(preamble)));
    let mut history = History { turns: Vec::new(), digest };
    for (position, message) in outgoing.request.messages.iter().enumerate() {
        match message {
            Message::User(text) => history.add("user", vec![json!({"type": "text", "text": text})]),
            Message::Assistant(reply) => {
                let is_void = outgoing.quirks.bound_thinking
                    && history.digest.as_ref() != Some(&reply.bound_to);
                let is_own = outgoing.made(reply) && position >= echoes_from;
                let layout = reply.echo.get("content").filter(|_| is_own && !is_void);
                history.add("assistant", assistant(reply, is_own, layout, &ids));
            }
            Message::Tool { call_id, text, failed } => {
                let id = ids.get(call_id.as_str()).unwrap_or(call_id);
                let result = json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed});
                history.add("user", vec![result]);
            }
        }
    }
    history
}

fn assistant(
    reply: &Reply,
    is_own: bool,
    layout: Option<&Value>,
    ids: &HashMap<&str, String>,
) -> Vec<Value> {
    let tool_use = |call: &Call| {
        let mut block = Value::Object(if is_own { call.echo.clone() } else { Default::default() });
        block["type"] = "tool_use".into();
        block["id"] = ids.get(call.id.as_str()).unwrap_or(&call.id).as_str().into();
        block["name"] = valid_name(&call.name).into();
        block["input"] = valid_arguments(call).unwrap_or_default().into();
        block
    };
    let mut calls = reply.calls.iter().map(tool_use);
    let mut blocks: Vec<_> = match layout {
        // Signed blocks go back in their order. A call is taken from the journal, which has its final id.
        Some(blocks) => list(blocks)
            .iter()
            .filter_map(|block| {
                if block["type"] == "tool_use" { calls.next() } else { Some(block.clone()) }
            })
            .collect(),
        None => vec![json!({"type": "text", "text": reply.text})],
    };
    blocks.extend(calls);
    let mut texts: Vec<_> = blocks.iter_mut().filter(|block| block["type"] == "text").collect();
    // Governance may have put a note in place of the text.
    if texts.iter().map(|block| text(&block["text"])).collect::<String>() != reply.text {
        for (number, block) in texts.iter_mut().enumerate() {
            **block = json!({"type": "text", "text": if number == 0 { &reply.text } else { "" }});
        }
    }
    blocks.retain(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty());
    blocks
}

/// Whether the messages end in rounds of calls that have no thinking. Models with a budget for
/// thinking refuse to take it up in the midst of those.
pub fn continues_unthought_calls(messages: &[Value]) -> bool {
    let has = |message: &Value, kind: &str| {
        list(&message["content"]).iter().any(|block| text(&block["type"]).ends_with(kind))
    };
    let rounds = messages.rchunks_exact(2).take_while(|round| has(&round[1], "tool_result"));
    let mut replies = rounds.map(|round| &round[0]).peekable();
    replies.peek().is_some() && !replies.any(|reply| has(reply, "thinking"))
}
