//! Stopping on a signal costs a run nothing.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A daemon with one item, which has only one attempt to spend, that asks for a refund.
async fn with_one_item(project: &Project) -> Daemon {
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.script([call("refund", json!({})), answer("Refunded.")]);
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    daemon
}

async fn expect_the_next_daemon_to_finish(project: &Project) {
    let daemon = project.serve().await;
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["attempts"], 0);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_tool_call_in_flight_reaches_its_checkpoint() {
    let project = Project::on_rabbitmq().await;
    let tool = project.tools.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.tools.wait_for_requests(1).await;

    daemon.signal(Signal::TERM);
    daemon.wait_for_log("draining").await;
    daemon.api.wait_for_readyz(503).await;
    tool.release();

    assert_eq!(daemon.wait_for_exit().await.code(), Some(0));
    assert_eq!(project.model.rounds_about("Help"), [0]);
    expect_the_next_daemon_to_finish(&project).await;
    assert_eq!(project.model.last_chat().said_by("tool"), ["refund done"]);
}

#[tokio::test]
async fn drain_timeout_bounds_a_once_call_too() {
    let project = Project::on_rabbitmq().await;
    project.set("drain_timeout", "10ms");
    let _tool = project.tools.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.tools.wait_for_requests(1).await;

    daemon.stop().await;

    expect_the_next_daemon_to_finish(&project).await;
    assert_contains(project.model.last_chat().newest(), "unknown");
}

#[tokio::test]
async fn a_model_call_in_flight_reaches_its_checkpoint() {
    let project = Project::on_rabbitmq().await;
    let model = project.model.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.model.wait_for_calls(1).await;

    daemon.signal(Signal::INT);
    daemon.wait_for_log("draining").await;
    model.release();

    assert_eq!(daemon.wait_for_exit().await.code(), Some(0));
    assert_eq!(project.tools.count(), 0);
    expect_the_next_daemon_to_finish(&project).await;
    assert_eq!(project.model.rounds_about("Help"), [0, 1]);
    assert_eq!(project.model.last_chat().said_by("tool"), ["refund done"]);
}

#[tokio::test]
async fn intake_stops() {
    let project = Project::on_rabbitmq().await;
    let model = project.model.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.model.wait_for_calls(1).await;

    daemon.signal(Signal::TERM);
    let tickets = project.tickets();
    let cancelled = async || (tickets.consumers().await? == 0).then_some(());
    eventually("the consumer to be cancelled", cancelled).await;
    tickets.send(&item("t-2", "Too late")).await;
    model.release();

    assert_eq!(daemon.wait_for_exit().await.code(), Some(0));
    assert_eq!(tickets.take().await.json()["id"], "t-2");
    assert_eq!(daemon.logged("admitted").len(), 1);
}

#[tokio::test]
async fn a_second_signal_exits_at_once() {
    let project = Project::on_rabbitmq().await;
    project.set("drain_timeout", "1h");
    let model = project.model.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.model.wait_for_calls(1).await;
    daemon.signal(Signal::TERM);
    daemon.wait_for_log("draining").await;

    daemon.signal(Signal::TERM);

    assert_eq!(daemon.wait_for_exit().await.code(), Some(128 + 15));
    model.release();
    expect_the_next_daemon_to_finish(&project).await;
}

#[tokio::test]
async fn a_silent_broker_does_not_hold_up_the_exit() {
    let project = Project::on_rabbitmq().await;
    project.set("drain_timeout", "1s");
    let proxy = project.proxy_broker().await;
    let model = project.model.hold(|_| true);
    let mut daemon = with_one_item(&project).await;
    project.model.wait_for_calls(1).await;
    proxy.go_silent();
    model.release();
    daemon.api.wait_for_run("t-1", "completed").await;

    daemon.stop().await;

    proxy.restore();
    let _daemon = project.serve().await;
    assert_eq!(project.replies().take().await.answer(), "Refunded.");
    assert_eq!(project.model.rounds_about("Help"), [0, 1]);
}
