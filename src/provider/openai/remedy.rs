//! What to change in a chat completion request that the server has rejected.

use serde_json::Value;

use super::dialect::{NO_EFFORT, turns_thinking_off};
use crate::config::{EffortWithTools, EmptyContent};
use crate::provider::protocol::Remedy;
use crate::provider::quirks::Rejection;
use crate::provider::wire::list;

const USE_RESPONSES: &str = "the model takes no tools on chat completions; use `kind: responses`";

pub fn remedy(rejection: &Rejection) -> Option<Remedy> {
    tools_with_reasoning(rejection)
        .or_else(|| field(rejection))
        .or_else(|| history(rejection))
        .or_else(|| thinking_switch(rejection))
}

/// Some models take tools when no effort is named, some only at the effort `none`, and some never.
fn tools_with_reasoning(rejection: &Rejection) -> Option<Remedy> {
    let tried = rejection.quirks.effort_with_tools;
    let refuses_the_pair = rejection.mentions(&["tools with reasoning"]);
    let lacks_none = tried == EffortWithTools::None && rejection.names("reasoning_effort");
    if !rejection.has("tools") || !(refuses_the_pair || lacks_none) {
        return None;
    }
    let next = match tried {
        EffortWithTools::Usual if rejection.has("reasoning_effort") => EffortWithTools::Omitted,
        EffortWithTools::Usual | EffortWithTools::Omitted => EffortWithTools::None,
        EffortWithTools::None => return Some(Remedy::Advise(USE_RESPONSES)),
    };
    rejection.retry_with(|quirks| quirks.effort_with_tools = next)
}

fn field(rejection: &Rejection) -> Option<Remedy> {
    let names_limit = rejection.names("max_tokens") || rejection.names("max_completion_tokens");
    rejection.retry_with(|quirks| {
        if rejection.is_of_unknown_field() && names_limit {
            quirks.max_completion_tokens ^= true;
        } else if rejection.names("stream_options") && !quirks.no_stream_options {
            quirks.no_stream_options = true;
        } else {
            rejection.drop_shared_field(quirks);
        }
    })
}

fn history(rejection: &Rejection) -> Option<Remedy> {
    let mentions = |phrases: &[&str]| rejection.mentions(phrases);
    let names_echoed_field = || {
        let messages = list(&rejection.body["messages"]).iter();
        let replies = messages.filter(|message| message["role"] == "assistant");
        let mut fields = replies.filter_map(Value::as_object).flat_map(|reply| reply.keys());
        fields.any(|field| {
            // That name may as well mean our switch, which is the lesser loss.
            let is_ambiguous = field == "reasoning" && rejection.has("reasoning");
            !["role", "content", "tool_calls"].contains(&field.as_str())
                && !is_ambiguous
                && mentions(&[field])
        })
    };
    rejection.retry_with(|quirks| {
        if rejection.is_of_unknown_field() && names_echoed_field() {
            quirks.no_echo = true;
        } else if mentions(&["reasoning_content"]) {
            quirks.always_reasoning_content = true;
        } else if mentions(&["thought_signature"]) {
            quirks.sign_foreign_calls = true;
        } else if mentions(&["tool call id", "tool_call_id"]) && mentions(&["length of 9"]) {
            quirks.short_call_ids = true;
        } else if mentions(&["role 'user' after role 'tool'"]) {
            quirks.no_user_after_tool = true;
        } else if mentions(&["content"]) && mentions(&["<nil>", "null", "nonetype"]) {
            quirks.empty_content = EmptyContent::Empty;
        } else if mentions(&["content", "text"])
            && mentions(&["empty"])
            && quirks.empty_content == EmptyContent::Empty
        {
            quirks.empty_content = EmptyContent::Omitted;
        }
    })
}

/// `thinking: false` is said in each server's way at once, and a server may refuse the others'.
fn thinking_switch(rejection: &Rejection) -> Option<Remedy> {
    if !turns_thinking_off(&rejection.request.model) || !rejection.mentions(&["reasoning", "think"])
    {
        return None;
    }
    let has_effort = rejection.body["reasoning_effort"] == NO_EFFORT;
    rejection.retry_with(|quirks| {
        if has_effort && (rejection.mentions(&["effort"]) || !rejection.has("reasoning")) {
            quirks.no_thinking_off = true;
        } else {
            quirks.no_reasoning_object = true;
        }
    })
}
