//! Metrics and logs.

use serde_json::{Value, json};

use crate::support::*;

/// Takes one item through a tool call, drops its duplicate, and dead-letters another.
async fn do_some_work(project: &Project, daemon: &Daemon) {
    let lookup = call("lookup", json!({"order": "private argument"}));
    project.model.script([lookup, answer("private answer")]);
    let mut ticket = item("item-good", "private hide");
    ticket["payload"] = json!({"customer": "private payload"});
    project.tickets().send(&ticket).await;
    project.replies().take().await;
    project.tickets().send(&ticket).await;
    let unresolved = json!({"id": "item-bad", "hide_id": "gone"});
    project.tickets().send(&unresolved).await;
    project.dead_letters().take().await;
    for message in ["completed", "duplicate dropped", "dead-lettered"] {
        daemon.wait_for_log(message).await;
    }
}

#[tokio::test]
async fn counters_start_at_zero() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    for name in [
        "items_received_total",
        "items_duplicate_total",
        "items_filtered_total",
        "runs_finished_total",
        "runs_resumed_total",
        "checkpoints_total",
        "dead_letters_total",
        "model_requests_total",
        "model_tokens_total",
        "tool_calls_total",
    ] {
        assert_eq!(daemon.api.metric(name, &[]).await, Some(0.0), "{name}");
    }
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    do_some_work(&project, &daemon).await;

    let tickets = project.tickets().name;
    let queue = ("queue", tickets.as_str());
    let provider = ("provider", "default");
    let expected: [(_, &[_], _); 15] = [
        ("items_received_total", &[queue], 3),
        ("items_duplicate_total", &[queue], 1),
        ("runs_finished_total", &[queue, ("stop_reason", "completed")], 1),
        ("dead_letters_total", &[queue, ("reason", "hide_unresolved")], 1),
        ("checkpoints_total", &[("checkpoint", "awaiting_tools")], 1),
        ("checkpoints_total", &[("checkpoint", "tools_completed")], 1),
        ("checkpoints_total", &[("checkpoint", "final_response")], 1),
        ("model_requests_total", &[provider], 2),
        ("model_tokens_total", &[provider, ("direction", "input")], 20),
        ("model_tokens_total", &[provider, ("direction", "output")], 6),
        ("tool_calls_total", &[("tool", "lookup")], 1),
        ("outbox_pending", &[], 0),
        ("outbox_failed", &[], 0),
        ("broker_connected", &[], 1),
        ("build_info", &[], 1),
    ];
    for (name, labels, value) in expected {
        daemon.api.wait_for_metric(name, labels, value).await;
    }
    for (histogram, labels) in [
        ("queue_wait_seconds", &[queue][..]),
        ("run_duration_seconds", &[queue]),
        ("model_request_seconds", &[provider]),
        ("store_commit_seconds", &[]),
    ] {
        let buckets = format!("{histogram}_bucket");
        assert!(daemon.api.metric(&buckets, labels).await > Some(0.0), "{buckets}");
    }
    assert!(daemon.api.metric("store_bytes", &[]).await > Some(0.0));
    let page = daemon.api.get("/metrics").await.text();
    for outside_text in ["item-good", "item-bad", "private"] {
        assert_lacks(&page, outside_text);
    }
}

#[tokio::test]
async fn gauges_show_work_that_is_stuck() {
    let project = Project::on_rabbitmq().await;
    let tickets = project.tickets();
    project.set(&format!("queues.{}.concurrency", tickets.name), 1);
    tickets.declare().await;
    for number in 0..10 {
        tickets.send(&item(&format!("t-{number}"), "Help")).await;
    }
    let _model = project.model.hold(|_| true);

    let daemon = project.serve().await;

    let api = &daemon.api;
    let queue = ("queue", tickets.name.as_str());
    let running = [queue, ("status", "running")];
    api.wait_for_metric("runs", &running, 1).await;
    eventually("the oldest run to have an age", async || {
        let age = api.metric("oldest_run_age_seconds", &running).await?;
        (age > 0.0).then_some(())
    })
    .await;
    eventually("the depth to match the broker's", async || {
        let depth = api.metric("queue_depth", &[queue]).await?;
        (depth > 0.0 && depth == f64::from(tickets.depth().await?)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn log_lines_are_json_and_name_the_queue_item_and_run() {
    let project = Project::on_rabbitmq().await;
    let mut daemon = project.serve().await;
    do_some_work(&project, &daemon).await;
    let run = daemon.api.wait_for_run("item-good", "completed").await;
    daemon.stop().await;

    for line in daemon.log().lines() {
        let fields: Value = serde_json::from_str(line).expect(line);
        for key in ["timestamp", "level", "message"] {
            assert!(fields[key].is_string(), "no {key} in {line}");
        }
    }
    for message in ["admitted", "completed"] {
        let line = &daemon.logged(message)[0];
        assert_eq!(line["queue"], project.tickets().name);
        assert_eq!(line["item"], "item-good");
        assert_eq!(line["run"], run["run_id"]);
    }
    assert_eq!(daemon.logged("dead-lettered")[0]["reason"], "hide_unresolved");
}

#[tokio::test]
async fn even_debug_logs_hold_no_prompt_or_broker_password() {
    let project = Project::on_rabbitmq().await;
    project.set("log.level", "debug");
    project.agent("triage", "skills: [crm]", "private prompt for {{customer}}");
    project.tools.reply_with(|_| Reply::new(200, "private result"));
    let mut daemon = project.serve().await;

    do_some_work(&project, &daemon).await;
    daemon.stop().await;

    assert_lacks(&daemon.log(), "private");
    assert_lacks(&daemon.log(), "guest:guest");
}

#[tokio::test]
async fn secrets_are_used_and_never_kept_even_when_servers_echo_them() {
    let project = Project::on_rabbitmq().await;
    project.set("log.level", "debug");
    project.set("providers.default.api_key", "{{env:MODEL_KEY}}");
    project.write("tool.key", "hush-tool-key\n");
    let tool = r#"http: {url: "$TOOLS/find", headers: {X-Key: "{{file:tool.key}}"}}"#;
    project.only_tool("find", tool);
    let echo = |request: &Request| Reply::new(200, format!("got {}", request.header("x-key")));
    project.tools.reply_with(echo);
    project.model.reply_with(|chat| match chat.round() {
        0 => call("find", json!({})),
        _ => Reply::new(400, r#"{"error": {"message": "hush-model-key cannot do that"}}"#),
    });
    let mut daemon = project.serve_with(&[("MODEL_KEY", "hush-model-key")]).await;

    project.tickets().send(&item("t-1", "Help")).await;

    let letter = project.dead_letters().take().await;
    let sent = project.model.server.requests();
    assert_eq!(sent[0].header("authorization"), "Bearer hush-model-key");
    assert_eq!(project.tools.requests()[0].header("x-key"), "hush-tool-key");
    assert_lacks(&Chat::of(&sent[1]).0.to_string(), "hush-");
    assert_lacks(&letter.detail(), "hush-");
    assert_lacks(&daemon.api.get("/metrics").await.text(), "hush-");
    daemon.stop().await;
    assert_lacks(&daemon.log(), "hush-");
    let store = std::fs::read(project.path("state/currier.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&store).contains("hush-"));
}
