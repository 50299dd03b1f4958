//! What to change in a Messages request that the server has rejected.

use crate::provider::protocol::Remedy;
use crate::provider::quirks::Rejection;
use crate::provider::wire::text;

pub fn remedy(rejection: &Rejection) -> Option<Remedy> {
    if rejection.mentions(&["bound to a different conversation"])
        && !rejection.quirks.bound_thinking
    {
        return rejection.retry_with(|quirks| quirks.bound_thinking = true);
    }
    // As when the key is now another account's, or a gateway changes what we send.
    if rejection.mentions(&["thinking"]) && rejection.mentions(&["signature", "` block"]) {
        return Some(Remedy::DropEcho);
    }
    let thinking = text(&rejection.body["thinking"]["type"]);
    let names_thinking = rejection.names("thinking");
    rejection.retry_with(|quirks| {
        if rejection.names_tool_choice() && rejection.body["tool_choice"]["type"] == "any" {
            // Forbidding calls still works, and a history with calls depends on that.
            quirks.no_forced_call = true;
        } else if rejection.names_tool_choice() {
            quirks.no_tool_choice = true;
        } else if rejection.refuses_temperature() {
            quirks.no_temperature = true;
        } else if rejection.mentions(&["cache_control"]) {
            quirks.no_cache_control = true;
        } else if names_thinking && thinking == "disabled" && rejection.mentions(&["between_tools"])
        {
            quirks.thinking_between_tools = true;
        } else if names_thinking && ["disabled", "between_tools"].contains(&thinking) {
            quirks.no_thinking_off = true;
        } else if names_thinking && thinking == "enabled" && refuses_budget(rejection) {
            quirks.adaptive_thinking = true;
        } else if rejection.refuses_effort() {
            quirks.no_reasoning_effort = true;
        }
    })
}

fn refuses_budget(rejection: &Rejection) -> bool {
    rejection.mentions(&["adaptive"])
        || (rejection.is_of_unknown_field() && rejection.mentions(&["enabled", "budget_tokens"]))
}
