//! Items that cannot be run end in `<queue>-dlq` with a reason, and never stop the queue.

use lapin::types::{AMQPValue, FieldArray, FieldTable};
use serde_json::json;

use crate::support::*;

/// Publishes `body` and returns its dead letter, after checking what all dead letters share.
async fn expect_death(project: &Project, body: impl Into<Vec<u8>>, reason: &str) -> Message {
    let sent = Message::new(body);
    project.tickets().publish(&sent).await;
    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), reason, "{}", letter.detail());
    assert_eq!(letter.body, sent.body);
    assert_eq!(letter.header("x-currier-queue"), Some(project.tickets().name));
    assert_eq!(letter.header("x-currier-death").unwrap(), "1");
    assert!(letter.header("x-currier-run").is_some());
    assert!((1..=1024).contains(&letter.detail().len()));
    letter
}

async fn expect_the_queue_to_flow(project: &Project) {
    project.model.script([answer("Fine.")]);
    let good = json!({"id": "good", "hide": {"text": "Help"}, "payload": {"customer": "Acme"}});
    project.tickets().send(&good).await;
    let output = project.replies().take().await.json();
    assert_eq!(output["source"]["item_id"], "good");
}

#[tokio::test]
async fn another_systems_json_is_dead_lettered_and_never_taken_for_a_duplicate() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "", "You sort tickets.\n---\nSort it.");
    let _daemon = project.serve().await;

    let first = expect_death(&project, r#"{"id":"m","text":"x"}"#, "malformed").await;
    project.tickets().publish(&Message::new(r#"{"id":"m","data":{"text":"y"}}"#)).await;

    assert_contains(&first.detail(), "`text`");
    assert_contains(&project.dead_letters().take().await.detail(), "`data`");
    let long_key = json!({"hide": {"text": "x"}, "group_key": "k".repeat(300)});
    let too_large = expect_death(&project, long_key.to_string(), "too_large").await;
    assert_contains(&too_large.detail(), "`group_key`");
    assert_eq!(project.model.chats().len(), 0);
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn a_dead_letter_keeps_the_properties_that_are_safe_to_keep() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    let mut headers = FieldTable::default();
    headers.insert("tenant".into(), AMQPValue::LongString("acme".into()));
    let copy_to = vec![AMQPValue::LongString(project.queue_name("audit").into())];
    headers.insert("CC".into(), AMQPValue::FieldArray(FieldArray::from(copy_to)));
    let sent = Message::new(r#"{ "id": "t-1",  "hide_id": "gone" }"#).with(|properties| {
        properties
            .with_delivery_mode(1)
            .with_message_id("m-1".into())
            .with_correlation_id("case-9".into())
            .with_content_type("text/json".into())
            .with_app_id("shop".into())
            .with_expiration("600000".into())
            .with_user_id("guest".into())
            .with_headers(headers)
    });

    project.tickets().publish(&sent).await;

    let letter = project.dead_letters().take().await;
    let kept = &letter.properties;
    let original = &sent.properties;
    assert_eq!(letter.body, sent.body);
    assert_eq!(kept.message_id(), original.message_id());
    assert_eq!(kept.correlation_id(), original.correlation_id());
    assert_eq!(kept.content_type(), original.content_type());
    assert_eq!(kept.app_id(), original.app_id());
    assert_eq!(letter.header("tenant").unwrap(), "acme");
    assert_eq!(kept.delivery_mode(), &Some(2));
    assert_eq!(kept.expiration(), &None);
    assert_eq!(kept.user_id(), &None);
    assert_eq!(letter.header("CC"), None);

    let run = daemon.api.wait_for_run("t-1", "dead").await;
    assert_eq!(run["run_id"], letter.header("x-currier-run").unwrap());
    assert_eq!(run["reason"], letter.reason());
    assert_eq!(run["detail"], letter.detail());
}

#[tokio::test]
async fn malformed() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    let bodies: [&[u8]; 7] = [
        b"",
        b"not JSON",
        b"[1, 2]",
        b"{\"id\": \"t-1\", \"hide\": {\"text\": \"\xff\"}}",
        br#"{"id": "t-2", "hide": {"text": "cut sh"#,
        br#"{"id": "t-3", "hide": {"text": "Help"}, "payload": "not an object"}"#,
        br#"{"id": {"not": "text"}, "hide": {"text": "Help"}}"#,
    ];

    for body in bodies {
        expect_death(&project, body, "malformed").await;
    }

    assert_eq!(daemon.api.runs("status=dead").await.len(), bodies.len());
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn id_conflict_leaves_the_first_run_alone() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.replies().take().await;

    for (field, other) in [
        ("hide", json!({"text": "Something else"})),
        ("payload", json!({"customer": "Acme"})),
        ("correlation_id", json!("case-9")),
    ] {
        let mut conflicting = item("t-1", "Help");
        conflicting[field] = other;
        expect_death(&project, conflicting.to_string(), "id_conflict").await;
    }

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], "Re: Help");
    assert_eq!(project.model.chats().len(), 1);
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn hide_unresolved_names_the_hide() {
    let project = Project::on_rabbitmq().await;
    let _daemon = project.serve().await;

    let body = r#"{"id": "t-1", "hide_id": "never-stored"}"#;
    let letter = expect_death(&project, body, "hide_unresolved").await;

    assert_contains(&letter.detail(), "never-stored");
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn template_error_names_the_variable() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "", "You work for {{customer}}.");
    let _daemon = project.serve().await;

    let letter = expect_death(&project, item("t-1", "Help").to_string(), "template_error").await;

    assert_contains(&letter.detail(), "customer");
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn max_iterations_is_not_retried() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "skills: [crm]\ntool_rounds: 2", "You never stop.");
    project.model.script([call("lookup", json!({}))]);
    let _daemon = project.serve().await;

    expect_death(&project, item("t-1", "Loop").to_string(), "max_iterations").await;

    assert_eq!(project.model.rounds_about("Loop"), [0, 1]);
    expect_the_queue_to_flow(&project).await;
}

#[tokio::test]
async fn too_many_hops_ends_a_cycle() {
    let project = Project::on_rabbitmq().await;
    project.curing("triage", "tickets", "tickets", "");
    let _daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Help")).await;

    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), "too_many_hops");
    assert_eq!(letter.json()["hops"], 33);
}
