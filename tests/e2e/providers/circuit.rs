//! A provider that is down costs no item anything.

use std::time::Duration;

use super::*;

async fn rides_out(cause: &str, fail: impl FnOnce(&Project, &Proxy)) {
    let project = with_one_attempt().await;
    let link = Proxy::to(&project.model.url()).await;
    set(&project, "base_url", link.url.as_str());
    fail(&project, &link);
    let daemon = project.serve().await;

    submit_many(&project, &daemon, 20).await;

    for run in wait_for_waiting(&daemon, 4).await {
        assert_eq!(run["attempts"], 0);
        assert_contains(text(&run["waiting_for_provider"]), cause);
    }
    daemon.api.wait_for_metric("provider_circuit_open", &[], 1).await;
    daemon.api.wait_for_metric("provider_unavailable", &[("cause", cause)], 1).await;
    assert!(daemon.api.runs("").await.len() < 20, "intake went on");

    link.restore();
    project.model.script([answer("Fine.")]);

    wait_for_runs(&daemon, "completed", 20).await;
    daemon.api.wait_for_metric("provider_circuit_open", &[], 0).await;
    let lines = daemon.logged("provider unavailable");
    assert_eq!(lines.iter().map(|line| &line["cause"]).collect::<Vec<_>>(), [cause]);
    assert_eq!(daemon.logged("provider available").len(), 1);
}

#[tokio::test]
async fn an_outage_opens_the_circuit() {
    rides_out("failing", |project, _| project.model.script([Reply::new(503, "<h1>Down</h1>")]))
        .await;
}

#[tokio::test]
async fn dropped_connections_open_the_circuit() {
    rides_out("failing", |_, link| link.cut()).await;
}

#[tokio::test]
async fn an_expired_key_opens_the_circuit() {
    rides_out("unauthorized", |project, _| project.model.script([Reply::new(401, "")])).await;
}

#[tokio::test]
async fn exhausted_credit_opens_the_circuit() {
    let spent = error(429, json!({"code": "insufficient_quota"}));
    rides_out("no_credit", |project, _| project.model.script([spent])).await;
}

#[tokio::test]
async fn a_model_that_is_gone_opens_the_circuit() {
    let gone = error(404, json!({"code": "model_not_found"}));
    rides_out("rejecting", |project, _| project.model.script([gone])).await;
}

#[tokio::test]
async fn a_key_replaced_in_its_file_ends_the_wait_and_neither_key_is_shown() {
    let project = with_one_attempt().await;
    project.write("key", "made-up-old-key");
    set(&project, "api_key", "{{file:key}}");
    project.model.server.reply_with(|request| match request.header("authorization") {
        "Bearer made-up-new-key" => answer("Fine."),
        wrong => error(401, json!({"message": format!("Incorrect key: {wrong}")})),
    });
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-0", "Help")).await;
    project.model.wait_for_calls(3).await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "waiting").await;

    project.write("key", "made-up-new-key");

    daemon.api.wait_for_run("t-1", "completed").await;
    assert_contains(text(&run["waiting_for_provider"]), "Incorrect key");
    assert_lacks(&format!("{}{:?}", daemon.log(), daemon.api.events(&run).await), "made-up");
}

#[tokio::test]
async fn stops_and_kills_during_the_wait_cost_nothing() {
    let project = with_one_attempt().await;
    project.set("drain_timeout", "1h");
    project.model.script([Reply::new(503, "")]);
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Help"), "waiting").await;
    daemon.stop().await;

    // More than it takes to be called a crash loop.
    for _ in 0..6 {
        let mut daemon = project.serve().await;
        daemon.wait_for_log("provider unavailable").await;
        daemon.api.wait_for_run("t-1", "waiting").await;
        daemon.kill().await;
    }
    project.model.script([answer("Fine.")]);

    assert_completed_at_no_attempt(
        &project.serve().await.api.wait_for_run("t-1", "completed").await,
    );
}

#[tokio::test]
async fn retry_standard_gives_up_after_a_few_tries() {
    let project = with_one_attempt().await;
    set(&project, "retry", "standard");
    project.model.script([Reply::new(503, "")]);

    let run = project.run_until(&project.serve().await, &item("t-1", "Help"), "dead").await;

    assert_eq!((&run["reason"], &run["attempts"]), (&json!("error"), &json!(1)));
    assert_contains(text(&run["detail"]), "still unavailable after 4 tries");
    assert_eq!(project.model.rounds_about("Help"), [0]);
}

/// `simulation::long_waits` holds a much longer outage to the same bounds.
#[tokio::test]
async fn a_thousand_items_with_one_attempt_outlast_an_outage() {
    const ITEMS: u32 = 1000;
    let project = Project::on_rabbitmq().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.set(&format!("queues.{}.concurrency", project.tickets().name), 32);
    project.model.script([Reply::new(503, "")]);
    let tickets = project.tickets();
    tickets.declare().await;
    let items: Vec<_> = (0..ITEMS).map(|n| item(&format!("t-{n}"), "Help")).collect();
    futures_util::future::join_all(items.iter().map(|item| tickets.send(item))).await;
    let daemon = project.serve().await;
    project.model.wait_for_calls(1).await;

    tokio::time::sleep(Duration::from_secs(3)).await;

    let while_down = project.model.server.count();
    let backlog = tickets.depth().await.unwrap();
    project.model.script([answer("Fine.")]);
    println!("{while_down} requests while down, {backlog} items left in the broker");
    assert!(while_down < 100 && backlog > 800);
    // In steps, so that the deadline of one wait is no target for speed.
    for done in (100..=ITEMS).step_by(100) {
        let reached = async || (project.replies().depth().await? >= done).then_some(());
        eventually("more answers", reached).await;
    }
    wait_for_runs(&daemon, "completed", ITEMS).await;
    assert_eq!(project.dead_letters().depth().await, Some(0));
    assert_eq!(daemon.logged("provider unavailable").len(), 1);
}

/// One agent names the model `big`, and another uses the provider's, `fake`.
async fn one_model_is_down(down: &'static str, failure: Reply) {
    let project = with_one_attempt().await;
    let (waiting, working) = if down == "big" { ("big", "fake") } else { ("fake", "big") };
    let keys = |model| if model == "big" { "model: big" } else { "" };
    project.agent("triage", keys(waiting), "You sort tickets.");
    project.agent("other", keys(working), "You sort mail.");
    project.curing("other", "mail", "replies", "max_attempts: 1");
    project.model.reply_with(move |chat| {
        if chat.0["model"] == down { failure.clone() } else { answer("Fine.") }
    });
    let daemon = project.serve().await;
    submit_many(&project, &daemon, 8).await;
    assert_eq!(daemon.wait_for_log("provider unavailable").await["model"], down);
    wait_for_waiting(&daemon, 4).await;

    daemon.api.enqueue(&project.queue_name("mail"), &item("m-1", "Hello")).await.expect(202);

    assert_completed_at_no_attempt(&daemon.api.wait_for_run("m-1", "completed").await);
    daemon.api.wait_for_metric("provider_circuit_open", &[("provider", "default")], 1).await;
    assert!(daemon.logged("provider available").is_empty());

    project.model.script([answer("Fine.")]);

    wait_for_runs(&daemon, "completed", 9).await;
    daemon.api.wait_for_metric("provider_circuit_open", &[], 0).await;
}

#[tokio::test]
async fn a_model_that_is_down_costs_its_items_nothing_and_holds_up_no_other_model() {
    tokio::join!(
        one_model_is_down("big", Reply::new(503, "")),
        one_model_is_down("big", error(404, json!({"code": "model_not_found"}))),
        one_model_is_down("big", Reply::new(429, "").header("retry-after-ms", "50")),
        one_model_is_down("fake", Reply::new(503, "")),
    );
}

#[tokio::test]
async fn a_poison_item_on_an_agents_model_dies_while_the_providers_model_is_down() {
    let project = with_one_attempt().await;
    project.agent("triage", "model: big", "You sort tickets.");
    project.model.reply_with(|chat| {
        if chat.0["model"] == "big" && is_probe(chat) { answer("OK") } else { Reply::new(500, "") }
    });
    let daemon = project.serve().await;

    project.run_until(&daemon, &item("t-1", "Poison"), "dead").await;

    assert_lacks(&daemon.log(), "provider unavailable");
}
