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

async fn with_failing_items(count: usize) -> (Project, Daemon) {
    let project = Project::embedded().await;
    let curing = project.read("triage.curing.yaml").replace("10ms", "5m");
    project.write("triage.curing.yaml", &curing);
    project.model.reply_with(|chat| match chat.input() {
        "Bad" => Reply::new(500, "the model fell over"),
        _ => answer("Fine."),
    });
    let daemon = project.serve().await;
    for number in 0..count {
        project.submit(&daemon, &item(&format!("bad-{number}"), "Bad")).await;
    }
    (project, daemon)
}

#[tokio::test]
async fn items_that_wait_to_retry_hold_up_no_other() {
    let (project, daemon) = with_failing_items(20).await;

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
}

#[tokio::test]
async fn nor_do_they_after_a_restart() {
    let (project, mut daemon) = with_failing_items(0).await;
    for number in 0..32 {
        project.run_until(&daemon, &item(&format!("bad-{number}"), "Bad"), "waiting").await;
        project.run_until(&daemon, &item(&format!("good-{number}"), "Help"), "completed").await;
    }
    daemon.stop().await;

    let daemon = project.serve().await;

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
}

#[tokio::test]
async fn intake_stops_when_nearly_everything_fails() {
    let (project, daemon) = with_failing_items(80).await;

    let all_wait = async || {
        let runs = daemon.api.runs("limit=100").await;
        (runs.len() >= 29 && runs.iter().all(|run| run["status"] == "waiting"))
            .then_some(runs.len())
    };
    let admitted = eventually("intake to stop", all_wait).await;

    assert!(admitted <= 29 + 3 * 4, "{admitted} were admitted");
    let tickets = project.queue_name("tickets");
    let queue = [("queue", tickets.as_str())];
    assert_eq!(daemon.api.metric("queue_depth", &queue).await, Some((80 - admitted) as f64));
}
