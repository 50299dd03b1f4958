//! An agent's `runner`: what it asks of a command-line harness, and what that cannot honour.

use std::path::{Component, PathBuf};

use super::agent_file::AgentFile;
use super::agent_keys::{AgentKeys, Names};
use crate::config::plan::{Grant, Harness, Hook, Runner, Scope, find_program};
use crate::config::settings::Settings;
use crate::config::syntax::{At, Findings, Problem};

/// What an agent can list under `tools` for a harness, in any case.
const HARNESS_TOOLS: [&str; 7] = ["bash", "read", "edit", "write", "glob", "grep", "webfetch"];

/// claude's `--bare` has no others. Its `Edit` creates files too.
const CLAUDE_TOOLS: [&str; 4] = ["bash", "read", "edit", "write"];

/// Takes the harness's tools out of `tools`. A tool that a skill defines keeps its name.
pub fn take_grants(
    tools: &mut Names,
    is_defined: impl Fn(&str) -> bool,
) -> Result<Vec<Grant>, Problem> {
    let is_grant = |name: &mut At<String>| {
        let tool = name.split('(').next().unwrap_or_default().to_lowercase();
        HARNESS_TOOLS.contains(&tool.as_str()) && !is_defined(name)
    };
    let read = |name: At<String>| {
        let problem = |fault| name.place.problem_with("tools", format!("`{}` {fault}", name.value));
        Grant::read(&name).map_err(problem)
    };
    tools.extract_if(.., is_grant).map(read).collect()
}

/// `has_host` says whether the agent has a model to run on in the built-in loop.
pub fn read(
    runner: Runner,
    keys: &AgentKeys,
    tools: Vec<Grant>,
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
    let keys = &file.keys;
    let runner = harness.runner.as_str();
    let has_hook = |hook: Hook| keys.hooks.as_ref().is_some_and(|hooks| hooks.contains_key(&hook));
    let features = [
        ("the hook `before_model`", has_hook(Hook::BeforeModel)),
        ("the hook `before_tools`", has_hook(Hook::BeforeTools)),
        ("the hook `after_round`", has_hook(Hook::AfterRound)),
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
        .map(Grant::tool)
        .filter(|tool| harness.runner == Runner::Claude && !CLAUDE_TOOLS.contains(tool));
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
    } else if find_program(runner.as_ref()).is_none() {
        messages.push(format!("there is no {runner} on PATH, so every run falls back"));
    }
    findings.warnings.extend(
        messages.into_iter().map(|message| file.name.place.problem_with("runner", message)),
    );
}
