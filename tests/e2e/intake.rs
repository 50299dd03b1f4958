//! Taking items from the broker: identity, duplicates, concurrency and the backlog.

use std::collections::BTreeSet;

use lapin::types::FieldTable;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn missing_queues_are_declared_before_the_daemon_is_ready() {
    let project = Project::on_rabbitmq().await;
    let _daemon = project.serve().await;

    for queue in [project.tickets(), project.replies(), project.dead_letters()] {
        assert_eq!(queue.depth().await, Some(0), "{}", queue.name);
        // Succeeds only if the daemon used the documented arguments.
        queue.declare().await;
    }
}

#[tokio::test]
async fn an_existing_queue_is_used_as_it_is() {
    let project = Project::on_rabbitmq().await;
    project.tickets().declare_with(FieldTable::default()).await;
    project.tickets().send(&item("t-1", "Help")).await;

    let _daemon = project.serve().await;

    assert_eq!(project.replies().take().await.answer(), "Re: Help");
}

#[tokio::test]
async fn an_item_is_acknowledged_while_its_run_is_still_going() {
    let project = Project::on_rabbitmq().await;
    let _model = project.model.hold(|_| true);
    let proxy = project.proxy_broker().await;
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;
    project.tickets().send(&item("t-2", "Later")).await;
    project.model.wait_for_calls(2).await;

    // A lost connection makes the broker deliver again whatever was not acknowledged.
    proxy.cut();
    daemon.api.wait_for_readyz(503).await;
    proxy.restore();
    project.tickets().send(&item("t-3", "Last")).await;

    project.model.wait_for_calls(3).await;
    let redelivered = daemon.logged("duplicate dropped");
    assert!(redelivered.iter().all(|line| line["item"] != "t-1"));
}

#[tokio::test]
async fn duplicates_are_dropped_during_the_run_after_it_and_after_a_restart() {
    let project = Project::on_rabbitmq().await;
    let ticket = item("t-1", "Help");
    let model = project.model.hold(|_| true);
    let mut daemon = project.serve().await;

    project.tickets().send(&ticket).await;
    project.tickets().send(&ticket).await;
    daemon.wait_for_log("duplicate dropped").await;

    model.release();
    project.replies().take().await;
    project.tickets().send(&ticket).await;
    daemon.wait_for_logs("duplicate dropped", 2).await;

    daemon.stop().await;
    let daemon = project.serve().await;
    project.tickets().send(&ticket).await;
    daemon.wait_for_log("duplicate dropped").await;

    assert_eq!(daemon.api.runs("").await.len(), 1);
    assert_eq!(project.model.rounds_about("Help"), [0]);
    assert_eq!(project.replies().depth().await, Some(0));
}

#[tokio::test]
async fn a_duplicate_may_be_spelled_differently() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    let first = r#"{"id": 7, "hide": {"text": "Help"}, "payload": {"a": 1, "b": 2}}"#;
    let second = r#"{"payload": {"b": 2, "a": 1}, "hide": {"text": "Help"}, "id": "7",
                     "attempt_count": 2, "hide_id": null, "unknown_field": true}"#;
    project.tickets().publish(&Message::new(first)).await;
    project.tickets().publish(&Message::new(second)).await;

    assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "7");
}

#[tokio::test]
async fn the_message_id_stands_in_for_a_missing_id() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    let message = Message::new(r#"{"hide": {"text": "Help"}}"#)
        .with(|properties| properties.with_message_id("m-1".into()));
    project.tickets().publish(&message).await;
    project.tickets().publish(&message).await;

    assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "m-1");
}

#[tokio::test]
async fn items_with_no_id_at_all_are_never_duplicates() {
    let project = Project::on_rabbitmq().await;
    let _daemon = project.serve().await;

    let anonymous = json!({"hide": {"text": "Help"}});
    project.tickets().send(&anonymous).await;
    project.tickets().send(&anonymous).await;

    let first = project.replies().take().await.json();
    let second = project.replies().take().await.json();
    assert_ne!(first["id"], second["id"]);
}

#[tokio::test]
async fn the_backlog_stays_in_the_broker_and_each_queue_has_its_own_slots() {
    const BACKLOG: usize = 40;
    const CONCURRENCY: usize = 2;
    let project = Project::on_rabbitmq().await;
    let tickets = project.tickets();
    project.set(&format!("queues.{}.concurrency", tickets.name), CONCURRENCY);
    project.agent("pager", "", "You page people.");
    project.curing("pager", "alerts", "pages", "");
    tickets.declare().await;
    for number in 0..BACKLOG {
        tickets.send(&item(&format!("t-{number}"), "Slow")).await;
    }
    let slow = project.model.hold(|chat| chat.input() == "Slow");

    let daemon = project.serve().await;
    project.model.wait_for_calls(CONCURRENCY).await;
    project.queue("alerts").send(&item("t-0", "Fire")).await;

    assert_eq!(project.queue("pages").take().await.answer(), "Re: Fire");
    let of_tickets = format!("queue={}", tickets.name);
    let admitted = eventually("every item to be admitted or ready", async || {
        let admitted = daemon.api.runs(&of_tickets).await.len();
        (admitted + tickets.depth().await? as usize == BACKLOG).then_some(admitted)
    })
    .await;
    assert!(admitted <= 3 * CONCURRENCY + 1, "{admitted} were admitted");
    assert_eq!(project.model.rounds_about("Slow").len(), CONCURRENCY);

    slow.release();
    let mut answered = BTreeSet::new();
    for _ in 0..BACKLOG {
        let output = project.replies().take().await.json();
        answered.insert(output["source"]["item_id"].to_string());
    }
    assert_eq!(answered.len(), BACKLOG);
}
