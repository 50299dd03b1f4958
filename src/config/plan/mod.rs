//! A plan: all the definitions that one run needs, checked and joined.
//!
//! Plans are stored by digest and outlive a deploy, so this file is part of the store's format:
//! a new field needs a serde default.

mod condition;
mod grant;
mod inlet;
mod json_template;
mod options;
mod ordering;
mod pass;
mod paths;
mod references;
mod run_reads;
mod schema;
mod scrub;
mod secret;
mod service;
mod slices;
mod template;
mod template_values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

pub use self::condition::{CHECKOUT_VARIABLES, Condition, ROUTE_VARIABLES};
pub use self::grant::Grant;
pub use self::inlet::{Binding, Inlet, Mapping};
pub use self::json_template::JsonTemplate;
pub use self::pass::allow_pass;
pub use self::paths::find_program;
pub(super) use self::paths::{existing_file, read_path};
pub use self::references::References;
pub use self::run_reads::RunReads;
pub use self::schema::Schema;
pub(super) use self::secret::{REFERENCE, credential_folders, reveal_now};
pub use self::secret::{SecretText, Secrets, secret_reference};
pub use self::service::{Access, Auth, Pacing};
pub use self::template::{Field, Prompt, names as template_names};
use crate::data::json::{Object, is_default};
use crate::sandbox::Sandbox;

/// The tools that currier itself provides, for reading what does not fit in view.
pub const PAGING_TOOLS: [&str; 3] = ["hide_next", "hide_jump", "hide_search"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub curing: String,
    pub agent: Agent,
    pub routes: Vec<Route>,
    pub max_attempts: u32,
    pub retry_delay: Duration,
    /// Working time allowed to one attempt.
    pub timeout: Duration,
    pub page_size_bytes: Option<u64>,
    #[serde(default)]
    pub collect: Option<Collect>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_unreadable_file: OnUnreadable,
    #[serde(skip)]
    pub inlet: Inlet,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnUnreadable {
    #[default]
    Fail,
    /// The model is told of the file instead.
    Skip,
}

/// How a queue's items are gathered into groups.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Collect {
    pub size: u32,
    pub by: CollectBy,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CollectBy {
    #[default]
    CorrelationId,
    HideId,
    CuringName,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub name: String,
    #[serde(flatten)]
    pub to: Destination,
    #[serde(default)]
    pub when: Option<Condition>,
    #[serde(default)]
    pub on: Ending,
    #[serde(default)]
    pub give_up_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub send: Cargo,
    /// The item that it sends names the run's files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// For AMQP. The name in the store is not that of an `http` route's own.
    #[serde(default, rename = "amqp_headers", skip_serializing_if = "Option::is_none")]
    pub headers: Option<JsonTemplate>,
}

/// A template for what a route sends.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Text(Prompt),
    Body(JsonTemplate),
}

/// What a route sends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    #[default]
    Answer,
    /// The changes in the run's checkout.
    Patch,
}

/// The endings that a route takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Success,
    Failure,
    Always,
}

impl Ending {
    pub fn includes(self, has_failed: bool) -> bool {
        self == Self::Always || (self == Self::Failure) == has_failed
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Destination {
    Queue {
        queue: String,
        #[serde(default)]
        group_key: Option<Prompt>,
    },
    Exchange {
        exchange: String,
        routing_key: Prompt,
    },
    Reply,
    File {
        folder: PathBuf,
        #[serde(rename = "file")]
        name: Prompt,
    },
    Http(Post),
    Notify {
        backend: String,
    },
}

impl Destination {
    /// Whether it gets a QueueItem, rather than the bare text.
    pub fn sends_item(&self) -> bool {
        match self {
            Self::Queue { .. } | Self::Exchange { .. } | Self::Reply => true,
            Self::Http(post) => post.format == Format::Json,
            Self::File { .. } | Self::Notify { .. } => false,
        }
    }
}

/// The request of an `http` route.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Post {
    pub method: String,
    pub url: Field,
    pub headers: BTreeMap<String, Field>,
    /// Signs the body.
    pub secret: Option<SecretText>,
    pub format: Format,
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Box<Access>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    /// The QueueItem that a `queue` route would send.
    Json,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub model: Model,
    pub system: Prompt,
    /// What a turn is offered unless it has a scope of its own.
    pub scope: Scope,
    pub turns: Vec<Turn>,
    /// Every tool of every scope.
    pub tools: BTreeMap<String, Tool>,
    pub variables: Object,
    pub tool_rounds: u32,
    pub on_max_rounds: OnMaxRounds,
    pub concurrent_tools: bool,
    pub fail_on_tool_error: bool,
    pub max_tool_result_chars: Option<u64>,
    pub switches: Switches,
    pub reflection: bool,
    pub output_schema: Option<Schema>,
    pub goal: Option<Goal>,
    pub budget: Budget,
    /// How long an answer is reused, if at all.
    pub cache_ttl: Option<Duration>,
    pub hooks: BTreeMap<Hook, Command>,
    /// `None` runs in the built-in loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<Harness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Command>,
}

impl Agent {
    /// Those that a run starts in a sandbox, each with whether its calls need approval.
    pub fn confined_commands(&self) -> impl Iterator<Item = (&Command, bool)> {
        let goal = match self.goal.as_ref().map(|goal| &goal.test) {
            Some(GoalTest::Command(command)) => Some(command),
            Some(GoalTest::Schema(_)) | None => None,
        };
        let tools = self.tools.values().filter_map(|tool| match &tool.action {
            Action::Command(command) => Some((command, tool.approval.is_some())),
            Action::Http(_) | Action::Mcp(_) => None,
        });
        goal.into_iter().chain(&self.prepare).map(|command| (command, false)).chain(tools)
    }
}

/// The repository of which each run gets a checkout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Workspace {
    /// An absolute path, or a URL.
    pub repository: SecretText,
    /// `None` means the repository's `HEAD`.
    pub reference: Option<Prompt>,
    /// The history may hold the project's settings and secret files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected_files: bool,
}

impl Workspace {
    /// `None` for a repository on another host.
    pub fn local_source(&self) -> Option<PathBuf> {
        let source = self.repository.reveal(&mut Secrets::default()).ok()?;
        let path = PathBuf::from(source.strip_prefix("file://").unwrap_or(&source));
        path.is_absolute().then_some(path)
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Runner {
    #[default]
    Host,
    Claude,
    Opencode,
}

impl Runner {
    /// A harness's program has this name too.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// How an agent runs on a command-line harness.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Harness {
    pub runner: Runner,
    /// `None` when there is nowhere to land.
    pub fallback: Option<Runner>,
    pub model: Option<String>,
    pub tools: Vec<Grant>,
    pub answer_file: Option<PathBuf>,
    pub most_rounds: Option<u32>,
    /// What follows when it fails after it may have changed things.
    pub on_unknown: OnUnknown,
}

impl Harness {
    pub fn tools_that_change_things(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(Grant::tool).filter(|tool| ["bash", "edit", "write"].contains(tool))
    }

    pub fn can_change_things(&self) -> bool {
        self.tools_that_change_things().next().is_some()
    }

    pub fn can_read(&self) -> bool {
        self.grants("bash") || self.grants("read")
    }

    /// Whether it has the whole of this tool.
    pub fn grants(&self, tool: &str) -> bool {
        self.tools.iter().any(|grant| grant.tool() == tool && grant.command().is_none())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    pub provider: String,
    /// `None` leaves the choice to the provider's settings.
    pub name: Option<String>,
    pub context_window: u32,
    /// Nobody has set the window, so the server's word for it comes first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub learns_window: bool,
    pub max_output_tokens: u32,
    /// Nobody has set `max_output_tokens` either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub output_follows_window: bool,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<String>,
    pub thinking: Option<bool>,
}

impl Model {
    pub fn usual_output_tokens(window: u32) -> u32 {
        (window / 4).clamp(1, 8192)
    }

    /// The length of a reply, in a window that the server has told.
    pub fn output_tokens_in(&self, window: u32) -> u32 {
        if self.output_follows_window {
            Self::usual_output_tokens(window)
        } else if window < self.context_window {
            self.max_output_tokens.min(window / 2)
        } else {
            self.max_output_tokens
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scope {
    pub tools: Vec<String>,
    /// The prompt text of the skills in scope.
    pub prompts: Vec<Prompt>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Turn {
    pub prompt: Prompt,
    pub scope: Option<Scope>,
    pub require_tool: Vec<String>,
    pub clear: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Switches {
    pub force_text_after_hide: bool,
    pub no_tools_for_first_turn: bool,
    pub no_tools_for_last_turn: bool,
}

impl Switches {
    pub fn withhold_tools(self, turn: usize, turns: usize) -> bool {
        (self.no_tools_for_first_turn && turn == 0)
            || (self.no_tools_for_last_turn && turn + 1 >= turns)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMaxRounds {
    #[default]
    Fail,
    Finalize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Goal {
    pub test: GoalTest,
    /// What the model is told while the goal is open.
    pub message: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalTest {
    Schema(Schema),
    Command(Command),
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Hook {
    PreRun,
    BeforeModel,
    BeforeTools,
    AfterRound,
    PostSuccess,
    PostError,
}

impl Hook {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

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
}

/// A person must approve each call.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Approval {
    pub deadline: Option<Duration>,
    pub notify: Option<String>,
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
}

impl Extract {
    pub fn regex(&self) -> Result<regex::Regex, regex::Error> {
        regex::RegexBuilder::new(&self.pattern).multi_line(true).crlf(true).build()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Http(Http),
    Command(Command),
    Mcp(McpTool),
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
