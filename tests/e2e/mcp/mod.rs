//! MCP tools, against the MCP project's own servers.

mod hostile;
mod http;
mod memory;
pub mod scripted;
mod sharing;
mod stdio;

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::*;

/// The program of the server with this name, which is installed if need be.
pub fn server_script(name: &str) -> String {
    static FOLDER: LazyLock<String> = LazyLock::new(|| {
        output_of(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/mcp-servers"), &[])
    });
    format!("{}/server-{name}/dist/index.js", *FOLDER)
}

/// An absolute path, since the daemon under test has no `PATH`.
pub fn node() -> String {
    need("node");
    output_of("node", &["--print", "process.execPath"])
}

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{program} failed");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Gives `triage` these tools of one server, which is named `real`.
pub fn define(project: &Project, mut server: Value, tools: &[&str]) {
    server["name"] = "real".into();
    project.write("mcp-servers.yaml", &json!({"servers": [server]}).to_string());
    let tool = |name| json!({"name": name, "type": "mcp", "mcp": {"server": "real", "tool": name}});
    let tools: Vec<_> = tools.iter().map(tool).collect();
    project.write("crm.skill.yaml", &json!({"name": "crm", "tools": tools}).to_string());
}

/// The input is `[tool, arguments]`. The model makes that call, and answers with its result.
pub fn obey_the_input(chat: &Chat) -> Reply {
    let (tool, arguments): (String, Value) = serde_json::from_str(chat.input()).unwrap();
    if chat.round() == 0 { call(&tool, arguments) } else { answer(chat.newest()) }
}

pub fn order(id: &str, tool: &str, arguments: Value) -> Value {
    item(id, &json!([tool, arguments]).to_string())
}
