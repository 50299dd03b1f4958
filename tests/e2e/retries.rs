//! A transient failure spends an attempt and goes on from the last checkpoint.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

fn set_retry_delay(project: &Project, delay: &str) {
    let curing = project.read("triage.curing.yaml");
    let curing = curing.replace("retry_delay: 10ms", &format!("retry_delay: {delay}"));
    project.write("triage.curing.yaml", &curing);
}

#[tokio::test]
async fn a_retry_repeats_only_the_step_that_failed() {
    let project = Project::on_rabbitmq().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 100");
    project.model.fail_after(call("refund", json!({})), "Help");
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    daemon.wait_for_log("retry scheduled").await;

    project.model.script([answer("Refunded.")]);

    assert_eq!(project.replies().take().await.answer(), "Refunded.");
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    let failures = daemon.logged("retry scheduled").len();
    assert_eq!(run["attempts"], failures);
    let rounds = project.model.rounds_about("Help");
    assert_eq!(rounds, [vec![0], vec![1; failures + 1]].concat());
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn the_last_attempt_ends_in_a_dead_letter() {
    let project = Project::on_rabbitmq().await;
    project.model.fail_after(call("refund", json!({})), "Help");
    let daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Help")).await;

    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), "error");
    assert_contains(&letter.detail(), "500");
    assert_eq!(daemon.api.wait_for_run("t-1", "dead").await["attempts"], 3);
    assert_eq!(project.model.rounds_about("Help"), [0, 1, 1, 1]);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_model_call_that_times_out_is_retried() {
    let project = Project::on_rabbitmq().await;
    project.set("providers.default.timeout", "1s");
    let model = project.model.hold(|chat| chat.input() == "Help");
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;

    daemon.wait_for_log("retry scheduled").await;
    model.release();

    assert_eq!(project.replies().take().await.answer(), "Re: Help");
}

#[tokio::test]
async fn the_delay_between_attempts_grows() {
    let project = Project::on_rabbitmq().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 5");
    set_retry_delay(&project, "100ms");
    project.model.fail_after(call("refund", json!({})), "Help");
    let _daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Help")).await;

    project.dead_letters().take().await;
    let mut requests = project.model.server.requests();
    requests.retain(|request| Chat::of(request).input() == "Help");
    let last_delay = requests[5].arrived.duration_since(requests[4].arrived);
    // Three doublings make 800ms, and jitter takes off half at most.
    assert!(last_delay.unwrap() >= Duration::from_millis(400));
}

#[tokio::test]
async fn a_run_that_waits_to_retry_holds_no_slot_and_still_waits_after_a_restart() {
    let project = Project::on_rabbitmq().await;
    project.set(&format!("queues.{}.concurrency", project.tickets().name), 1);
    set_retry_delay(&project, "4m");
    project.model.fail_after(call("refund", json!({})), "Help");
    let mut daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    daemon.api.wait_for_run("t-1", "waiting").await;

    daemon.kill().await;
    let daemon = project.serve().await;
    project.tickets().send(&item("t-2", "Other")).await;

    assert_eq!(project.replies().take().await.answer(), "Fine.");
    assert_eq!(daemon.api.wait_for_run("t-1", "waiting").await["attempts"], 1);
    assert_eq!(project.model.rounds_about("Help"), [0, 1]);
}
