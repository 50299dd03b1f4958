//! An item that can never finish is set aside after a fixed number of tries, and no other is.

use lapin::types::{AMQPValue, FieldTable};

use super::*;

/// <https://github.com/MassTransit/MassTransit/issues/2076>
#[tokio::test]
async fn report_06_an_item_that_keeps_killing_the_daemon_runs_alone_and_is_dead_lettered() {
    let project = project().await;
    let _poison = project.model.hold(|chat| chat.input() == "poison");
    let bystander = project.model.hold(|chat| chat.input() == "bystander");
    let calls_about = |input| project.model.rounds_about(input).len();
    let wait_for_call = async |input, number| {
        let called = async || (calls_about(input) >= number).then_some(());
        eventually(&format!("call {number} about {input}"), called).await;
    };
    let mut daemon = project.serve().await;
    project.tickets().send(&ticket("poison")).await;
    project.tickets().send(&ticket("bystander")).await;

    // Two crashes with both in flight make both suspects.
    wait_for_call("poison", 1).await;
    wait_for_call("bystander", 1).await;
    daemon.kill().await;
    daemon = project.start().await;
    wait_for_call("poison", 2).await;
    wait_for_call("bystander", 2).await;
    daemon.kill().await;
    bystander.release();

    // Each now runs alone, and only one goes on crashing.
    for call in 3..=4 {
        daemon = project.start().await;
        wait_for_call("poison", call).await;
        daemon.kill().await;
    }
    daemon = project.start().await;
    wait_for_call("poison", 5).await;
    project.tickets().send(&ticket("latecomer")).await;
    eventually("the latecomer to stand aside", async || {
        let run = daemon.api.runs("item_id=latecomer").await.pop()?;
        daemon.api.events(&run).await.into_iter().find(|event| event["type"] == "released")
    })
    .await;
    assert_eq!(calls_about("latecomer"), 0);
    daemon.kill().await;
    let daemon = project.serve().await;

    let letter = project.dead_letters().take().await;
    assert_eq!((letter.reason(), letter.json()), ("crash_loop".into(), ticket("poison")));
    assert_eq!(daemon.api.wait_for_run("poison", "dead").await["reason"], "crash_loop");
    check_with_repeats(&project, &[&daemon], &["bystander", "latecomer"], 2).await;
    assert_eq!(["poison", "latecomer"].map(calls_about), [5, 2]);
}

/// <https://github.com/Particular/NServiceBus.RabbitMQ/issues/1550>
#[tokio::test]
async fn report_07_restarts_spend_neither_attempts_nor_the_brokers_delivery_limit() {
    const RESTARTS: usize = 25;
    let project = project().await;
    // As a producer might declare it. RabbitMQ 4 then drops a message after 20 returns.
    let mut quorum = FieldTable::default();
    quorum.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    project.tickets().declare_with(quorum).await;
    let ids = ["running", "admitted", "ready-1", "ready-2", "ready-3"];
    for id in ids {
        project.tickets().send(&ticket(id)).await;
    }
    set_concurrency(&project, "tickets", 1);
    project.set("drain_timeout", "100ms");
    let model = project.model.hold(|_| true);

    for restart in 1..=RESTARTS {
        let mut daemon = project.serve().await;
        project.model.wait_for_calls(restart).await;
        daemon.stop().await;
    }

    model.release();
    let daemon = project.serve().await;
    check_with_repeats(&project, &[&daemon], &ids, RESTARTS).await;

    project.model.fail_after(call("lookup", json!({})), "failing");
    project.tickets().send(&ticket("failing")).await;
    assert_eq!(project.dead_letters().take().await.reason(), "error");
    assert_eq!(daemon.api.wait_for_run("failing", "dead").await["attempts"], 3);
    assert_eq!(project.model.rounds_about("failing"), [0, 1, 1, 1]);
}
