//! A plan's tools: what each does, and on what terms. Part of the store's format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::json_template::JsonTemplate;
use super::run_reads::RunReads;
use super::schema::Schema;
use super::secret::{REFERENCE, SecretText, Secrets};
use super::service::{Access, Pacing};
use super::template::Field;
use crate::data::json::is_default;
use crate::sandbox::Sandbox;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tool {
    /// An MCP tool's server supplies whichever of the next three are left out.
    pub description: Option<String>,
    pub parameters: Option<Schema>,
    pub effect: Option<Effect>,
    pub on_unknown: OnUnknown,
    pub timeout: Duration,
    /// Successful identical calls before the result is replayed. `None` always runs.
    pub max_repeats: Option<u32>,
    pub output_file: Option<PathBuf>,
    pub extract: Vec<Extract>,
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads_run: Option<RunReads>,
    /// The result comes by a callback, which is awaited for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<Duration>,
}

impl Tool {
    /// Those that its calls carry, and that an answer may therefore quote.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for reference in REFERENCE.captures_iter(&serde_json::json!(self.action).to_string()) {
            secrets.read(&reference[1], &reference[2]).ok();
        }
        secrets
    }

    /// The agent that a call runs as a child.
    pub fn child_agent(&self) -> Option<&str> {
        match &self.action {
            Action::Child { agent, .. } => Some(agent),
            _ => None,
        }
    }
}

/// The queue on which an agent's child runs take their turns.
pub fn child_queue(agent: &str) -> String {
    format!("agent.{agent}")
}

/// A person must approve each call, or those for which `when` may hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Approval {
    pub deadline: Option<Duration>,
    pub notify: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
    /// What `when` reads of `run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads_run: Option<RunReads>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    ReadOnly,
    Idempotent,
    Once,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnUnknown {
    #[default]
    Report,
    Park,
    Fail,
}

/// Stores a pattern's first group, from a tool's result, as a variable for later turns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Extract {
    pub pattern: String,
    pub store: String,
    #[serde(skip)]
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl Extract {
    pub fn new(pattern: String, store: String) -> Self {
        Self { pattern, store, compiled: OnceLock::new() }
    }

    pub fn regex(&self) -> Result<&Regex, &regex::Error> {
        let compile = || RegexBuilder::new(&self.pattern).multi_line(true).crlf(true).build();
        self.compiled.get_or_init(compile).as_ref()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Http(Http),
    Command(Command),
    Mcp(McpTool),
    Sleep {
        max: Duration,
    },
    /// Unless it takes text, its arguments are the child's variables.
    Child {
        agent: String,
        takes_text: bool,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Http {
    pub method: String,
    pub url: Field,
    pub headers: BTreeMap<String, Field>,
    pub query: BTreeMap<String, Field>,
    /// Arguments that go in the query under their own names, when they are given.
    pub query_arguments: Vec<String>,
    pub body: Body,
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Box<Access>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pacing: Pacing,
    /// A cache for `origin`, which every call asks for. `url` must not change once it is set.
    #[serde(skip)]
    pub(in crate::config) known_origin: OnceLock<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    None,
    Arguments,
    /// An object of strings. Only stored plans have it.
    Fields(BTreeMap<String, Field>),
    Json(JsonTemplate),
    Form(JsonTemplate),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// An absolute path, or a name to look for on PATH.
    pub program: PathBuf,
    pub args: Vec<Field>,
    pub env: BTreeMap<String, SecretText>,
    /// `None` means the `work_dir` setting.
    pub cwd: Option<PathBuf>,
    /// For a hook or a goal; a tool has its own.
    pub timeout: Option<Duration>,
    /// Variables of the daemon's that the program gets, if they are set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherit_env: Vec<String>,
    /// Whether the program may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// Whether a call's values may start an argument with `-`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub options: bool,
    /// A hook has none, whatever this says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Sandbox,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpTool {
    pub server: String,
    pub tool: String,
}
