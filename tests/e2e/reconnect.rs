//! The broker comes and goes; the daemon carries on and tells the truth about it.

use serde_json::json;

use crate::support::*;

async fn expect_disconnected(daemon: &Daemon) {
    daemon.api.wait_for_readyz(503).await;
    daemon.api.wait_for_metric("broker_connected", &[], 0).await;
    daemon.api.get("/healthz").await.expect(200);
}

async fn expect_working(project: &Project, daemon: &Daemon) {
    daemon.api.wait_for_readyz(200).await;
    daemon.api.wait_for_metric("broker_connected", &[], 1).await;
    project.tickets().send(&item("afterwards", "Again")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Again");
}

#[tokio::test]
async fn it_starts_before_the_broker_does() {
    let project = Project::on_rabbitmq().await;
    let proxy = project.proxy_broker().await;
    proxy.cut();

    let daemon = project.start().await;

    daemon.wait_for_log("broker unavailable").await;
    expect_disconnected(&daemon).await;
    let queue = project.tickets().name;
    let ticket = item("t-1", "Help");
    daemon.api.enqueue(&queue, &ticket).await.expect_problem(503);
    proxy.restore();
    expect_working(&project, &daemon).await;
}

#[tokio::test]
async fn a_run_outlives_its_connection() {
    let project = Project::on_rabbitmq().await;
    let proxy = project.proxy_broker().await;
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;

    proxy.cut();
    expect_disconnected(&daemon).await;
    model.release();

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["attempts"], 0);
    assert_eq!(run["deliveries"][0]["state"], "pending");
    daemon.api.wait_for_metric("outbox_pending", &[], 1).await;
    proxy.restore();
    assert_eq!(project.replies().take().await.answer(), "Re: Help");
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    expect_working(&project, &daemon).await;
    assert_eq!(project.model.rounds_about("Help"), [0]);
}

#[tokio::test]
async fn an_output_survives_the_deletion_of_its_queue() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    project.replies().delete().await;
    project.tickets().send(&item("t-1", "Help")).await;

    eventually("the output to be delivered", async || {
        let run = daemon.api.wait_for_run("t-1", "completed").await;
        (run["deliveries"][0]["state"] == "delivered").then_some(())
    })
    .await;
    assert_eq!(project.replies().take().await.answer(), "Re: Help");
}

#[tokio::test]
async fn an_interrupted_run_resumes_while_the_broker_is_down() {
    let project = Project::on_rabbitmq().await;
    let proxy = project.proxy_broker().await;
    project.model.script([call("refund", json!({})), answer("Refunded.")]);
    let second_round = project.model.hold(|chat| chat.round() == 1);
    let mut daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.model.wait_for_calls(2).await;
    daemon.kill().await;
    proxy.cut();
    second_round.release();

    let daemon = project.start().await;

    daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(daemon.wait_for_log("resumed").await["item"], "t-1");
    let checkpoint = [("checkpoint", "tools_completed")];
    daemon.api.wait_for_metric("runs_resumed_total", &checkpoint, 1).await;
    expect_disconnected(&daemon).await;
    proxy.restore();
    assert_eq!(project.replies().take().await.answer(), "Refunded.");
    assert_eq!(project.model.rounds_about("Help"), [0, 1, 1]);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn an_output_that_goes_unconfirmed_marks_its_queue_as_stuck() {
    /// The frame that confirms a channel's first message, from its size to its end.
    const FIRST_CONFIRM: &[u8] = b"\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\x01\0\xce";
    let project = Project::on_rabbitmq().await;
    let proxy = project.proxy_broker().await;
    let daemon = project.serve().await;
    proxy.lose_frame(FIRST_CONFIRM);

    project.tickets().send(&item("t-1", "Help")).await;

    let stuck = daemon.wait_for_log("queue stuck").await;
    assert_eq!(stuck["cause"], "unconfirmed");
    assert_contains(text(&stuck["detail"]), &project.queue_name("replies"));
    daemon.wait_for_log("queue moves again").await;
    daemon.api.wait_for_metric("queue_stuck", &[], 0).await;
}
