//! Command-line harnesses: the `runners` setting, and an agent's `runner`.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::agent_file::AgentFile;
use super::agent_keys::{AgentKeys, Names};
use super::plan::{Harness, Runner, Scope};
use super::problem::{Findings, Problem};
use super::sandbox::{self, SandboxKeys};
use super::secret::SecretText;
use super::settings::Settings;
use super::values::{Bytes, Span, Within};
use super::workplaces::Workplace;
use super::yaml::{At, not_null};
use crate::data::json::Object;
use crate::sandbox::Sandbox;

/// What an agent can list under `tools` for a harness, in any case.
const HARNESS_TOOLS: [&str; 7] = ["bash", "read", "edit", "write", "glob", "grep", "webfetch"];

/// claude's `--bare` has no others. Its `Edit` creates files too.
const CLAUDE_TOOLS: [&str; 4] = ["bash", "read", "edit", "write"];

#[derive(Debug, Clone, Default)]
pub struct Runners {
    pub enabled: BTreeMap<Runner, RunnerSettings>,
    pub(super) workplaces: Vec<Workplace>,
    fallback_host: FallbackHost,
}

#[derive(Debug, Clone)]
pub struct RunnerSettings {
    pub model: Option<SecretText>,
    pub env: BTreeMap<String, SecretText>,
    /// opencode's own configuration.
    pub config: Object,
    pub concurrency: usize,
    pub quota: Option<Quota>,
    pub idle_timeout: Duration,
    /// The first pause after a rate limit that names no delay.
    pub retry_delay: Duration,
    pub output_bytes: usize,
    pub sandbox: Sandbox,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub runs: Within<1, 1_000_000_000>,
    pub window: Span,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FallbackHost {
    #[default]
    Host,
    Claude,
    Opencode,
    None,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunnersKeys {
    claude: Option<At<RunnerKeys>>,
    opencode: Option<At<RunnerKeys>>,
    fallback_host: Option<At<FallbackHost>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunnerKeys {
    model: Option<At<String>>,
    #[serde(default)]
    env: BTreeMap<String, At<String>>,
    config: Option<At<Value>>,
    concurrency: Option<Within<1, 10_000>>,
    quota: Option<Quota>,
    idle_timeout: Option<Span>,
    retry_delay: Option<Span>,
    output_bytes: Option<Bytes>,
    #[serde(default, deserialize_with = "not_null")]
    sandbox: Option<SandboxKeys>,
}

impl RunnersKeys {
    pub fn read(&self, findings: &mut Findings) -> Result<Runners, Problem> {
        let mut enabled = BTreeMap::new();
        let mut workplaces = Vec::new();
        for (runner, keys) in [(Runner::Claude, &self.claude), (Runner::Opencode, &self.opencode)] {
            if let Some(keys) = keys {
                enabled.insert(runner, keys.read(runner, findings)?);
                workplaces.extend(Workplace::listed_in(keys.sandbox.as_ref()));
            }
        }
        let runners = Runners {
            enabled,
            workplaces,
            fallback_host: self.fallback_host.as_deref().copied().unwrap_or_default(),
        };
        match (runners.fallback_host(), &self.fallback_host) {
            (Some(runner), Some(written))
                if runner != Runner::Host && !runners.enabled.contains_key(&runner) =>
            {
                Err(written.place.problem_with(
                    "fallback_host",
                    format!("`runners` does not enable {}", runner.as_str()),
                ))
            }
            _ => Ok(runners),
        }
    }
}

impl RunnerKeys {
    fn read(&self, runner: Runner, findings: &mut Findings) -> Result<RunnerSettings, Problem> {
        let config = match &self.config {
            None => Object::new(),
            Some(written)
                if ["{{env:", "{{file:", "{{credential:"]
                    .iter()
                    .any(|reference| written.value.to_string().contains(reference)) =>
            {
                return Err(written.place.problem_with(
                    "config",
                    "takes no secret; set it under `env`, and write {env:NAME} here",
                ));
            }
            Some(At { value: Value::Object(config), .. }) if runner == Runner::Opencode => {
                config.clone()
            }
            Some(written) => {
                return Err(written
                    .place
                    .problem_with("config", "is a mapping, and for opencode alone"));
            }
        };
        Ok(RunnerSettings {
            model: self.model.as_ref().map(|model| SecretText::read("model", model, findings)),
            env: SecretText::read_all(&self.env, findings),
            config,
            concurrency: self.concurrency.map_or(4, |most| most.0 as usize),
            quota: self.quota,
            idle_timeout: self.idle_timeout.map_or(Duration::from_secs(600), Span::limit),
            retry_delay: self.retry_delay.map_or(Duration::from_secs(5), |span| span.0),
            output_bytes: self.output_bytes.map_or(32 * 1024 * 1024, |bytes| bytes.0),
            sandbox: sandbox::read(self.sandbox.as_ref(), findings)?,
        })
    }
}

impl Runners {
    fn fallback_host(&self) -> Option<Runner> {
        match self.fallback_host {
            FallbackHost::Host => Some(Runner::Host),
            FallbackHost::Claude => Some(Runner::Claude),
            FallbackHost::Opencode => Some(Runner::Opencode),
            FallbackHost::None => None,
        }
    }

    /// Neither harness can say how much quota is left.
    pub fn without_quota(&self) -> impl Iterator<Item = String> {
        let unbounded = self.enabled.iter().filter(|(_, settings)| settings.quota.is_none());
        unbounded.map(|(runner, _)| format!("{0} reports no quota, and runners.{0}.quota sets none, so its runs are not counted", runner.as_str()))
    }
}

/// Takes the harness's tools out of `tools`. A tool that a skill defines keeps its name.
pub fn take_grants(tools: &mut Names, is_defined: impl Fn(&str) -> bool) -> Vec<String> {
    let is_grant = |name: &mut At<String>| {
        HARNESS_TOOLS.contains(&name.to_lowercase().as_str()) && !is_defined(name)
    };
    tools.extract_if(.., is_grant).map(|name| name.to_lowercase()).collect()
}

/// `has_host` says whether the agent has a model to run on in the built-in loop.
pub fn read_harness(
    runner: Runner,
    keys: &AgentKeys,
    tools: Vec<String>,
    settings: &Settings,
    has_host: bool,
) -> Result<Harness, Problem> {
    let fallback = match settings.runners.fallback_host() {
        Some(host) if host == runner || host == Runner::Host => has_host.then_some(Runner::Host),
        other => other,
    };
    Ok(Harness {
        runner,
        fallback,
        model: keys.runner_model.clone(),
        tools,
        answer_file: keys.answer_file.as_ref().map(read_answer_file).transpose()?,
        most_rounds: keys.tool_rounds.map(|rounds| rounds.0),
        on_unknown: keys.on_unknown.unwrap_or_default(),
    })
}

fn read_answer_file(written: &At<PathBuf>) -> Result<PathBuf, Problem> {
    let path: PathBuf = written.components().filter(|part| *part != Component::CurDir).collect();
    let fault = match path.to_str() {
        Some("brief.md" | "hide.txt") => "is the name of one of the run's inputs",
        Some(name)
            if !name.is_empty()
                && path.components().all(|part| matches!(part, Component::Normal(_))) =>
        {
            return Ok(path);
        }
        _ => "must be a relative path inside the run's folder",
    };
    Err(written.place.problem_with("answer_file", fault))
}

/// Names each feature of the agent that its runner cannot honour. The built-in loop still does.
pub fn warn_of_gaps(
    file: &AgentFile,
    harness: &Harness,
    scope: &Scope,
    settings: &Settings,
    findings: &mut Findings,
) {
    let (keys, runner) = (&file.keys, harness.runner.as_str());
    let features = [
        ("the tools of `skills`, `toolsets` and `tools`", !scope.tools.is_empty()),
        (
            "a turn's own `skills`, `toolsets` or `tools`",
            file.turns.iter().any(|turn| turn.scope.is_some()),
        ),
        ("`require_tool`", file.turns.iter().any(|turn| !turn.require_tool.is_empty())),
        ("`model` (write `runner_model`)", keys.model.is_some() && keys.runner_model.is_none()),
        ("`temperature`", keys.temperature.is_some()),
        ("`context_window`", keys.context_window.is_some() || keys.max_tokens.is_some()),
        ("`max_output_tokens`", keys.max_output_tokens.is_some()),
        ("`reasoning_effort`", keys.reasoning_effort.is_some()),
        ("`thinking`", keys.thinking.is_some()),
        ("`reflection`", keys.reflection == Some(true)),
        ("`on_max_rounds`", keys.on_max_rounds.is_some()),
        ("`tool_timeout`", keys.tool_timeout.is_some()),
        ("`concurrent_tools`", keys.concurrent_tools.is_some()),
        ("`fail_on_tool_error`", keys.fail_on_tool_error == Some(true)),
        ("`max_tool_result_chars`", keys.max_tool_result_chars.is_some()),
        ("`force_text_after_hide`", keys.force_text_after_hide == Some(true)),
        ("`no_tools_for_first_turn`", keys.no_tools_for_first_turn == Some(true)),
        ("`no_tools_for_last_turn`", keys.no_tools_for_last_turn == Some(true)),
        (
            "`budget.tokens` within a turn",
            harness.runner == Runner::Claude
                && keys.budget.as_ref().is_some_and(|budget| budget.tokens.is_some()),
        ),
    ];
    let lacking = harness
        .tools
        .iter()
        .filter(|tool| harness.runner == Runner::Claude && !CLAUDE_TOOLS.contains(&tool.as_str()));
    let gaps = features
        .into_iter()
        .filter(|(_, is_used)| *is_used)
        .map(|(feature, _)| feature.to_owned())
        .chain(lacking.map(|tool| format!("the tool `{tool}`")));
    let mut messages: Vec<_> = gaps.map(|gap| format!("{runner} cannot honour {gap}")).collect();
    if harness.answer_file.is_some() && !harness.can_change_things() {
        messages.push(format!(
            "{runner} cannot write `answer_file` without `edit` or `bash` in `tools`"
        ));
    }
    if !settings.runners.enabled.contains_key(&harness.runner) {
        messages.push(format!(
            "the `runners` setting does not enable {runner}, so every run falls back"
        ));
    } else if super::find_program(runner.as_ref()).is_none() {
        messages.push(format!("there is no {runner} on PATH, so every run falls back"));
    }
    findings.warnings.extend(
        messages.into_iter().map(|message| file.name.place.problem_with("runner", message)),
    );
}
