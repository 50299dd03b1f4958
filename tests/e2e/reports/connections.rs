//! The daemon loses its channel, its consumer or its connection.

use super::*;

/// <https://github.com/MassTransit/MassTransit/issues/4544>
#[tokio::test]
async fn report_02_a_closed_channel_shows_as_a_gap_and_then_consumes_again() {
    const ACK_OF_AN_UNKNOWN_TAG: &[u8] = b"\0\0\0\x0d\0\x3c\0\x50\x01\0\0\0\0\0\0\x01\x01\xce";
    const BASIC_CONSUME: &[u8] = b"\0\x3c\0\x14\0\0";
    let project = project().await;
    let proxy = project.proxy_broker().await;
    // No output yet, since a publisher confirm is a basic.ack too.
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    let tickets = project.tickets();
    let gap = proxy.delay(BASIC_CONSUME);

    proxy.rewrite_once(FIRST_ACK, ACK_OF_AN_UNKNOWN_TAG);
    tickets.send(&ticket("before")).await;

    assert_contains(text(&daemon.wait_for_log("consumer lost").await["error"]), "PRECONDITION");
    wait_for_consumers(&tickets, 0).await;
    let readiness = daemon.api.get("/readyz").await.expect_problem(503);
    assert_contains(&readiness.text(), "has no consumer");
    assert_eq!(daemon.api.metric("ready", &[]).await, Some(0.0));

    drop(gap);
    wait_for_consumers(&tickets, 1).await;
    daemon.api.wait_for_metric("ready", &[], 1).await;
    assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "before");
    model.release();
    tickets.send(&ticket("after")).await;
    check(&project, &[&daemon], &["before", "after"]).await;
    assert_lacks(&daemon.log(), "broker unavailable");
}

/// <https://github.com/onebeyond/rascal/issues/52>
#[tokio::test]
async fn report_03_a_deleted_queue_is_logged_declared_and_consumed_again() {
    let project = project().await;
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&ticket("before")).await;
    project.tools.wait_for_requests(1).await;

    project.tickets().delete().await;

    assert_eq!(daemon.wait_for_log("consumer lost").await["queue"], project.tickets().name);
    daemon.wait_for_logs("consuming", 2).await;
    let declared = daemon.logged("queue declared");
    assert_eq!(declared.iter().filter(|line| line["queue"] == project.tickets().name).count(), 2);
    tool.release();
    // On RabbitMQ 3.10, the old channel still publishes to the queue that is gone.
    let tickets = Rabbit::connect().await.queue(&project.tickets().name);
    tickets.send(&ticket("after")).await;
    check(&project, &[&daemon], &["before", "after"]).await;
}

/// <https://github.com/taskiq-python/taskiq-aio-pika/pull/59>
#[tokio::test]
async fn report_04_a_redelivery_after_a_cut_starts_no_second_run() {
    let project = project().await;
    let proxy = project.proxy_broker().await;
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    send_and_lose_the_ack(&project, &proxy, "cut").await;
    project.tools.wait_for_requests(1).await;

    proxy.cut();
    daemon.api.wait_for_readyz(503).await;
    proxy.restore();

    assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "cut");
    tool.release();
    project.tickets().send(&ticket("after")).await;
    check(&project, &[&daemon], &["cut", "after"]).await;
}

/// The daemons share a store. With one each, the second would not know the item.
#[tokio::test]
async fn report_04_nor_does_it_on_another_daemon() {
    let project = project().await;
    let _database = project.on_postgres("1h").await;
    let proxy = project.proxy_broker().await;
    let tool = project.tools.hold(|_| true);
    let first = project.serve().await;
    send_and_lose_the_ack(&project, &proxy, "cut").await;
    project.tools.wait_for_requests(1).await;
    project.set("broker.url", Rabbit::url());
    let second = project.serve().await;

    proxy.cut();

    assert_eq!(second.wait_for_log("duplicate dropped").await["item"], "cut");
    tool.release();
    first.wait_for_log("completed").await;
    proxy.restore();
    check(&project, &[&first, &second], &["cut"]).await;
}

/// <https://github.com/amqp-rs/lapin/issues/187>
#[tokio::test]
async fn report_05_heartbeats_reveal_a_connection_that_went_silent() {
    let project = project().await;
    let proxy = project.proxy_broker().await;
    project.set("broker.url", format!("{}?heartbeat=2", proxy.url));
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&ticket("before")).await;
    project.tools.wait_for_requests(1).await;

    proxy.go_silent();
    tool.release();
    project.tickets().send(&ticket("during")).await;

    for loss in &daemon.wait_for_logs("broker unavailable", 2).await[..2] {
        assert_contains(&text(&loss["cause"]).to_lowercase(), "heartbeat");
    }
    daemon.api.get("/readyz").await.expect_problem(503);
    daemon.api.get("/healthz").await.expect(200);
    assert_eq!(daemon.api.metric("broker_connected", &[]).await, Some(0.0));
    proxy.restore();
    daemon.api.wait_for_metric("broker_connected", &[], 1).await;
    check(&project, &[&daemon], &["before", "during"]).await;
}
