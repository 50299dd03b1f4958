//! Tools that are programs: what they are given, and that nothing of theirs outlives them.

use serde_json::{Value, json};

use crate::support::*;

/// Leaves a child, and an orphan in a session of its own. All three note their ids.
const SPAWN_TREE: &str = r#"echo $$ >> pids
sleep 600 & echo $! >> pids
(setsid sleep 600 & echo $! >> pids)
"#;

/// The model calls the program once with `arguments`, and answers with the result.
async fn with_program(keys: &str, command: Value, arguments: Value) -> Project {
    let project = Project::embedded().await;
    project.only_tool("act", &format!("type: command\ncommand: {command}\n{keys}"));
    project.model.reply_with(move |chat| match chat.round() {
        0 => call("act", arguments.clone()),
        _ => answer(chat.newest()),
    });
    project
}

async fn with_script(keys: &str, script: &str) -> Project {
    with_program(keys, json!({"program": "/bin/sh", "args": ["-c", script]}), json!({})).await
}

#[tokio::test]
async fn each_argument_arrives_whole_and_no_shell_sees_it() {
    let awkward = "a b; $(touch made) `touch made` 'c' \"d\" * {{env:HOME}}\nü";
    let command = json!({"program": "/usr/bin/printf", "args": ["[%s]", "{{text}}", "--n={{n}}"]});
    let project = with_program("", command, json!({"text": awkward, "n": 7})).await;

    assert_eq!(project.tool_results("Help").await, [format!("[{awkward}][--n=7]")]);
    assert!(!project.path("state/work/made").exists());
}

#[tokio::test]
async fn the_arguments_are_also_on_standard_input_and_the_folder_is_work_dir() {
    let command = json!({"program": "/bin/sh", "args": ["-c", "pwd; cat"]});
    let project = with_program("", command, json!({"order": 7})).await;

    let results = project.tool_results("Help").await;

    let folder = project.path("state/work").canonicalize().unwrap();
    assert_eq!(results, [format!("{}\n{{\"order\":7}}", folder.display())]);
}

#[tokio::test]
async fn the_environment_is_allow_listed_and_secrets_in_the_output_are_scrubbed() {
    let command = json!({"program": "/usr/bin/env", "env": {"TOKEN": "{{env:SHOP_TOKEN}}"}});
    let project = with_program("", command, json!({})).await;
    let environment = [("SHOP_TOKEN", "swordfish-1234"), ("PRIVATE", "x"), ("LANG", "C.UTF-8")];
    let daemon = project.serve_with(&environment).await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    let printed = text(&run["output"]);
    let mut names: Vec<_> = printed.lines().map(|line| line.split('=').next().unwrap()).collect();
    names.sort_unstable();
    // The project lies in the temporary folder, so the program is given another.
    assert_eq!(names, ["CURRIER_IDEMPOTENCY_KEY", "CURRIER_RUN_ID", "LANG", "TMPDIR", "TOKEN"]);
    assert_contains(printed, &format!("KEY={}", text(&run["tool_events"][0]["call_id"])));
    assert_lacks(printed, "swordfish");
}

#[tokio::test]
async fn a_failure_carries_the_status_and_the_end_of_a_flood_on_standard_error() {
    let project =
        with_script("", "yes | head -c 1000000 >&2; echo no such order >&2; exit 3").await;

    let result = project.tool_results("Help").await.remove(0);

    assert!(result.starts_with("error: the program exited with status 3"), "{result}");
    assert!(result.ends_with("no such order") && result.len() < 10_000, "{result}");
}

#[tokio::test]
async fn a_program_that_prints_without_end_is_stopped_at_the_limit() {
    let project = with_script("effect: read_only", &format!("{SPAWN_TREE}yes")).await;
    project.set("limits.tool_result_bytes", 100_000);

    assert_contains(&project.tool_results("Help").await[0], "limits.tool_result_bytes");
    assert_eq!(project.process_ids().into_iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
}

#[tokio::test]
async fn a_program_that_exits_leaves_no_descendant_and_is_not_held_up_by_one() {
    let project = with_script("", &format!("{SPAWN_TREE}echo started")).await;
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(text(&run["output"]).trim_end(), "started");
    assert_eq!(project.process_ids().into_iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
}

#[tokio::test]
async fn a_timeout_leaves_no_descendant_and_an_unknown_outcome() {
    let project = with_script("timeout: 3s", &format!("trap '' TERM\n{SPAWN_TREE}wait")).await;
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(tool_events(&run), ["act:unknown"]);
    assert_eq!(project.process_ids().into_iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
}

#[tokio::test]
async fn killing_the_daemon_leaves_no_descendant_and_the_program_is_not_run_again() {
    let project = with_script("", &format!("trap '' TERM\n{SPAWN_TREE}wait")).await;
    let mut daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    let ids = project.wait_for_process_ids(3).await;
    assert!(ids.iter().copied().all(is_alive));

    daemon.kill().await;

    wait_for_deaths(&ids).await;
    let run = project.serve().await.api.wait_for_run("t-1", "completed").await;
    assert_eq!(tool_events(&run), ["act:unknown"]);
    assert_eq!(project.process_ids(), ids);
}

#[tokio::test]
async fn output_file_holds_the_whole_of_the_newest_successful_result() {
    let script = r#"test "$0" != fail && seq "$0""#;
    let command = json!({"program": "/bin/sh", "args": ["-c", script, "{{to}}"]});
    let project = with_program("output_file: out/last.txt", command, json!({})).await;
    let act = |to| ("act", json!({"to": to}));
    project.model.script([calls(&[act("3"), act("20000"), act("fail")]), answer("Done.")]);
    let mut daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(project.work_lines("out/last.txt").len(), 20_000);
    let events = daemon.api.events(&run).await;
    let written = events.iter().filter(|event| event["type"] == "file_written");
    assert_eq!(written.map(|event| &event["path"]).collect::<Vec<_>>(), ["out/last.txt"; 2]);
    daemon.stop().await;
    let shown = project.cli(&["runs", "show", text(&run["run_id"])]).await.success();
    assert!(
        shown.lines().any(|line| line.contains("file_written") && line.contains("out/last.txt")),
        "{shown}"
    );
}
