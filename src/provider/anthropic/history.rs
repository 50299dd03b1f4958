//! The messages of a request, and which thinking goes back in them.
//!
//! Newer models sign a thinking block together with the system prompt, the tools and all earlier
//! messages, and refuse it after any other. Turns, paging and governance change all three. So each
//! reply keeps a digest of what was sent before it, and under `bound_thinking` its thinking goes
//! back only after exactly that. No rule here needs to know what the change was.
//! Thinking may be left out only from the oldest on, so a void block takes all earlier ones with it.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::data::file::File;
use crate::data::media::Medium;
use crate::data::{digest, json};
use crate::provider::files;
use crate::provider::wire::{Outgoing, list, text, valid_arguments, valid_name};
use crate::run::{Call, Message, Reply};

/// One of our messages, as blocks.
struct Part<'a> {
    role: &'static str,
    /// Without thinking.
    bare: Vec<Value>,
    /// The reply, if it came with thinking.
    signed: Option<&'a Reply>,
    /// With that thinking, unless it has been shed.
    whole: Option<Vec<Value>>,
}

pub fn messages(outgoing: &Outgoing, preamble: &Value) -> Vec<Value> {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for (role, blocks) in sent(outgoing, preamble) {
        match turns.last_mut() {
            // Results are the user's to give, so they and any text after them form one message.
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    turns.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect()
}

/// What the thinking in the reply to `outgoing` is bound to.
pub fn digest(outgoing: &Outgoing, preamble: &Value) -> String {
    let start = digest::of(&json::to_bytes(preamble));
    sent(outgoing, preamble).fold(start, |so_far, (role, blocks)| extended(so_far, role, &blocks))
}

fn extended(digest: String, role: &str, blocks: &[Value]) -> String {
    blocks.iter().fold(digest, |so_far, block| digest::of(&json::to_bytes(&(so_far, role, block))))
}

fn sent(outgoing: &Outgoing, preamble: &Value) -> impl Iterator<Item = (&'static str, Vec<Value>)> {
    let parts = parts(outgoing);
    let from = if outgoing.quirks.bound_thinking { valid_from(&parts, preamble) } else { 0 };
    parts.into_iter().enumerate().map(move |(position, part)| {
        (part.role, part.whole.filter(|_| position >= from).unwrap_or(part.bare))
    })
}

/// The position from which all thinking is valid, once none before it is sent.
fn valid_from(parts: &[Part], preamble: &Value) -> usize {
    let mut from = 0;
    let mut bare = digest::of(&json::to_bytes(preamble));
    let mut kept = bare.clone();
    for (position, part) in parts.iter().enumerate() {
        let whole_after = |digest: &str| {
            part.whole.as_ref().filter(|_| part.signed.is_some_and(|one| one.bound_to == digest))
        };
        if part.signed.is_some() && whole_after(&kept).is_none() {
            kept.clone_from(&bare);
            from = if whole_after(&bare).is_some() { position } else { position + 1 };
        }
        let blocks = whole_after(&kept).unwrap_or(&part.bare);
        kept = extended(kept, part.role, blocks);
        bare = extended(bare, part.role, &part.bare);
    }
    from
}

fn parts<'a>(outgoing: &Outgoing<'a>) -> Vec<Part<'a>> {
    let ids = outgoing.replaced_ids();
    let echoes_from = outgoing.echoes_from();
    let users = |bare| Part { role: "user", bare, signed: None, whole: None };
    let part = |(position, message): (usize, &'a Message)| match message {
        Message::User(text, files) => users(files::parts(text, files, "text", file_block)),
        Message::Assistant(reply) => {
            let is_own = outgoing.made(reply) && position >= echoes_from;
            let layout = reply.echo.get("content").filter(|_| is_own);
            let is_signed = layout.is_some() || (is_own && !reply.bound_to.is_empty());
            Part {
                role: "assistant",
                bare: assistant(reply, is_own, None, &ids),
                signed: is_signed.then_some(reply),
                whole: layout.map(|layout| assistant(reply, is_own, Some(layout), &ids)),
            }
        }
        Message::Tool { call_id, text, failed, files } => {
            let id = ids.get(call_id.as_str()).unwrap_or(call_id);
            let content = files::content(text, files, "text", file_block);
            users(vec![
                json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed}),
            ])
        }
    };
    outgoing.request.messages.iter().enumerate().map(part).collect()
}

fn file_block(file: &File) -> Value {
    let kind = if file.medium() == Some(Medium::Pdf) { "document" } else { "image" };
    let source =
        json!({"type": "base64", "media_type": file.media_type, "data": files::base64(file)});
    json!({"type": kind, "source": source})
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
