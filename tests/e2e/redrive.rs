//! Bringing a dead run back.

use serde_json::json;

use crate::support::*;

/// Starts a daemon whose item `t-1` has died on its second model call, after a refund.
async fn with_a_dead_run(project: &Project) -> (Daemon, Message) {
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.fail_after(call("refund", json!({})), "Help");
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    (daemon, project.dead_letters().take().await)
}

#[tokio::test]
async fn a_stale_letter_and_the_bare_item_are_duplicates() {
    let project = Project::on_rabbitmq().await;
    let (daemon, first) = with_a_dead_run(&project).await;
    project.tickets().publish(&first).await;
    let second = project.dead_letters().take().await;
    assert_eq!(second.header("x-currier-death").unwrap(), "2");

    project.tickets().publish(&first).await;
    project.tickets().send(&item("t-1", "Help")).await;

    daemon.wait_for_logs("duplicate dropped", 2).await;
    daemon.api.wait_for_run("t-1", "dead").await;
    assert_eq!(project.model.rounds_about("Help"), [0, 1, 1]);
}

#[tokio::test]
async fn a_redrive_adopts_the_current_definitions() {
    let project = Project::on_rabbitmq().await;
    let (mut daemon, letter) = with_a_dead_run(&project).await;
    daemon.stop().await;
    project.curing("triage", "tickets", "repaired", "");
    project.model.script([answer("Refunded.")]);
    let _daemon = project.serve().await;

    project.tickets().publish(&letter).await;

    assert_eq!(project.queue("repaired").take().await.answer(), "Refunded.");
}

#[tokio::test]
async fn an_item_that_died_before_any_model_call_may_be_sent_again() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    let same = json!({"id": "t-1", "hide_id": "late"});
    for unresolved in [&same, &json!({"id": "t-2", "hide_id": "misspelt"})] {
        project.tickets().send(unresolved).await;
        project.dead_letters().take().await;
    }

    daemon.api.put("/v1/hides/late", "Stored late").await;
    project.tickets().send(&same).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Stored late");

    project.tickets().send(&item("t-2", "Corrected")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Corrected");
}

#[tokio::test]
async fn the_api_redrives_the_dead_runs_that_match() {
    let project = Project::on_rabbitmq().await;
    let (daemon, _) = with_a_dead_run(&project).await;
    let unresolved = json!({"id": "t-2", "hide_id": "gone"});
    project.tickets().send(&unresolved).await;
    project.dead_letters().take().await;
    project.model.script([answer("Refunded.")]);

    let path = format!("/v1/queues/{}/redrive", project.tickets().name);
    let response = daemon.api.post_json(&path, &json!({"reason": "error"})).await;

    assert_eq!(response.json()["redriven"], 1);
    assert_eq!(response.json()["dead_letters"][0]["item_id"], "t-1");
    assert_eq!(project.replies().take().await.answer(), "Refunded.");
    assert_eq!(daemon.api.runs("status=dead").await[0]["item_id"], "t-2");
}
