//! The reference server, over streamable HTTP.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use serde_json::json;
use tokio::net::TcpSocket;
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
        Self::spawn_as("streamableHttp", socket)
    }

    fn spawn_as(transport: &str, socket: &TcpListener) -> Child {
        let preload = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/inherit-socket.cjs");
        let mut command = Command::new(node());
        command.args(["--require", preload, &server_script("everything"), transport]);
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

#[tokio::test]
async fn a_server_that_is_down_costs_no_attempt_and_no_call() {
    let project = Project::embedded().await;
    // It refuses connections until it listens.
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/mcp", socket.local_addr().unwrap());
    define(&project, json!({"url": url}), &["echo", ONCE]);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.reply_with(obey_the_input);
    let daemon = project.serve().await;
    let complete = async |number: usize, tool: &str| {
        let run = daemon.api.wait_for_run(&format!("{tool}-{number}"), "completed").await;
        assert_eq!(tool_events(&run), [format!("{tool}:ok")], "{run:#}");
    };
    let unreachable = [("service", "real"), ("cause", "unreachable")];

    for number in 0..20 {
        let item = order(&format!("echo-{number}"), "echo", json!({"message": "Hi"}));
        project.submit(&daemon, &item).await;
    }
    let run = daemon.api.wait_for_run("echo-0", "waiting").await;
    assert_contains(text(&run["waiting_for_tool"]), "refused");
    daemon.api.wait_for_metric("tool_unavailable", &unreachable, 1).await;
    daemon.api.post(&run_path(&run, "/cancel"), "").await;
    daemon.api.wait_for_run("echo-0", "cancelled").await;
    let listener = socket.listen(128).unwrap().into_std().unwrap();
    let mut process = Server::spawn(&listener);
    for number in 1..20 {
        complete(number, "echo").await;
    }
    daemon.api.wait_for_metric("tool_unavailable", &unreachable, 0).await;

    // Now its tools are known, and it is the call that waits.
    process.kill().await.unwrap();
    let address = listener.local_addr().unwrap();
    drop(listener);
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    project.submit(&daemon, &order(&format!("{ONCE}-0"), ONCE, json!({}))).await;
    daemon.api.wait_for_run(&format!("{ONCE}-0"), "waiting").await;
    let _process = Server::spawn(&socket.listen(128).unwrap().into_std().unwrap());
    complete(0, ONCE).await;
}

#[tokio::test]
async fn a_server_on_the_old_transport_is_named_as_one() {
    let project = Project::embedded().await;
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/sse", socket.local_addr().unwrap());
    define(&project, json!({"url": url}), &["echo"]);
    let _process = Server::spawn_as("sse", &socket);

    let run = project.run_once("Help").await;

    assert_contains(text(&run["detail"]), "old HTTP+SSE transport");
}
