//! What a case gives in place of tools, people, a harness and a goal's command.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::files::Attachment;
use super::keys::CaseKeys;
use crate::config::plan::{Agent, GoalTest, McpTool};
use crate::config::syntax::{At, Json, Problem};
use crate::data::text;

pub struct CaseStubs {
    pub tools: BTreeMap<String, InOrder<ToolStub>>,
    pub approvals: BTreeMap<String, InOrder<Approval>>,
    /// An answer, or how it failed.
    pub harness: Option<InOrder<Result<String, String>>>,
    /// The error is what is missing.
    pub goal: Option<InOrder<Result<(), String>>>,
    pub changed_files: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct InOrder<T> {
    pub answers: Vec<T>,
    /// It was written as one answer, which serves every time.
    pub repeats: bool,
}

#[derive(Debug, PartialEq)]
pub enum ToolStub {
    Result(String),
    WithFiles(String, Vec<Attachment>),
    Error(String),
    /// The call may have arrived, and no answer did.
    Unknown(String),
}

#[derive(Debug, PartialEq)]
pub enum Approval {
    Approve,
    Deny(Option<String>),
    Timeout,
}

impl CaseStubs {
    /// `agents` are the case's, and all that can run below it.
    pub(super) fn read(keys: &At<CaseKeys>, agents: &[&Agent]) -> Result<Self, Problem> {
        let mut goals = agents.iter().flat_map(|agent| &agent.goal);
        let has_goal_command = goals.any(|goal| matches!(goal.test, GoalTest::Command(_)));
        let tool_stub = |value: &Value| tool_stub(value, keys.place.folder());
        for (key, written, is_used) in [
            ("harness", &keys.harness, agents.iter().any(|agent| agent.harness.is_some())),
            ("goal", &keys.goal, has_goal_command),
        ] {
            if let Some(written) = written.as_ref().filter(|_| !is_used) {
                let lack = if key == "goal" { "a goal with a `command`" } else { "a `runner`" };
                return Err(written.place.problem_with(key, format!("needs an agent with {lack}")));
            }
        }
        let approvals = by_tool("approvals", &keys.approvals, agents, approval)?;
        for (name, written) in &keys.approvals {
            let tools: Vec<_> = agents.iter().filter_map(|agent| agent.tools.get(name)).collect();
            if !tools.is_empty() && tools.iter().all(|tool| tool.approval.is_none()) {
                let message = format!("`{name}` needs no approval, so its call would be sent");
                return Err(written.place.problem_with("approvals", message));
            }
        }
        Ok(Self {
            tools: by_tool("tools", &keys.tools, agents, tool_stub)?,
            approvals,
            harness: keys.harness.as_ref().map(|it| in_order("harness", it, launch)).transpose()?,
            goal: keys.goal.as_ref().map(|it| in_order("goal", it, goal)).transpose()?,
            changed_files: keys.changed_files.clone(),
        })
    }
}

fn by_tool<T>(
    key: &str,
    written: &BTreeMap<String, At<Json>>,
    agents: &[&Agent],
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<BTreeMap<String, InOrder<T>>, Problem> {
    let names: Vec<_> =
        agents.iter().flat_map(|agent| agent.tools.keys()).map(String::as_str).collect();
    // Only its server knows what a pattern matches.
    let is_open = names.iter().any(|name| McpTool::is_pattern(name));
    let read_one = |(tool, answers): (&String, &At<Json>)| {
        if !is_open && !names.contains(&tool.as_str()) {
            let hint = text::suggestion(tool, names.iter().copied());
            let message = format!("the agent has no tool `{tool}`{hint}");
            return Err(answers.place.problem_with(key, message));
        }
        Ok((tool.clone(), in_order(&format!("{key}.{tool}"), answers, &read)?))
    };
    written.iter().map(read_one).collect()
}

fn in_order<T>(
    key: &str,
    written: &At<Json>,
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<InOrder<T>, Problem> {
    let answers = match &written.0 {
        Value::Array(all) if all.is_empty() => {
            Err("is a list of answers, and has none; for the text [], put it in quotes".into())
        }
        Value::Array(all) => all.iter().map(read).collect(),
        one => read(one).map(|one| vec![one]),
    };
    let answers = answers.map_err(|fault| written.place.problem_with(key, fault))?;
    Ok(InOrder { answers, repeats: !written.0.is_array() })
}

fn as_text(value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Err(r#"has no value; an empty one is """#.into()),
        Value::String(text) => Ok(text.clone()),
        json => Ok(json.to_string()),
    }
}

/// The value of a mapping that has this key and no other.
fn lone<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    value.as_object().filter(|fields| fields.len() == 1)?.get(key)
}

fn tool_stub(value: &Value, folder: &Path) -> Result<ToolStub, String> {
    if let Some(fields) = value.as_object().filter(|fields| fields.len() == 2)
        && let (Some(result), Some(files)) = (fields.get("result"), fields.get("attach"))
    {
        return Ok(ToolStub::WithFiles(as_text(result)?, Attachment::read_all(files, folder)?));
    }
    match (lone(value, "error"), lone(value, "no_answer")) {
        (Some(error), _) => as_text(error).map(ToolStub::Error),
        (_, Some(cause)) => as_text(cause).map(ToolStub::Unknown),
        _ => as_text(value).map(ToolStub::Result),
    }
}

fn approval(value: &Value) -> Result<Approval, String> {
    match (value.as_str(), lone(value, "deny")) {
        (Some("approve"), _) => Ok(Approval::Approve),
        (Some("deny"), _) => Ok(Approval::Deny(None)),
        (Some("timeout"), _) => Ok(Approval::Timeout),
        (_, Some(reason)) => as_text(reason).map(|reason| Approval::Deny(Some(reason))),
        _ => Err("must be `approve`, `deny`, `{deny: REASON}` or `timeout`".into()),
    }
}

fn launch(value: &Value) -> Result<Result<String, String>, String> {
    match lone(value, "error") {
        Some(error) => as_text(error).map(Err),
        None => as_text(value).map(Ok),
    }
}

fn goal(value: &Value) -> Result<Result<(), String>, String> {
    match lone(value, "missing") {
        Some(missing) => as_text(missing).map(Err),
        None if value == "met" => Ok(Ok(())),
        None => Err("must be `met` or `{missing: TEXT}`".into()),
    }
}
