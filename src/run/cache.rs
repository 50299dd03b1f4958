//! The response cache's key.

use serde_json::json;

use super::state::State;
use super::turn::variables;
use crate::config::Plan;
use crate::data::digest;

/// Covers all that shapes the answer. Of the variables, only those that a prompt uses count, so
/// that a ticket number in the payload does not defeat the cache.
pub fn cache_key(
    plan: &Plan,
    state: &State,
    hide_digest: Option<&str>,
    provider_identity: &str,
) -> String {
    let agent = &plan.agent;
    let scopes = agent.turns.iter().filter_map(|turn| turn.scope.as_ref()).chain([&agent.scope]);
    let prompts =
        scopes.flat_map(|scope| &scope.prompts).chain(agent.turns.iter().map(|turn| &turn.prompt));
    let used: Vec<_> =
        prompts.chain([&agent.system]).flat_map(|prompt| prompt.variables()).collect();
    let mut variables = variables(plan, state);
    variables.retain(|name, _| used.contains(name));
    digest::of_json(json!([
        agent,
        plan.page_size_bytes,
        state.described,
        variables,
        hide_digest,
        provider_identity
    ]))
}
