//! A daemon that stops in the middle of a launch.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;

const HANGS_ONCE: &str = r#"[ $n = 1 ] || answer "Survivors: $(survivors)."
    begin; use_shell; echo $PPID >>"$here/pids"; escape; hang"#;

/// Returns the supervisor's id and those of its two descendants.
async fn start_hanging(
    project: &Project,
    stand_ins: &StandIns,
    item: &Value,
) -> (Daemon, Vec<i32>) {
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, item, "running").await;
    wait_for_event(&daemon, &run, "runner_progressed").await;
    (daemon, stand_ins.wait_for_process_ids(3).await)
}

#[tokio::test]
async fn a_killed_daemons_harness_dies_and_its_conversation_is_resumed() {
    for (runner, first, again) in [("claude", "session-id", "resume"), ("opencode", "", "session")]
    {
        let (project, stand_ins) = Project::on_runner(runner, "tools: [bash]", HANGS_ONCE).await;
        let (mut daemon, ids) = start_hanging(&project, &stand_ins, &item("t-1", "Help")).await;

        daemon.kill().await;
        wait_for_deaths(&ids).await;
        let daemon = project.serve().await;

        let run = daemon.api.wait_for_run("t-1", "completed").await;
        assert_eq!((receipts(&run).len(), &run["attempts"]), (0, &json!(0)));
        let conversation = stand_ins.option(runner, 1, first).unwrap_or("ses_1".into());
        assert_eq!(stand_ins.option(runner, 2, again), Some(conversation));
        assert_contains(&stand_ins.given(runner, 2, "prompt"), "cut short");
        assert_lacks(&stand_ins.given(runner, 2, "prompt"), "Help");
        assert_eq!(transcript(&daemon, &run).await.lines().count(), 2 + 3);
    }
}

#[tokio::test]
async fn nothing_runs_beside_a_resumed_run_even_if_the_supervisor_was_killed_too() {
    let (project, stand_ins) = Project::on_runner("claude", "tools: [bash]", HANGS_ONCE).await;
    let (mut daemon, ids) = start_hanging(&project, &stand_ins, &item("t-1", "Help")).await;

    daemon.signal(Signal::STOP);
    kill_process(Pid::from_raw(ids[0]).unwrap(), Signal::KILL).unwrap();
    daemon.kill().await;
    assert!(is_alive(ids[1]) && is_alive(ids[2]));
    let daemon = project.serve().await;

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["output"], "Survivors: .");
}

#[tokio::test]
async fn a_follow_up_that_came_before_a_shutdown_reaches_the_resumed_conversation() {
    let (project, stand_ins) = Project::on_runner("claude", "tools: [bash]", HANGS_ONCE).await;
    project.set("drain_timeout", "10ms");
    let (mut daemon, ids) =
        start_hanging(&project, &stand_ins, &follow_up("c", "t-1", "Help")).await;
    project.run_until(&daemon, &follow_up("c", "t-2", "It is urgent"), "running").await;

    daemon.stop().await;
    assert!(!ids.into_iter().any(is_alive));
    let daemon = project.serve().await;

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["attempts"], 0);
    assert_contains(&stand_ins.given("claude", 2, "prompt"), "It is urgent");
}

#[tokio::test]
async fn a_lost_conversation_starts_the_turn_afresh_told_of_changes() {
    let plan = format!("[ $n != 2 ] || {{ echo Session not found >&2; exit 1; }}\n{HANGS_ONCE}");
    let (project, stand_ins) = Project::on_runner("opencode", "tools: [bash]", &plan).await;
    let (mut daemon, _) = start_hanging(&project, &stand_ins, &item("t-1", "Help")).await;

    daemon.kill().await;
    std::fs::remove_dir_all(project.path("state/currier.runs")).unwrap();
    let daemon = project.serve().await;

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!((receipts(&run).len(), &run["route"]["ran"]), (0, &json!("opencode")));
    assert_eq!(stand_ins.option("opencode", 3, "session"), None);
    assert_eq!(stand_ins.given("opencode", 3, "prompt"), stand_ins.given("opencode", 1, "prompt"));
    assert_contains(&stand_ins.given("opencode", 3, "system"), "with these tools: bash.");
}
