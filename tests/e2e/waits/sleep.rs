//! The `sleep` tool.

use super::*;
use crate::clock::serve_at;

#[tokio::test]
async fn a_sleeper_says_until_when_is_not_stuck_and_is_woken_by_its_conversation() {
    let project = with_waits("").await;
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let nudge = script(&[sleeping(DAY), calling("refund")]);

    let run = project.run_until(&daemon, &follow_up("ada", "t-1", &nudge), "waiting").await;

    assert_eq!((waits(&run), hours_left(&run)), (vec!["sleep:wait".to_owned()], 24.0));
    let shown = project.cli(&["runs", "show", text(&run["run_id"])]).await.success();
    let line = shown.lines().find(|line| line.starts_with("waits for")).unwrap();
    assert_contains(line, "sleep");
    assert_contains(line, text(&run["waits"][0]["until"]));
    let queue = project.queue_name("tickets");
    daemon.api.wait_for_metric("runs", &[("queue", &queue), ("status", "waiting")], 1).await;
    assert_eq!(daemon.api.metric("oldest_run_age_seconds", &[("queue", &queue)]).await, Some(0.0));
    assert_eq!(daemon.api.runs("status=waiting&skip_suspended=true").await.len(), 0);

    let woken =
        project.run_until(&daemon, &follow_up("ada", "t-2", "I have paid."), "completed").await;

    assert_eq!((&woken["run_id"], waits(&woken).len()), (&run["run_id"], 0));
    assert!(text(&woken["output"]).starts_with("A message ended the wait early"));
    assert!(text(&woken["output"]).ends_with(" | I have paid."));
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_sleep_outlasts_a_kill_the_timeout_and_steps_of_the_clock() {
    let project = with_waits("").await;
    project.agent("triage", "skills: [crm]\ntimeout: 1h", "You sort tickets.");
    let mut daemon = project.serve().await;
    let nudge = script(&[sleeping(2 * DAY), calling("refund")]);
    let run = project.run_until(&daemon, &item("t-1", &nudge), "waiting").await;

    for (id, offset) in [("t-2", "-3d"), ("t-3", "+1d")] {
        daemon.kill().await;
        daemon = serve_at(&project, offset).await;
        project.run_until(&daemon, &item(id, "Hello."), "completed").await;
        assert_eq!(record(&daemon, &run).await["waits"], run["waits"]);
    }
    daemon.kill().await;
    daemon = serve_at(&project, "+400d").await;

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert!(text(&run["output"]).starts_with("The wait is over, and no message arrived"));
    assert_eq!(tool_events(&run), ["wait:ok", "refund:ok"]);
}

#[tokio::test]
async fn the_run_command_sleeps_takes_a_callback_and_runs_children() {
    let project = with_waits("").await;
    let child = script(&[sleeping(0.05), calling("ask")]);
    let vendor = async {
        project.tools.wait_for_requests(1).await;
        let request = &project.tools.requests()[0];
        let url = reqwest::Url::parse(request.header("currier-callback")).unwrap();
        Api::at(url.authority()).post(url.path(), "In stock.").await.expect(200);
    };

    let input = script(&[delegating(&child), delegating("Two.")]);
    let (results, ()) = tokio::join!(project.tool_results(&input), vendor);

    assert!(results[0].starts_with("The wait is over") && results[0].ends_with(" | In stock."));
    assert_eq!(results[1], "Two.");
}
