//! What one call that hangs, times out or is cancelled does to the others on its server.

use std::net::TcpListener;
use std::os::fd::OwnedFd;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{node, obey_the_input, order, server_script};
use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/notebook.cjs");

const SKILL: &str = "name: crm
tools:
  - {name: read, mcp: {server: notebook}}
  - {name: write, mcp: {server: notebook}}
  - {name: brief_read, timeout: 300ms, mcp: {server: notebook}}
  - {name: brief_write, timeout: 1s, mcp: {server: notebook}}
";

struct Notebook {
    project: Project,
    daemon: Daemon,
}

fn node_modules() -> String {
    server_script("memory").split_once("/@modelcontextprotocol").unwrap().0.to_owned()
}

fn over_stdio() -> Value {
    let env = [json!({"name": "NODE_PATH", "value": node_modules()})];
    json!({"command": node(), "args": [SCRIPT], "env": env})
}

impl Notebook {
    async fn start() -> Self {
        Self::serve(Project::embedded().await, over_stdio()).await
    }

    async fn serve(project: Project, mut server: Value) -> Self {
        server["name"] = "notebook".into();
        project.write("mcp-servers.yaml", &json!({"servers": [server]}).to_string());
        project.write("crm.skill.yaml", SKILL);
        project.set("limits.tool_result_bytes", 65536);
        project.model.reply_with(obey_the_input);
        Self { daemon: project.serve().await, project }
    }

    /// Starts a run, and waits until the model has asked for its call.
    async fn ask(&self, tool: &str, name: &str, mut arguments: Value) -> Value {
        arguments["name"] = name.into();
        self.project.submit(&self.daemon, &order(name, tool, arguments)).await;
        eventually(&format!("the call of {name}"), async || {
            let run = self.daemon.api.runs(&format!("item_id={name}")).await.pop();
            run.filter(|run| run["checkpoint"] != "admitted")
        })
        .await
    }

    /// Has the server begin a call that lasts until it is released.
    async fn hold(&self, tool: &str, name: &str, blocks: bool) -> Value {
        let run = self.ask(tool, name, json!({"until": name, "blocks": blocks})).await;
        let has_begun = async || self.log().contains(&format!("begin {name}")).then_some(());
        eventually(&format!("{name} to begin"), has_begun).await;
        run
    }

    fn release(&self, name: &str) {
        self.project.write(&format!("state/work/{name}"), "");
    }

    async fn outcome(&self, name: &str) -> String {
        let run = self.daemon.api.wait_for_run(name, "completed").await;
        text(&run["tool_events"][0]["outcome"]).to_owned()
    }

    async fn write(&self, name: &str) {
        self.ask("write", name, json!({})).await;
        assert_eq!(self.outcome(name).await, "ok");
    }

    async fn read(&self, name: &str) -> Value {
        self.ask("read", name, json!({})).await;
        self.daemon.api.wait_for_run(name, "completed").await["output"].take()
    }

    fn log(&self) -> Vec<String> {
        self.project.work_lines("log")
    }
}

#[tokio::test]
async fn a_read_that_hangs_or_is_cancelled_costs_no_note_and_no_write() {
    let notebook = Notebook::start().await;
    notebook.write("first").await;
    let cancelled = notebook.hold("read", "cancelled", false).await;
    notebook.hold("write", "slow", false).await;

    notebook.daemon.api.post(&run_path(&cancelled, "/cancel"), "").await.expect(200);
    notebook.hold("brief_read", "hung", false).await;
    assert_eq!(notebook.outcome("hung").await, "error");
    notebook.release("slow");

    assert_eq!(notebook.outcome("slow").await, "ok");
    assert_eq!(notebook.read("last").await, "Notes: first slow");
    assert_eq!(notebook.project.process_ids().len(), 1);
}

#[tokio::test]
async fn a_write_that_times_out_is_stopped_before_the_next_begins() {
    let notebook = Notebook::start().await;
    notebook.hold("read", "bystander", false).await;
    notebook.hold("brief_write", "late", false).await;
    let first_process = notebook.project.process_ids()[0];

    notebook.hold("write", "next", false).await;

    assert!(!is_alive(first_process));
    for name in ["late", "next", "bystander"] {
        notebook.release(name);
    }
    assert_eq!(notebook.outcome("late").await, "unknown");
    assert_eq!(notebook.outcome("next").await, "ok");
    assert_eq!(notebook.outcome("bystander").await, "ok");
    assert!(!notebook.log().contains(&"end late".to_owned()));
}

#[tokio::test]
async fn a_write_is_not_sent_to_a_server_that_a_read_has_frozen() {
    let notebook = Notebook::start().await;
    notebook.write("first").await;
    notebook.hold("brief_read", "frozen", true).await;
    let first_process = notebook.project.process_ids()[0];

    notebook.ask("write", "patient", json!({})).await;
    wait_for_deaths(&[first_process]).await;
    notebook.release("frozen");

    assert_eq!(notebook.outcome("patient").await, "ok");
}

#[tokio::test]
async fn an_answer_that_is_too_long_fails_only_its_own_call() {
    let notebook = Notebook::start().await;
    notebook.hold("write", "bystander", false).await;

    notebook.ask("read", "long", json!({"padding": 100_000})).await;
    let long = notebook.daemon.api.wait_for_run("long", "completed").await;
    notebook.release("bystander");

    assert_contains(text(&long["output"]), "error: the MCP server sent a message of over 65536");
    assert_eq!(notebook.outcome("bystander").await, "ok");
    assert_eq!(notebook.read("last").await, "Notes: bystander");
}

#[tokio::test]
async fn a_write_that_waits_its_turn_is_not_put_in_doubt_by_a_cancel_or_a_crash() {
    let mut notebook = Notebook::start().await;
    notebook.hold("write", "sent", false).await;
    let cancelled = notebook.ask("write", "cancelled", json!({})).await;
    notebook.ask("write", "waiting", json!({})).await;

    notebook.daemon.api.post(&run_path(&cancelled, "/cancel"), "").await.expect(200);
    let cancelled = notebook.daemon.api.wait_for_run("cancelled", "cancelled").await;
    notebook.daemon.kill().await;
    notebook.daemon = notebook.project.serve().await;

    assert_eq!(cancelled["pending_calls"][0]["state"], "not_started");
    assert_eq!(notebook.outcome("sent").await, "unknown");
    assert_eq!(notebook.outcome("waiting").await, "ok");
    assert_eq!(notebook.log(), ["begin sent", "begin waiting", "end waiting"]);
}

#[tokio::test]
async fn a_write_whose_run_times_out_in_line_was_never_started() {
    let notebook = Notebook::start().await;
    notebook.hold("write", "sent", false).await;
    notebook.project.agent("triage", "skills: [crm]\ntimeout: 2s", "You sort tickets.");
    notebook.project.curing("triage", "tickets", "replies", "max_attempts: 1");
    notebook.daemon.api.post("/v1/reload", "").await.expect(200);

    notebook.ask("write", "waiting", json!({})).await;

    let run = notebook.daemon.api.wait_for_run("waiting", "dead").await;
    assert_eq!(run["reason"], "timeout");
    assert_eq!(run["pending_calls"][0]["state"], "not_started");
}

#[tokio::test]
async fn connections_lets_that_many_writes_go_at_once() {
    let mut server = over_stdio();
    server["connections"] = 2.into();
    let notebook = Notebook::serve(Project::embedded().await, server).await;
    notebook.hold("write", "a", false).await;
    notebook.hold("write", "b", false).await;

    notebook.ask("write", "c", json!({})).await;
    notebook.release("b");

    assert_eq!(notebook.outcome("c").await, "ok");
    assert_eq!(notebook.log(), ["begin a", "begin b", "end b", "begin c", "end c"]);
    assert_eq!(notebook.project.process_ids().len(), 2);
}

#[tokio::test]
async fn over_http_the_next_write_waits_for_one_that_timed_out() {
    let project = Project::embedded().await;
    std::fs::create_dir_all(project.path("state/work")).unwrap();
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", socket.local_addr().unwrap());
    let mut command = Command::new(node());
    command.args([SCRIPT, "http"]).current_dir(project.path("state/work"));
    command.env_clear().env("NODE_PATH", node_modules()).stdin(OwnedFd::from(socket));
    let _server = command.kill_on_drop(true).spawn().unwrap();
    let notebook = Notebook::serve(project, json!({"url": url})).await;
    notebook.hold("brief_write", "late", false).await;
    notebook.ask("brief_write", "next", json!({})).await;

    assert_eq!(notebook.outcome("late").await, "unknown");
    assert_eq!(notebook.read("between").await, "Notes: ");
    notebook.release("late");

    assert_eq!(notebook.outcome("next").await, "ok");
    assert_eq!(notebook.read("last").await, "Notes: late next");
}
