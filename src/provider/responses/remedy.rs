//! What to change in a Responses request that the server has rejected.

use crate::provider::openai::dialect::turns_thinking_off;
use crate::provider::protocol::Remedy;
use crate::provider::quirks::Rejection;

pub fn remedy(rejection: &Rejection) -> Option<Remedy> {
    let names_blob = rejection.mentions(&["encrypted content", "encrypted_content"]);
    let lacks_encryption =
        rejection.is_of_unknown_field() && (names_blob || rejection.names("include"));
    let learned = rejection.retry_with(|quirks| {
        if lacks_encryption && !quirks.no_encrypted_reasoning {
            quirks.no_encrypted_reasoning = true;
        } else {
            rejection.drop_shared_field(quirks);
        }
    });
    // As after a change of account or model, or on a server that takes back less than it gives.
    let refuses_echo = names_blob
        || rejection.summary.contains("invalid_encrypted_content")
        || rejection.mentions(&["not persisted", "without its required", "item[", "'item'"])
        || rejection.mentions(&["input[", "'input', "]);
    let refuses_switch = turns_thinking_off(&rejection.request.model)
        && rejection.mentions(&["reasoning", "effort", "think"]);
    learned
        .or_else(|| (refuses_echo && has_echo(rejection)).then_some(Remedy::DropEcho))
        .or_else(|| rejection.retry_with(|quirks| quirks.no_thinking_off |= refuses_switch))
}

fn has_echo(rejection: &Rejection) -> bool {
    let mut items = rejection.body["input"].as_array().into_iter().flatten();
    items.any(|item| item.get("id").is_some() || item["type"] == "reasoning")
}
