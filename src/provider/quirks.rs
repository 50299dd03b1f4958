//! Learning a server's quirks from the requests that it rejects.

use serde_json::Value;

use crate::config::{EmptyContent, Quirks};

/// The quirks to try after the server `said` this of `body`, if it named something that they change.
pub fn after_rejection(quirks: Quirks, body: &Value, said: &str) -> Option<Quirks> {
    let said = said.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let names = |field: &str| body.get(field).is_some() && said.contains(field);
    let is_unknown_field = mentions(&[
        "unsupported",
        "not supported",
        "unrecognized",
        "unknown",
        "not permitted",
        "extra_forbidden",
        "not allowed",
    ]);
    let assistants = || {
        body["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|message| message["role"] == "assistant")
    };
    let names_echoed_field = || {
        let mut fields =
            assistants().filter_map(Value::as_object).flat_map(|message| message.keys());
        fields.any(|field| {
            !["role", "content", "tool_calls"].contains(&field.as_str()) && said.contains(field)
        })
    };
    let mut learned = quirks;
    if is_unknown_field && (names("max_tokens") || names("max_completion_tokens")) {
        learned.max_completion_tokens ^= true;
    } else if names("tool_choice")
        || (body.get("tool_choice").is_some() && mentions(&["tool choice"]))
    {
        learned.no_tool_choice = true;
    } else if names("stream_options") {
        learned.no_stream_options = true;
    } else if names("temperature")
        && (is_unknown_field || mentions(&["does not support", "deprecated"]))
    {
        learned.no_temperature = true;
    } else if names("chat_template_kwargs") {
        learned.no_template_kwargs = true;
    } else if (body.get("reasoning_effort").is_some() || body.get("output_config").is_some())
        && mentions(&["effort", "output_config"])
        && (is_unknown_field || mentions(&["does not support"]))
        // A value that the server does not know is a mistake in the agent, and must show.
        && !mentions(&["value"])
    {
        learned.no_reasoning_effort = true;
    } else if mentions(&["cache_control"]) {
        learned.no_cache_control = true;
    } else if names("thinking") && mentions(&["adaptive"]) {
        learned.adaptive_thinking = true;
    } else if is_unknown_field && names_echoed_field() {
        learned.no_echo = true;
    } else if mentions(&["reasoning_content"]) {
        learned.always_reasoning_content = true;
    } else if mentions(&["thought_signature"]) {
        learned.sign_foreign_calls = true;
    } else if mentions(&["tool call id", "tool_call_id"]) && mentions(&["length of 9"]) {
        learned.short_call_ids = true;
    } else if mentions(&["role 'user' after role 'tool'"]) {
        learned.no_user_after_tool = true;
    } else if mentions(&["content"]) && mentions(&["<nil>", "null", "nonetype"]) {
        learned.empty_content = EmptyContent::Empty;
    } else if mentions(&["content", "text"])
        && mentions(&["empty"])
        && quirks.empty_content == EmptyContent::Empty
    {
        learned.empty_content = EmptyContent::Omitted;
    }
    (learned != quirks).then_some(learned)
}
