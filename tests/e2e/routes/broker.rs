//! The routes that go through RabbitMQ: `queue`, an exchange, and `reply`.

use futures_util::StreamExt as _;
use lapin::options::BasicConsumeOptions;

use super::*;

async fn on_rabbitmq(routes: &[&str]) -> Project {
    let project = Project::on_rabbitmq().await;
    set_routes(&project, routes);
    project
}

#[tokio::test]
async fn a_queue_and_an_exchange_each_get_an_item_with_the_same_hide() {
    let project = on_rabbitmq(&[
        "{queue: $PROJECT-replies}",
        "{exchange: $PROJECT-events, routing_key: 'ticket.{{answer.team}}'}",
    ])
    .await;
    let billing = project.queue("billing");
    billing.declare().await;
    billing.bind(&project.queue_name("events"), "ticket.billing").await;
    let _daemon = project.serve().await;

    project.tickets().send(&item("t-1", r#"{"team": "billing"}"#)).await;

    let direct = project.replies().take().await.json();
    let routed = billing.take().await;
    assert_eq!(routed.answer(), r#"{"team": "billing"}"#);
    assert_eq!(routed.json()["hide_id"], direct["hide_id"]);
    assert_ne!(routed.json()["id"], direct["id"]);
    assert_eq!(routed.properties.message_id().as_ref().unwrap().as_str(), routed.json()["id"]);
    assert_eq!(*routed.properties.delivery_mode(), Some(2));
}

#[tokio::test]
async fn an_output_waits_for_its_exchange_and_then_for_a_binding() {
    let project = on_rabbitmq(&[
        "{name: events, exchange: $PROJECT-events, routing_key: done}",
        "{name: next, queue: $PROJECT-replies}",
    ])
    .await;
    let daemon = project.serve().await;
    let audit = project.queue("audit");
    let fails_with = async |cause: &str| {
        let failed = async || {
            let mut lines = daemon.logged("delivery failed").into_iter();
            lines.find(|line| text(&line["cause"]).contains(cause))
        };
        eventually(cause, failed).await
    };
    audit.declare().await;

    project.tickets().send(&item("t-1", "Help")).await;

    fails_with("no exchange").await;
    wait_for_states(&daemon, "t-1", &["events=pending", "next=delivered"]).await;
    audit.bind(&project.queue_name("events"), "other").await;
    fails_with("no queue is bound").await;
    audit.bind(&project.queue_name("events"), "done").await;
    assert_eq!(audit.take().await.answer(), "Help");
    assert_eq!(project.replies().drain().await.len(), 1);
}

#[tokio::test]
async fn a_duplicate_gets_its_reply_again_and_nothing_else() {
    let project = on_rabbitmq(&["{type: reply}", "{name: next, queue: $PROJECT-replies}"]).await;
    let first = project.queue("first");
    let second = project.queue("second");
    first.declare().await;
    second.declare().await;
    let daemon = project.serve().await;
    let ask = |queue: &Queue| {
        asking(&item("t-1", "Help"), &queue.name).with(|it| it.with_correlation_id("c-9".into()))
    };

    project.tickets().publish(&ask(&first)).await;
    let reply = first.take().await;
    project.tickets().publish(&ask(&second)).await;
    let again = second.take().await;

    assert_eq!(reply.answer(), "Help");
    assert_eq!(reply.properties.correlation_id().as_ref().unwrap().as_str(), "c-9");
    assert_eq!((again.body, again.properties), (reply.body, reply.properties));
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!((project.model.chats().len(), project.replies().drain().await.len()), (1, 1));
    assert!(first.drain().await.is_empty());
}

#[tokio::test]
async fn a_producer_that_has_left_holds_up_no_other_reply() {
    let project = on_rabbitmq(&["{type: reply, on: always}"]).await;
    let gone = project.queue("gone");
    let here = project.queue("here");
    here.declare().await;
    let daemon = project.serve().await;

    project.tickets().publish(&asking(&item("t-1", "One"), &gone.name)).await;
    assert_contains(text(&daemon.wait_for_log("delivery failed").await["cause"]), "`reply_to`");
    project.tickets().publish(&asking(&doomed("t-2"), &here.name)).await;
    project.tickets().publish(&asking(&item("t-3", "Three"), "")).await;
    project.tickets().send(&item("t-4", "Four")).await;

    assert_eq!(here.take().await.json()["source"]["reason"], "hide_unresolved");
    assert_eq!(gone.depth().await, None);
    for asks_for_none in ["t-3", "t-4"] {
        assert!(states(&daemon.api.wait_for_run(asks_for_none, "completed").await).is_empty());
    }
}

#[tokio::test]
async fn direct_reply_to_works() {
    const DIRECT: &str = "amq.rabbitmq.reply-to";
    let project = on_rabbitmq(&["{type: reply}"]).await;
    let daemon = project.serve().await;
    let connection = lapin::Connection::connect(Rabbit::url(), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume(DIRECT.into(), "".into(), options, Default::default());
    let mut consumer = consumer.await.unwrap();

    let Message { body, properties } = asking(&item("t-1", "Help"), DIRECT);
    let queue = project.queue_name("tickets").as_str().into();
    channel.basic_publish("".into(), queue, Default::default(), &body, properties).await.unwrap();

    let reply = within_deadline("a reply", consumer.next()).await.unwrap().unwrap();
    assert_eq!(Message::new(reply.data).answer(), "Help");
    wait_for_states(&daemon, "t-1", &["reply=delivered"]).await;
}

#[tokio::test]
async fn each_member_of_a_group_gets_its_own_reply_after_a_repair() {
    let project = Project::on_rabbitmq().await;
    let define = |route: &str| {
        set_routes(&project, &[route]);
        project
            .write("triage.curing.yaml", &(project.read("triage.curing.yaml") + "collect_size: 2"));
    };
    define("{type: reply, when: text + 1}");
    let mut daemon = project.serve().await;
    for id in ["a", "b"] {
        project.queue(id).declare().await;
        let member = json!({"id": id, "hide": {"text": id}, "correlation_id": "pair"});
        project.tickets().publish(&asking(&member, &project.queue_name(id))).await;
    }
    daemon.api.wait_for_metric("outbox_failed", &[], 2).await;
    daemon.stop().await;

    define("{type: reply}");
    project.cli(&["runs", "redeliver", "--all"]).await.success();
    let daemon = project.serve().await;

    wait_for_states(&daemon, "a", &["reply=delivered", "reply=delivered"]).await;
    for id in ["a", "b"] {
        assert_eq!(project.queue(id).drain().await.len(), 1, "{id}");
    }
}
