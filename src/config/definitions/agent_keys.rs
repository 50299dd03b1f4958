//! The keys of an agent, as front matter, lifecycle files and `defaults` write them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::command::CommandKeys;
use super::route::Output;
use super::workspace::WorkspaceKeys;
use crate::config::plan::{Hook, OnMaxRounds, OnUnknown, Runner};
use crate::config::syntax::{
    Amount, At, Problem, Span, TextOr, Tokens, Within, with_aliases, yaml_json,
};
use crate::data::json::Object;

pub type Names = Vec<At<String>>;
pub type Script = At<TextOr<CommandKeys>>;

/// Declares the keys once, for both reading and layering.
macro_rules! agent_keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[schemars(transform = |schema: &mut _| with_aliases(schema, &[("parameters", "vars"), ("completion_reserve", "max_output_tokens")]))]
        pub struct AgentKeys {
            $($(#[$attribute])* pub $key: Option<$type>,)*
            #[serde(default, alias = "parameters", deserialize_with = "yaml_json::object")]
            pub vars: Object,
        }

        impl AgentKeys {
            /// These keys, with `base` filling the gaps.
            pub fn over(&self, base: &Self) -> Self {
                let mut keys = Self {
                    $($key: self.$key.as_ref().or(base.$key.as_ref()).cloned(),)*
                    vars: base.vars.clone().into_iter().chain(self.vars.clone()).collect(),
                };
                keys.keep_policy_of(base);
                keys
            }
        }
    };
}

agent_keys! {
    name: At<String>,
    description: String,
    version: String,
    provider: At<String>,
    runner: Runner,
    runner_model: String,
    answer_file: At<std::path::PathBuf>,
    on_unknown: OnUnknown,
    workspace: WorkspaceKeys,
    prepare: Script,
    model: String,
    temperature: Amount,
    context_window: At<Tokens>,
    max_tokens: At<Tokens>,
    #[serde(alias = "completion_reserve")]
    max_output_tokens: At<Tokens>,
    reasoning_effort: String,
    thinking: bool,
    timeout: Span,
    tool_timeout: Span,
    tool_rounds: Within<1, 100_000>,
    skills: Names,
    toolsets: Names,
    /// Ahead of `toolsets`, so that `defaults` can add to every agent's own.
    default_toolsets: Names,
    tools: Names,
    tags: Names,
    on_max_rounds: OnMaxRounds,
    concurrent_tools: bool,
    fail_on_tool_error: bool,
    max_tool_result_chars: Within<16, 100_000_000>,
    force_text_after_hide: bool,
    no_tools_for_first_turn: bool,
    no_tools_for_last_turn: bool,
    reflection: bool,
    output_schema: At<Value>,
    goal: At<GoalKeys>,
    budget: At<BudgetKeys>,
    cache: CacheKeys,
    hooks: BTreeMap<Hook, Script>,
    output: Output,
    schedule: At<String>,
    timezone: At<String>,
    enabled: bool,
    queue_input: At<String>,
    queue_batch_size: u32,
    queue_max_attempts: u32,
    agent: At<String>,
    prompt: At<String>,
    prompts: Names,
    disable: At<Disable>,
    instances: At<Vec<At<AgentKeys>>>,
}

impl AgentKeys {
    /// Hooks of another kind replace `base`'s, but do not lift its policy.
    fn keep_policy_of(&mut self, base: &Self) {
        if let Some(policy) = base.hooks.as_ref().and_then(|hooks| hooks.get(&Hook::BeforeTools)) {
            self.hooks.get_or_insert_default().entry(Hook::BeforeTools).or_insert(policy.clone());
        }
    }

    pub fn refuse_lifecycle_keys(&self) -> Result<(), Problem> {
        let misplaced = [
            ("agent", self.agent.as_ref().map(|key| &key.place)),
            ("prompt", self.prompt.as_ref().map(|key| &key.place)),
            ("prompts", self.prompts.iter().flatten().next().map(|key| &key.place)),
            ("disable", self.disable.as_ref().map(|key| &key.place)),
            ("instances", self.instances.as_ref().map(|key| &key.place)),
        ];
        match misplaced.into_iter().find_map(|(key, place)| Some((key, place?))) {
            Some((key, place)) => {
                Err(place.problem_with(key, "belongs in a *.lifecycle.yaml file"))
            }
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoalKeys {
    pub command: Option<Script>,
    pub schema: Option<At<Value>>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetKeys {
    pub tokens: Option<u64>,
    pub usd: Option<Amount>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheKeys {
    pub enabled: Option<bool>,
    pub ttl: Option<Span>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false or a list of instance names")]
pub enum Disable {
    All(bool),
    Instances(Vec<String>),
}
