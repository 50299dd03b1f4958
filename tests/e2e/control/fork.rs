use serde_json::{Value, json};

use super::{runs, serve};
use crate::support::*;

async fn with_a_finished_run(project: &Project) -> (Daemon, Value) {
    project.model.script([call("lookup", json!({})), call("refund", json!({})), answer("Done.")]);
    let daemon = serve(project).await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    (daemon, run)
}

async fn fork(project: &Project, daemon: &Daemon, run: &Value, flags: &[&str]) -> Value {
    let forked = runs(project, "fork", run, &[flags, &["--json"]].concat()).await.json_lines();
    daemon.api.wait_for_run(text(&forked[0]["item_id"]), "completed").await
}

fn sent(project: &Project) -> [usize; 2] {
    ["lookup", "refund"].map(|tool| project.tools.requests_to(tool).len())
}

#[tokio::test]
async fn a_fork_routes_nothing_and_sends_no_once_call() {
    let project = Project::embedded().await;
    let (daemon, run) = with_a_finished_run(&project).await;

    let forked = fork(&project, &daemon, &run, &[]).await;

    assert_eq!(tool_events(&forked), ["lookup:ok", "refund:rejected"]);
    assert_eq!((sent(&project), &forked["deliveries"]), ([2, 1], &json!([])));
    assert_eq!(forked["fork"]["from"], run["run_id"]);
    let source = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(source["tool_events"], run["tool_events"]);
}

#[tokio::test]
async fn a_fork_does_both_when_told_to() {
    let project = Project::on_rabbitmq().await;
    let (daemon, run) = with_a_finished_run(&project).await;

    fork(&project, &daemon, &run, &["--routes", "--once-calls"]).await;

    let outputs = [project.replies().take().await.json(), project.replies().take().await.json()];
    assert_ne!(outputs[0]["id"], outputs[1]["id"]);
    let keys = project.tools.requests_to("refund");
    assert_ne!(keys[0].header("idempotency-key"), keys[1].header("idempotency-key"));
}

#[tokio::test]
async fn recorded_results_are_reused_with_another_model_and_todays_definitions() {
    let project = Project::embedded().await;
    let (daemon, run) = with_a_finished_run(&project).await;
    project.agent("triage", "skills: [crm]\ntemperature: 0.25", "You sort tickets.");
    project.cli(&["reload"]).await.success();

    let forked =
        fork(&project, &daemon, &run, &["--at", "tools_completed", "--model", "big"]).await;

    let chat = project.model.last_chat();
    assert_eq!((&chat.0["model"], &chat.0["temperature"]), (&json!("big"), &json!(0.25)));
    assert_eq!(chat.said_by("tool"), ["lookup done", "refund done"]);
    assert_eq!((sent(&project), project.model.chats().len()), ([1, 1], 4));
    assert_eq!(forked["output"], "Done.");
}

#[tokio::test]
async fn every_checkpoint_can_be_forked_and_nothing_else() {
    let project = Project::embedded().await;
    let (daemon, run) = with_a_finished_run(&project).await;
    let mut checkpoints = 0;

    for event in daemon.api.events(&run).await {
        let order = json!({"checkpoint": event["seq"]});
        let response = daemon.api.post_json(&run_path(&run, "/fork"), &order).await;
        if response.status >= 400 {
            assert_contains(&response.expect_problem(400).text(), "no such checkpoint");
            continue;
        }
        let forked = daemon.api.wait_for_run(text(&response.json()["item_id"]), "completed").await;
        assert_eq!(forked["output"], "Done.");
        checkpoints += 1;
    }

    assert_eq!(checkpoints, daemon.api.checkpoints(&run).await.len());
    assert_eq!(sent(&project)[1], 1);
    let misspelt = runs(&project, "fork", &run, &["--provider", "defualt"]).await;
    assert_contains(&misspelt.failure(1), "default");
}

#[tokio::test]
async fn a_plain_fork_changes_nothing_outside_and_once_calls_sends_every_write() {
    let project = Project::embedded().await;
    project.set("notify.ops", json!({"type": "webhook", "url": "$TOOLS/page"}));
    let skill = r#"name: crm
tools:
  - {name: lookup, http: {url: $TOOLS/lookup}, output_file: found.txt}
  - {name: tag, http: {method: PUT, url: $TOOLS/tag}}
  - {name: peek, http: {url: $TOOLS/peek}, approval: {notify: ops}}
"#;
    project.write("crm.skill.yaml", skill);
    project.agent(
        "triage",
        "skills: [crm]\ngoal: {command: 'echo ran >> state/work/goal.txt'}",
        "You sort.",
    );
    let all = calls(&[("lookup", json!({})), ("tag", json!({})), ("peek", json!({}))]);
    project.model.script([all, answer("Done.")]);
    let daemon = serve(&project).await;
    let finish = async |item_id: &str| {
        let run = daemon.api.wait_for_run(item_id, "parked").await;
        runs(&project, "approve", &run, &[super::pending_call(&run)]).await.success();
        let run = daemon.api.wait_for_run(item_id, "completed").await;
        daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
        run
    };
    let outside = || {
        let sent = ["tag", "page"].map(|to| project.tools.requests_to(to).len());
        let goal_checks = project.read("state/work/goal.txt").lines().count();
        (sent, goal_checks, project.read("state/work/found.txt"))
    };
    project.submit(&daemon, &item("t-1", "Help")).await;
    let run = finish("t-1").await;
    project.tools.reply_with(|_| Reply::new(200, "newer"));

    let trial = runs(&project, "fork", &run, &["--json"]).await.json_lines();
    finish(text(&trial[0]["item_id"])).await;
    assert_eq!(outside(), ([1, 1], 1, "lookup done".into()));

    let real = runs(&project, "fork", &run, &["--json", "--once-calls"]).await.json_lines();
    finish(text(&real[0]["item_id"])).await;
    assert_eq!(outside(), ([2, 2], 2, "newer".into()));
}
