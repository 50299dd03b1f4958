//! Input far past each limit, endless where it can be, to a daemon whose memory is capped. One that
//! kept the input would die, and one that waited for its end would miss the tests' deadline.

mod allocator;
mod definitions;
mod in_flight;
mod items;
mod programs;
mod replies;

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// The cap leaves room for a template's 64 MB of text, and for the copies made while that grows.
const MEMORY_CAP: usize = 384 * MIB;

/// The binary, with its writable memory capped. A cap on the address space would count what
/// the C library only reserves.
fn capped(project: &Project, arguments: &[&str]) -> Command {
    let script = format!(r#"ulimit -c 0 && ulimit -d {} && exec "$@""#, MEMORY_CAP / KIB);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, "sh", BINARY]).args(arguments).current_dir(project.path(""));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command.envs(project.search_path.iter().map(|path| ("PATH", path)));
    // Each thread's stack counts, and there would be one for each core.
    command.env("TOKIO_WORKER_THREADS", "2");
    command
}

async fn serve_capped(project: &Project) -> Daemon {
    let daemon = Daemon::start(&mut capped(project, &["serve"])).await;
    daemon.api.wait_for_readyz(200).await;
    daemon
}

async fn expect_it_to_go_on(project: &Project, mut daemon: Daemon) {
    project.model.script([answer("Fine.")]);
    project.run_until(&daemon, &item("afterwards", "Help"), "completed").await;
    daemon.stop().await;
}

/// Has the model call `tool`, and returns what it was told.
async fn result_of(project: &Project, daemon: &Daemon, id: &str, tool: &'static str) -> String {
    project.model.reply_with(move |chat| match chat.round() {
        0 => call(tool, json!({})),
        _ => answer(chat.newest()),
    });
    text(&project.run_until(daemon, &item(id, id), "completed").await["output"]).to_owned()
}

/// Gives `triage` the tool `flood` of this server.
fn use_mcp_server(project: &Project, mut server: Value) {
    server["name"] = "flooding".into();
    project.write("mcp-servers.yaml", &json!({"servers": [server]}).to_string());
    project.only_tool("flood", "effect: read_only\nmcp: {server: flooding}");
}

fn mcp_introduction() -> Value {
    json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "flooding", "version": "1"},
    })
}

fn mcp_tools() -> Value {
    json!({"tools": [{"name": "flood", "inputSchema": {"type": "object"}}]})
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}
