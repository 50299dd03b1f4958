//! What may be sent again when a call's outcome is not known.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::*;

fn idempotency_keys(project: &Project) -> BTreeSet<String> {
    let key = |request: &Request| request.header("idempotency-key").to_owned();
    project.tools.requests().iter().map(key).collect()
}

/// Kills the daemon while the tool `act` is handling a call, and starts another.
async fn crash_during_a_call(project: &Project) -> Daemon {
    project.model.script([call("act", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let mut daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;
    daemon.kill().await;
    tool.release();
    project.serve().await
}

#[tokio::test]
async fn every_call_has_its_own_key_though_the_provider_reuses_ids() {
    let project = Project::on_rabbitmq().await;
    project.model.script([
        calls(&[("lookup", json!({"n": 1})), ("refund", json!({"n": 2}))]),
        call("refund", json!({"n": 3})),
        answer("Done."),
    ]);
    let _daemon = project.serve().await;

    for id in ["t-1", "t-2"] {
        project.tickets().send(&item(id, "Help")).await;
        project.replies().take().await;
    }

    assert_eq!(idempotency_keys(&project).len(), 6);
}

#[tokio::test]
async fn get_and_put_are_sent_again_after_a_crash_with_the_same_key() {
    for method in ["GET", "PUT"] {
        let project = Project::on_rabbitmq().await;
        project.only_tool("act", &format!("http: {{method: {method}, url: $TOOLS/act}}"));

        let _daemon = crash_during_a_call(&project).await;

        project.replies().take().await;
        assert_eq!(project.model.last_chat().said_by("tool"), ["act done"]);
        assert_eq!(project.tools.count(), 2);
        assert_eq!(project.tools.requests()[1].method, method);
        assert_eq!(idempotency_keys(&project).len(), 1);
    }
}

#[tokio::test]
async fn post_is_not_sent_again_after_a_crash_and_the_model_is_told() {
    let project = Project::on_rabbitmq().await;
    project.only_tool("act", "http: {method: POST, url: $TOOLS/act}");

    let _daemon = crash_during_a_call(&project).await;

    project.replies().take().await;
    assert_contains(project.model.last_chat().said_by("tool")[0], "unknown");
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn on_unknown_fail_dead_letters_and_a_redrive_waits_for_a_person() {
    let project = Project::on_rabbitmq().await;
    project.only_tool("act", "on_unknown: fail\nhttp: {method: POST, url: $TOOLS/act}");

    let daemon = crash_during_a_call(&project).await;

    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), "outcome_unknown");
    assert_contains(&letter.detail(), "act");

    project.tickets().publish(&letter).await;
    let run = daemon.api.wait_for_run("t-1", "parked").await;
    let resolve = format!("/v1/runs/{}/resolve", text(&run["run_id"]));
    let call_id = &run["pending_calls"][0]["call_id"];
    let verdict = json!({"call_id": call_id, "outcome": "happened", "result": "It went out."});
    assert!(daemon.api.post_json(&resolve, &verdict).await.status < 300);

    project.replies().take().await;
    assert_eq!(project.model.last_chat().said_by("tool"), ["It went out."]);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_once_call_that_times_out_is_not_sent_again_even_if_the_model_asks() {
    let project = Project::embedded().await;
    project.only_tool("act", "timeout: 1s\nhttp: {method: POST, url: $TOOLS/act}");
    let act = call("act", json!({"order": 7}));
    project.model.script([act.clone(), act, answer("Done.")]);
    let _tool = project.tools.hold(|_| true);

    project.cli(&["run", "triage", "--text", "Help"]).await.success();

    let chat = project.model.last_chat();
    assert_contains(chat.said_by("tool")[0], "unknown");
    assert_contains(chat.said_by("tool")[1], "unknown");
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn an_idempotent_call_that_keeps_timing_out_becomes_an_error() {
    let project = Project::embedded().await;
    project.only_tool("act", "timeout: 1s\nhttp: {method: PUT, url: $TOOLS/act}");
    project.model.script([call("act", json!({})), answer("Done.")]);
    let _tool = project.tools.hold(|_| true);

    project.cli(&["run", "triage", "--text", "Help"]).await.success();

    assert!(project.model.last_chat().said_by("tool")[0].starts_with("error:"));
    assert_eq!(project.tools.count(), 3);
    assert_eq!(idempotency_keys(&project).len(), 1);
}

#[tokio::test]
async fn a_gateway_error_leaves_a_once_call_unknown() {
    for status in [502, 504] {
        let project = Project::embedded().await;
        project.model.script([call("refund", json!({})), answer("Done.")]);
        project.tools.reply_with(move |_| Reply::new(status, ""));

        project.cli(&["run", "triage", "--text", "Help"]).await.success();

        assert_contains(project.model.last_chat().said_by("tool")[0], "unknown");
        assert_eq!(project.tools.count(), 1);
    }
}

#[tokio::test]
async fn a_lost_connection_leaves_a_once_call_unknown() {
    let project = Project::on_rabbitmq().await;
    let proxy = Proxy::to(&project.tools.url).await;
    project.only_tool("act", &format!("http: {{method: POST, url: {}/act}}", proxy.url));
    project.model.script([call("act", json!({})), answer("Done.")]);
    let _tool = project.tools.hold(|_| true);
    let _daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;

    proxy.cut();
    proxy.restore();

    project.replies().take().await;
    assert_contains(project.model.last_chat().said_by("tool")[0], "unknown");
    assert_eq!(project.tools.count(), 1);
}
