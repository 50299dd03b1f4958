//! `bind`.

use super::bound_project;
use crate::support::*;

async fn expect_to_arrive(project: &Project, events: &Topic, key: &str) {
    assert!(events.publish(key, &Message::new(key)).await, "nothing is bound to {key}");
    assert_eq!(project.replies().take().await.answer(), format!("Re: {key}"));
}

#[tokio::test]
async fn a_missing_exchange_shows_and_is_bound_once_it_is_there() {
    let project = Project::on_rabbitmq().await;
    let events = project.exchange("events");
    let keys = "bind: [{exchange: $PROJECT-events, key: 'ticket.#'}]\nitem: {}";
    project.curing("triage", "tickets", "replies", keys);
    let daemon = project.start().await;
    let missing = format!("{}: there is no such exchange", events.name);
    let is_named = async || daemon.api.get("/readyz").await.text().contains(&missing).then_some(());

    eventually("readiness to name the exchange", is_named).await;
    let doctor = project.cli(&["doctor"]).await;
    assert_contains(&doctor.stdout, &format!("FAIL  exchange {missing}"));
    project.run_until(&daemon, &item("own", "Help"), "completed").await;
    project.replies().take().await;

    events.declare().await;
    daemon.api.wait_for_readyz(200).await;
    expect_to_arrive(&project, &events, "ticket.created").await;
    assert!(!events.publish("order.created", &Message::new("Other")).await);
    assert_contains(&project.cli(&["doctor"]).await.stdout, "ok    exchange");

    events.delete().await;
    eventually("readiness to name the exchange again", is_named).await;
}

#[tokio::test]
async fn it_is_made_again_after_a_reconnect_and_for_a_deleted_queue() {
    let (project, events) = bound_project("item: {}").await;
    let proxy = project.proxy_broker().await;
    let daemon = project.serve().await;

    proxy.cut();
    daemon.api.wait_for_readyz(503).await;
    events.delete().await;
    events.declare().await;
    proxy.restore();
    daemon.api.wait_for_readyz(200).await;
    expect_to_arrive(&project, &events, "reconnected").await;

    let bound = daemon.logged("queue bound").len();
    project.tickets().delete().await;
    daemon.wait_for_logs("queue bound", bound + 1).await;
    expect_to_arrive(&project, &events, "redeclared").await;
}

#[tokio::test]
async fn a_reload_binds_what_is_new_and_says_what_stays() {
    let (project, _events) = bound_project("").await;
    let daemon = project.serve().await;
    let orders = project.exchange("orders");
    orders.declare().await;
    project.curing("triage", "tickets", "replies", "bind: {exchange: $PROJECT-orders}\nitem: {}");

    let reloaded = daemon.api.post("/v1/reload", "").await.expect(200);

    expect_to_arrive(&project, &orders, "order.created").await;
    assert_contains(&reloaded.text(), "stays bound to");
}
