use serde_json::json;

use super::{pending_call, runs, serve};
use crate::support::*;

#[tokio::test]
async fn a_model_call_is_cut_short_and_nothing_is_routed() {
    let project = Project::on_rabbitmq().await;
    let _stuck = project.model.hold(|chat| chat.input() == "Stuck");
    let daemon = serve(&project).await;
    project.tickets().send(&item("t-1", "Stuck")).await;
    project.model.wait_for_calls(1).await;
    let run = daemon.api.wait_for_run("t-1", "running").await;

    runs(&project, "cancel", &run, &[]).await.success();

    assert_eq!(daemon.api.wait_for_run("t-1", "cancelled").await["stop_reason"], "cancelled");
    assert_contains(&runs(&project, "cancel", &run, &[]).await.success(), "cancelled");
    project.tickets().send(&item("t-1", "Stuck")).await;
    daemon.wait_for_log("duplicate dropped").await;
    project.tickets().send(&item("t-2", "Next")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Next");
    assert_eq!(project.dead_letters().depth().await, Some(0));
}

#[tokio::test]
async fn a_once_call_in_flight_is_recorded_and_the_next_is_not_sent() {
    let project = Project::embedded().await;
    project.model.script([calls(&[("refund", json!({})), ("tag", json!({}))]), answer("Done.")]);
    let refund = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
    project.tools.wait_for_requests(1).await;

    let path = run_path(&run, "/cancel");
    let release = async {
        let requested = async || {
            let events = daemon.api.events(&run).await;
            events.into_iter().find(|event| event["type"] == "cancel_requested")
        };
        eventually("the request", requested).await;
        refund.release();
    };
    tokio::join!(daemon.api.post(&path, ""), release).0.expect(200);

    let run = daemon.api.wait_for_run("t-1", "cancelled").await;
    assert_eq!(tool_events(&run), ["refund:ok"]);
    assert_eq!((project.tools.count(), project.model.chats().len()), (1, 1));
}

#[tokio::test]
async fn a_cancelled_run_cannot_be_approved() {
    let project = Project::embedded().await;
    project.only_tool("refund", "http: {method: POST, url: $TOOLS/refund}\napproval: true");
    project.model.script([call("refund", json!({}))]);
    let daemon = serve(&project).await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "parked").await;

    assert_contains(&runs(&project, "cancel", &run, &[]).await.success(), "cancelled");

    runs(&project, "approve", &run, &[pending_call(&run)]).await.failure(1);
    assert_contains(&runs(&project, "watch", &run, &[]).await.failure(1), "cancelled");
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_conversation_goes_on_after_a_cancel() {
    let project = Project::embedded().await;
    let stuck = project.model.hold(|_| true);
    let daemon = serve(&project).await;
    let run = project.run_until(&daemon, &follow_up("c", "t-1", "One"), "running").await;
    project.model.wait_for_calls(1).await;
    runs(&project, "cancel", &run, &[]).await.success();
    daemon.api.wait_for_run("t-1", "cancelled").await;
    stuck.release();

    let next = project.run_until(&daemon, &follow_up("c", "t-2", "Two"), "completed").await;

    assert_ne!(next["run_id"], run["run_id"]);
    assert_contains(&runs(&project, "cancel", &next, &[]).await.failure(1), "has completed");
}

#[tokio::test]
async fn a_cancel_that_races_a_request_for_approval_still_ends_the_run() {
    let project = Project::embedded().await;
    project.only_tool("refund", "http: {method: POST, url: $TOOLS/refund}\napproval: true");
    project.model.script([call("refund", json!({}))]);
    let daemon = project.serve().await;

    for number in 0..20 {
        let id = format!("t-{number}");
        let model = project.model.hold(|_| true);
        let run = project.run_until(&daemon, &item(&id, &id), "running").await;
        project.model.wait_for_calls(number + 1).await;
        model.release();
        daemon.api.post(&run_path(&run, "/cancel"), "").await.expect(200);
        daemon.api.wait_for_run(&id, "cancelled").await;
    }
}

#[tokio::test]
async fn a_once_call_that_gets_no_answer_may_have_happened() {
    let project = Project::embedded().await;
    project.model.script([call("refund", json!({}))]);
    project.tools.reply_with(|_| Reply::new(504, ""));
    let refund = project.tools.hold(|_| true);
    let daemon = serve(&project).await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
    project.tools.wait_for_requests(1).await;

    let while_in_flight = runs(&project, "cancel", &run, &[]).await.success();
    refund.release();

    let run = daemon.api.wait_for_run("t-1", "cancelled").await;
    assert_eq!(tool_events(&run), ["refund:unknown"]);
    for said in [while_in_flight, runs(&project, "cancel", &run, &[]).await.success()] {
        assert_contains(&said, "refund has no answer, so it may have happened");
    }
    let unknown = [("tool", "refund"), ("outcome", "unknown")];
    daemon.api.wait_for_metric("tool_calls_total", &unknown, 1).await;
}

#[tokio::test]
async fn a_follow_up_to_a_run_that_is_being_cancelled_starts_the_next_run() {
    let project = Project::embedded().await;
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let refund = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &follow_up("c", "t-1", "One"), "running").await;
    project.tools.wait_for_requests(1).await;
    daemon.api.post(&run_path(&run, "/cancel"), "").await.expect(200);

    let message = json!({"id": "m-1", "text": "Wait"});
    daemon.api.post_json(&run_path(&run, "/messages"), &message).await.expect_problem(409);
    let next = project.run_until(&daemon, &follow_up("c", "t-2", "Two"), "queued").await;
    refund.release();

    assert_ne!(next["run_id"], run["run_id"]);
    daemon.api.wait_for_run("t-2", "completed").await;
    assert_eq!(daemon.api.wait_for_run("t-1", "cancelled").await["item_ids"], json!(["t-1"]));
    let chat = project.model.last_chat();
    assert_eq!((chat.said_by("tool"), chat.newest()), (vec!["refund done"], "Two"));
}
