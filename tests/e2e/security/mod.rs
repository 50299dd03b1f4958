//! What other users, and programs that do whatever the model says, can and cannot reach.

mod api;
mod closed;
mod kernels;
mod ordinary;
mod repository;
mod terms;
mod values;

use serde_json::{Value, json};

use crate::support::*;

const DENIED: &str = "a confined program was denied something; if it should have it, set `sandbox` (see docs/security.md)";

/// `triage` has the tool `shell`, with these further keys in its `command`. The model runs each
/// input with it, and answers with the result.
async fn with_shell(mut command: Value) -> Project {
    // The scripts use both.
    need("python");
    need("git");
    let mut project = Project::embedded().await;
    project.search_path = std::env::var_os("PATH");
    command["program"] = "/bin/sh".into();
    command["args"] = json!(["-c", "{{script}}"]);
    project.only_tool("shell", &format!("command: {command}"));
    project.model.reply_with(|chat| match chat.round() {
        0 => call("shell", json!({"script": chat.input()})),
        _ => answer(chat.newest()),
    });
    project
}

async fn shell(project: &Project, daemon: &Daemon, script: &str) -> String {
    let id = uuid::Uuid::now_v7().to_string();
    let run = project.run_until(daemon, &item(&id, script), "completed").await;
    text(&run["output"]).trim_end().to_owned()
}

/// Those of the commands that succeed.
async fn succeeding<'a>(project: &Project, daemon: &Daemon, commands: &[&'a str]) -> Vec<&'a str> {
    let said = shell(project, daemon, &try_each(commands)).await;
    numbered(&said, commands)
}

/// A script that prints the number of each command that succeeds, and then `end`.
fn try_each(commands: &[&str]) -> String {
    let tries = commands.iter().enumerate();
    let lines = tries.map(|(at, command)| format!("({command}) >/dev/null && printf '{at} '\n"));
    lines.chain(["printf end".into()]).collect()
}

#[track_caller]
fn numbered<'a>(said: &str, commands: &[&'a str]) -> Vec<&'a str> {
    let numbers = said.strip_suffix("end").unwrap_or_else(|| panic!("the script said: {said}"));
    numbers.split_whitespace().map(|at| commands[at.parse::<usize>().unwrap()]).collect()
}

fn make_folders(project: &Project, names: &[&str]) {
    for name in names {
        std::fs::create_dir_all(project.path(name)).unwrap();
    }
}
