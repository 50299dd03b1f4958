//! The response cache.

use serde_json::{Value, json};

use crate::support::*;

const CACHE: &str = "cache: {enabled: true, ttl: 1h}";

async fn is_hit(project: &Project, daemon: &Daemon, item: &Value) -> bool {
    let calls = project.model.server.count();
    let run = project.run_until(daemon, item, "completed").await;
    assert_eq!(run["cached"], project.model.server.count() == calls);
    run["cached"] == true
}

#[tokio::test]
async fn a_hit_calls_no_model_and_still_routes_its_output() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", CACHE, "You sort tickets.");
    let daemon = project.serve().await;
    daemon.api.put("/v1/hides/same-words", "Help").await.expect(201);
    assert!(!is_hit(&project, &daemon, &item("t-1", "Help")).await);
    let first = project.replies().take().await;

    assert!(is_hit(&project, &daemon, &json!({"id": "t-2", "hide_id": "same-words"})).await);

    let second = project.replies().take().await;
    assert_eq!(second.answer(), "Re: Help");
    assert_eq!(second.json()["source"]["item_id"], "t-2");
    assert_ne!(second.json()["id"], first.json()["id"]);
}

#[tokio::test]
async fn the_key_covers_every_page_and_the_variables_that_a_prompt_uses() {
    let project = Project::embedded().await;
    project.agent("triage", CACHE, "You sort tickets.\n---\nAnswer in {{language}}.");
    project.curing("triage", "tickets", "replies", "page_size_bytes: 100");
    let daemon = project.serve().await;

    for (id, last_page, language, expected) in [
        ("t-1", "red", "French", false),
        ("t-2", "red", "French", true),
        ("t-3", "blue", "French", false),
        ("t-4", "red", "Dutch", false),
    ] {
        let mut item = item(id, &pages_of(&["same", last_page]));
        item["payload"] = json!({"language": language, "ticket": id});
        assert_eq!(is_hit(&project, &daemon, &item).await, expected, "{id}");
    }
}

#[tokio::test]
async fn an_entry_outlives_the_daemon_but_no_change_that_shapes_the_answer() {
    let project = Project::embedded().await;
    let keys = format!("{CACHE}\nskills: [crm]");
    let changes: [(&dyn Fn(), bool); 6] = [
        (&|| project.agent("triage", &keys, "You sort tickets."), false),
        (&|| project.set("queues", json!({})), true),
        (&|| project.agent("triage", &keys, "You file tickets."), false),
        (&|| project.set("defaults.temperature", 0.5), false),
        (&|| project.set("providers.default.model", "larger"), false),
        (&|| project.only_tool("act", "http: {url: $TOOLS/act}"), false),
    ];

    for (number, (change, expected)) in changes.into_iter().enumerate() {
        change();
        let mut daemon = project.serve().await;
        let item = item(&format!("t-{number}"), "Help");
        assert_eq!(is_hit(&project, &daemon, &item).await, expected, "change {number}");
        daemon.kill().await;
    }
}

#[tokio::test]
async fn an_entry_expires() {
    let project = Project::embedded().await;
    project.agent("triage", "cache: {enabled: true, ttl: 1ms}", "You sort tickets.");
    let mut daemon = project.serve().await;
    assert!(!is_hit(&project, &daemon, &item("t-1", "Help")).await);

    daemon.stop().await;

    assert!(!is_hit(&project, &project.serve().await, &item("t-2", "Help")).await);
}

#[tokio::test]
async fn a_conversation_neither_reads_nor_fills_the_cache() {
    let project = Project::embedded().await;
    project.agent("triage", CACHE, "You sort tickets.");
    let daemon = project.serve().await;

    for item in [
        follow_up("c", "t-1", "Hello"),
        follow_up("c", "t-2", "Why?"),
        item("t-3", "Why?"),
        follow_up("c", "t-4", "Why?"),
    ] {
        assert!(!is_hit(&project, &daemon, &item).await, "{item}");
    }
}
