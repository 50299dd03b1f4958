//! A gateway that answers 402 to a costly request, and serves the others.

use super::*;

const UNPAID: &str = "the provider lacks the credit for a request";

fn refuse_the_costly(project: &Project) {
    project.model.reply_with(|chat| match chat.input() {
        "Costly" => Reply::new(402, r#"{"error": {"message": "This needs more credits."}}"#),
        _ => answer("Fine."),
    });
}

#[tokio::test]
async fn an_item_waits_for_credit_however_many_probes_pass() {
    let project = with_one_attempt().await;
    refuse_the_costly(&project);
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Costly")).await;

    daemon.wait_for_logs(UNPAID, 2).await;
    daemon.api.wait_for_metric("provider_unavailable", &[("cause", "no_credit")], 1).await;
    assert_eq!(daemon.api.metric("provider_circuit_open", &[]).await, Some(0.0));
    project.model.script([answer("Paid.")]);

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["attempts"], 0);
    daemon.api.wait_for_metric("provider_unavailable", &[], 0).await;
}

#[tokio::test]
async fn it_holds_no_slot_and_is_charged_once_another_item_has_been_served() {
    let project = with_one_attempt().await;
    project.set(&format!("queues.{}.concurrency", project.queue_name("tickets")), 1);
    refuse_the_costly(&project);
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Costly")).await;
    daemon.wait_for_log(UNPAID).await;

    project.run_until(&daemon, &item("t-2", "Cheap"), "completed").await;

    assert_contains(text(&daemon.api.wait_for_run("t-1", "dead").await["detail"]), "402");
    assert_eq!(daemon.logged("provider unavailable").len(), 0);
}

#[tokio::test]
async fn a_long_row_of_costly_items_holds_up_no_cheap_one() {
    let project = Project::embedded().await;
    refuse_the_costly(&project);
    let daemon = project.serve().await;
    for number in 0..50 {
        project.submit(&daemon, &item(&format!("t-{number}"), "Costly")).await;
    }

    project.run_until(&daemon, &item("cheap", "Cheap"), "completed").await;
}
