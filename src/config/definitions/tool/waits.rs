//! The keys of a tool that makes its run wait: `sleep`, `agent` and `callback`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::ToolKeys;
use crate::config::plan::{Action, Effect, Schema, Tool};
use crate::config::syntax::{FlagOr, Problem, Span};
use crate::data::moment;

/// For a sleep's `max`, and a callback's `deadline`.
const USUAL_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

const SLEEP_DESCRIPTION: &str =
    "Waits for a number of seconds, or until a time. A new message ends the wait early.";

pub type SleepKeys = FlagOr<SleepTerms>;
pub type CallbackKeys = FlagOr<CallbackTerms>;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SleepTerms {
    /// The longest that one call may sleep.
    max: Option<Span>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallbackTerms {
    /// After this long, the model is told that no answer came.
    deadline: Option<Span>,
}

impl SleepKeys {
    fn max(&self) -> Option<Duration> {
        match self {
            Self::Flag(is_on) => is_on.then_some(USUAL_WAIT),
            Self::Keys(terms) => Some(terms.max.map_or(USUAL_WAIT, Span::limit)),
        }
    }
}

impl CallbackKeys {
    pub fn deadline(&self) -> Option<Duration> {
        match self {
            Self::Flag(is_on) => is_on.then_some(USUAL_WAIT),
            Self::Keys(terms) => Some(terms.deadline.map_or(USUAL_WAIT, Span::limit)),
        }
    }
}

impl ToolKeys {
    /// `None` for a tool that neither sleeps nor runs a child.
    pub(super) fn read_wait(&self) -> Result<Option<(Action, Option<Effect>)>, Problem> {
        let sends = self.kind.is_some()
            || self.http.is_some()
            || self.command.is_some()
            || self.mcp.is_some();
        match (self.sleep.as_ref().and_then(SleepKeys::max), &self.agent) {
            (None, None) => Ok(None),
            (Some(max), None) if !sends => {
                Ok(Some((Action::Sleep { max }, Some(Effect::ReadOnly))))
            }
            (None, Some(agent)) if !sends => {
                let takes_text = self.parameters.is_none();
                let action = Action::Child { agent: agent.value.clone(), takes_text };
                Ok(Some((action, Some(Effect::Once))))
            }
            _ => Err(self.needs_one_action()),
        }
    }

    /// Adds what currier itself tells the model of such a tool.
    pub(super) fn complete_wait(&self, mut tool: Tool) -> Result<Tool, Problem> {
        if let Some((key, message)) = self.key_without_effect(&tool) {
            return Err(self.name.place.problem_with(key, message));
        }
        match tool.action {
            Action::Sleep { max } => {
                tool.description.get_or_insert_with(|| SLEEP_DESCRIPTION.into());
                tool.parameters = Some(sleep_parameters(max));
            }
            Action::Child { takes_text: true, .. } => tool.parameters = Some(text_parameter()),
            _ => {}
        }
        Ok(tool)
    }

    /// A key that would be passed over in silence, and why.
    fn key_without_effect(&self, tool: &Tool) -> Option<(&'static str, &'static str)> {
        let is_sleep = matches!(tool.action, Action::Sleep { .. });
        let sends_nothing = is_sleep || tool.child_agent().is_some();
        let has_callback = tool.callback.is_some();
        Some(match &tool.action {
            Action::Mcp(_) | Action::Sleep { .. } | Action::Child { .. } if has_callback => {
                ("callback", "needs an `http` or `command` tool")
            }
            Action::Command(command) if has_callback && command.optional => {
                ("callback", "cannot stand with `optional`, since an absent program never answers")
            }
            _ if tool.output_file.is_some() && (sends_nothing || has_callback) => {
                ("output_file", "cannot stand with `sleep`, `agent` or `callback`")
            }
            _ if sends_nothing && self.timeout.is_some() => (
                "timeout",
                "does not limit a wait; set the sleep's `max`, or the child's `timeout`",
            ),
            _ if is_sleep && (self.parameters.is_some() || self.effect.is_some()) => {
                ("sleep", "has its own `parameters` and `effect`")
            }
            _ => return None,
        })
    }
}

fn sleep_parameters(max: Duration) -> Schema {
    let seconds = format!("How long to wait, up to {}. Give this or `until`.", max.as_secs_f64());
    let until = format!("The time to wait for, such as {}.", moment::EXAMPLE);
    Schema::unchecked(json!({
        "type": "object",
        "properties": {
            "seconds": {"type": "number", "minimum": 0, "description": seconds},
            "until": {"type": "string", "description": until},
        },
    }))
}

fn text_parameter() -> Schema {
    let description =
        "The task, with all that is needed for it. The agent sees nothing of this conversation.";
    Schema::unchecked(json!({
        "type": "object",
        "properties": {"text": {"type": "string", "minLength": 1, "description": description}},
        "required": ["text"],
    }))
}
