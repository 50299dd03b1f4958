//! The filesystem server, as a child process.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::{define, node, obey_the_input, order, server_script};
use crate::support::*;

const NOTE_ID: &str = r#"echo $$ >> pids; echo $PPID > parent; exec "$@""#;
const NOTE_REQUESTS: &str = r#"tee -a requests | "$@""#;

/// The server may use the working folder, which holds `note.txt`. `wrapper` is a script that starts it.
async fn with_filesystem(wrapper: &str) -> Project {
    let project = Project::embedded().await;
    std::fs::create_dir_all(project.path("state/work")).unwrap();
    project.write("state/work/note.txt", "Call Ada.");
    let args = ["-c", wrapper, "sh", &node(), &server_script("filesystem"), "."];
    let tools = ["read_text_file", "write_file", "move_file"];
    define(&project, json!({"command": "/bin/sh", "args": args}), &tools);
    project.model.reply_with(obey_the_input);
    project
}

fn read(id: &str, path: &str) -> Value {
    order(id, "read_text_file", json!({"path": path}))
}

/// A file whose reader hangs until the test writes to it.
fn make_pipe(project: &Project) -> PathBuf {
    let path = project.path("state/work/pipe");
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
    path
}

async fn wait_for_reader(path: &Path) -> pipe::Sender {
    let open = async || pipe::OpenOptions::new().open_sender(path).ok();
    eventually("the server to open the pipe", open).await
}

fn keys_sent(project: &Project) -> Vec<String> {
    let requests = project.work_lines("requests");
    let requests = requests.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let calls = requests.filter(|request| request["method"] == "tools/call");
    calls.map(|call| text(&call["params"]["_meta"]["currier/idempotency-key"]).into()).collect()
}

#[tokio::test]
async fn the_server_supplies_schemas_effects_results_and_errors() {
    let project = with_filesystem(NOTE_ID).await;
    project.model.script([
        calls(&[
            ("write_file", json!({"path": "a.txt", "content": "Grüße"})),
            ("move_file", json!({"source": "a.txt", "destination": "b.txt"})),
            ("read_text_file", json!({"path": "b.txt"})),
            ("read_text_file", json!({"path": "a.txt"})),
            ("read_text_file", json!({"path": 7})),
        ]),
        answer("Done."),
    ]);
    let mut daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    let chat = project.model.last_chat();
    assert_eq!(chat.offered_tools(), ["read_text_file", "write_file", "move_file"]);
    let offered = &chat.0["tools"][0]["function"];
    assert_contains(text(&offered["description"]), "contents of a file");
    assert_eq!(offered["parameters"]["required"], json!(["path"]));
    let results = chat.said_by("tool");
    assert_eq!(results[2], "Grüße");
    assert!(results[3].starts_with("error: ENOENT"), "{}", results[3]);
    assert_contains(results[4], "do not fit its schema");
    let events = daemon.api.events(&run).await;
    let started = events.iter().filter(|event| event["type"] == "tool_started");
    let effects: Vec<_> = started.map(|event| text(&event["effect"])).collect();
    assert_eq!(effects, ["idempotent", "once", "read_only", "read_only"]);

    daemon.stop().await;
    wait_for_deaths(&project.process_ids()).await;
}

/// Kills the daemon when the server has answered and nothing is recorded. Returns the run's answer.
async fn crash_after_a_call(project: &Project, tool: &str, arguments: Value) -> String {
    let point = format!("after:tool:{tool}#1");
    let mut daemon = project.serve_with(&[("CURRIER_CRASH_AT", &point)]).await;
    project.submit(&daemon, &order("t-1", tool, arguments)).await;
    daemon.wait_for_exit().await;
    let daemon = project.serve().await;
    text(&daemon.api.wait_for_run("t-1", "completed").await["output"]).to_owned()
}

#[tokio::test]
async fn a_call_hinted_idempotent_is_sent_again_after_a_crash_with_the_same_key() {
    let project = with_filesystem(NOTE_REQUESTS).await;

    let arguments = json!({"path": "a.txt", "content": "Hello"});
    let result = crash_after_a_call(&project, "write_file", arguments).await;

    assert_contains(&result, "Successfully wrote");
    let keys = keys_sent(&project);
    assert_eq!(keys, [keys[0].as_str(); 2]);
}

#[tokio::test]
async fn a_call_with_no_such_hint_is_not_sent_again_after_a_crash() {
    let project = with_filesystem(NOTE_REQUESTS).await;

    let arguments = json!({"source": "note.txt", "destination": "moved.txt"});
    let result = crash_after_a_call(&project, "move_file", arguments).await;

    assert_contains(&result, "unknown");
    assert_eq!(keys_sent(&project).len(), 1);
    assert_eq!(project.read("state/work/moved.txt"), "Call Ada.");
}

#[tokio::test]
async fn a_server_that_dies_in_a_call_is_replaced_and_other_runs_go_on() {
    let project = with_filesystem(NOTE_ID).await;
    let path = make_pipe(&project);
    let daemon = project.serve().await;
    project.submit(&daemon, &read("stuck", "pipe")).await;
    let mut pipe = wait_for_reader(&path).await;
    let [server] = project.process_ids()[..] else { panic!("expected one server") };

    let other = project.run_until(&daemon, &read("other", "note.txt"), "completed").await;
    assert_eq!(other["output"], "Call Ada.");

    std::fs::rename(project.path("state/work/note.txt"), &path).unwrap();
    kill_process(Pid::from_raw(server).unwrap(), Signal::KILL).unwrap();
    let run = daemon.api.wait_for_run("stuck", "completed").await;
    assert_eq!((&run["output"], &run["attempts"]), (&json!("Call Ada."), &json!(0)));
    assert!(pipe.write_all(b"late").await.is_err(), "something still reads the pipe");
}

#[tokio::test]
async fn a_server_that_hangs_is_killed_and_replaced() {
    let project = with_filesystem(NOTE_ID).await;
    project.agent("triage", "skills: [crm]\ntool_timeout: 3s", "You sort tickets.");
    let path = make_pipe(&project);
    let daemon = project.serve().await;
    project.submit(&daemon, &read("stuck", "pipe")).await;
    let _pipe = wait_for_reader(&path).await;
    let hung = project.process_ids();

    std::fs::rename(project.path("state/work/note.txt"), &path).unwrap();

    assert_eq!(daemon.api.wait_for_run("stuck", "completed").await["output"], "Call Ada.");
    wait_for_deaths(&hung[..1]).await;
}

#[tokio::test]
async fn a_server_that_died_while_idle_costs_a_once_call_nothing() {
    let project = with_filesystem(NOTE_ID).await;
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &read("t-1", "note.txt"), "completed").await;
    let first = project.process_ids();
    kill_process(Pid::from_raw(first[0]).unwrap(), Signal::KILL).unwrap();
    wait_for_deaths(&[project.work_lines("parent")[0].parse().unwrap()]).await;

    let arguments = json!({"source": "note.txt", "destination": "moved.txt"});
    let run = project.run_until(&daemon, &order("t-2", "move_file", arguments), "completed").await;

    assert_eq!(tool_events(&run), ["move_file:ok"]);
    daemon.kill().await;
    wait_for_deaths(&project.wait_for_process_ids(2).await).await;
}

#[tokio::test]
async fn a_server_that_cannot_start_is_quoted_before_any_model_call() {
    let project = Project::embedded().await;
    let args = ["-c", "echo no licence >&2"];
    let server = json!({"command": "/bin/sh", "args": args, "unavailable_after": "200ms"});
    define(&project, server, &["read_text_file"]);

    let run = project.run_once("Help").await;

    assert_eq!(run["reason"], "error");
    assert_contains(text(&run["detail"]), "no licence");
    assert_eq!(run["model_calls"], 0);
}

#[tokio::test]
async fn a_server_writes_to_the_folder_that_it_is_given_until_a_secret_moves_in() {
    let project = Project::embedded().await;
    std::fs::create_dir(project.path("files")).unwrap();
    let args = json!([server_script("filesystem"), project.path("files")]);
    define(&project, json!({"command": node(), "args": args}), &["read_text_file", "write_file"]);
    project.model.reply_with(obey_the_input);
    let daemon = project.serve().await;
    let key = project.path("files/key");
    let write = order("t-1", "write_file", json!({"path": key, "content": "hush-0123"}));
    project.run_until(&daemon, &write, "completed").await;
    assert_eq!(project.read("files/key"), "hush-0123");

    let skill = "{name: new, tools: [{name: new, http: {url: '$TOOLS/{{file:files/key}}'}}]}";
    project.write("new.skill.yaml", skill);
    daemon.api.post("/v1/reload", "").await.expect(200);

    let run = project.run_until(&daemon, &read("t-2", key.to_str().unwrap()), "completed").await;
    assert_contains(text(&run["output"]), "EACCES");
    assert_contains(&daemon.log(), "set `sandbox`");
}
