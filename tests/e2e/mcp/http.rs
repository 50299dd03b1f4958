//! The reference server, over streamable HTTP.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use serde_json::json;
use tokio::process::{Child, Command};

use super::{define, node, obey_the_input, order, server_script};
use crate::support::*;

const SLOW: &str = "trigger-long-running-operation";
/// This tool only sets a flag of the session, but has no hint that makes it safe to repeat.
const ONCE: &str = "toggle-simulated-logging";

/// The test keeps the socket, so that a restarted server has the same port.
struct Server {
    socket: TcpListener,
    process: Child,
}

impl Server {
    fn start(project: &Project) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", socket.local_addr().unwrap());
        define(project, json!({"url": url}), &["echo", "get-sum", SLOW, ONCE]);
        project.model.reply_with(obey_the_input);
        Self { process: Self::spawn(&socket), socket }
    }

    fn spawn(socket: &TcpListener) -> Child {
        let preload = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/inherit-socket.cjs");
        let mut command = Command::new(node());
        command.args(["--require", preload, &server_script("everything"), "streamableHttp"]);
        command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.env_clear().kill_on_drop(true).spawn().unwrap()
    }

    async fn restart(&mut self) {
        self.process.kill().await.unwrap();
        self.process = Self::spawn(&self.socket);
    }
}

#[tokio::test]
async fn calls_get_their_results_while_another_run_hangs() {
    let project = Project::embedded().await;
    let _server = Server::start(&project);
    let daemon = project.serve().await;
    project.submit(&daemon, &order("slow", SLOW, json!({"duration": 600, "steps": 1}))).await;
    project.model.wait_for_calls(1).await;

    let sum = order("sum", "get-sum", json!({"a": 2, "b": 40}));
    let run = project.run_until(&daemon, &sum, "completed").await;

    assert_contains(text(&run["output"]), "42");
    let slow = daemon.api.wait_for_run("slow", "running").await;
    assert_eq!(slow["pending_calls"][0]["state"], "in_flight");
}

#[tokio::test]
async fn a_read_only_call_that_never_ends_is_tried_three_times() {
    let project = Project::embedded().await;
    let _server = Server::start(&project);
    project.agent("triage", "skills: [crm]\ntool_timeout: 300ms", "You sort tickets.");
    let daemon = project.serve().await;

    let slow = order("slow", SLOW, json!({"duration": 600, "steps": 1}));
    let run = project.run_until(&daemon, &slow, "completed").await;

    assert!(text(&run["output"]).starts_with("error:"), "{run:#}");
    let events = daemon.api.events(&run).await;
    assert_eq!(events.iter().filter(|event| event["type"] == "tool_started").count(), 3);
}

#[tokio::test]
async fn a_server_that_restarted_between_calls_costs_no_call() {
    let project = Project::embedded().await;
    let mut server = Server::start(&project);
    let daemon = project.serve().await;
    let echo = |id| order(id, "echo", json!({"message": id}));
    project.run_until(&daemon, &echo("t-1"), "completed").await;

    server.restart().await;
    let run = project.run_until(&daemon, &echo("t-2"), "completed").await;
    assert_eq!(run["output"], "Echo: t-2");

    server.restart().await;
    let run = project.run_until(&daemon, &order("t-3", ONCE, json!({})), "completed").await;
    assert_eq!(tool_events(&run), [format!("{ONCE}:ok")], "{run:#}");
}
