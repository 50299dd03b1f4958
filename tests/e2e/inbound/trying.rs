//! `currier queues try`.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn it_prints_the_item_or_why_there_is_none_and_contacts_nothing() {
    let project = Project::embedded().await;
    project.set("broker.url", project.tools.url.replace("http", "amqp"));
    let block = r#"item:
  when: routing_key != "other"
  text: "{{ body.text }}"
  payload: {task: "{{ headers.task }}"}"#;
    project.curing("triage", "tickets", "replies", block);
    project.webhook(json!([{"queue": "$PROJECT-tickets", "item": {"text": "{{ event_type }}"}}]));
    project.write("good.json", r#"{"text": "Help"}"#);
    project.write("bad.json", "{}");
    let queue = project.queue_name("tickets");
    let trial =
        async |rest: &[&str]| project.cli(&[&["queues", "try", &queue], rest].concat()).await;

    let printed = trial(&["good.json", "--header", "task=t", "--property", "message_id=m"]).await;
    assert_eq!(
        serde_json::from_str::<Value>(&printed.success()).unwrap(),
        json!({"id": "m", "correlation_id": "m", "hide": {"text": "Help"}, "payload": {"task": "t"}})
    );
    assert_contains(&trial(&["good.json", "--routing-key", "other"]).await.stderr, "rejects it");
    assert_contains(&trial(&["bad.json"]).await.failure(1), "`body.text` is not defined");
    assert_contains(&trial(&["good.json", "--property", "typ=a"]).await.failure(2), "`type`?");
    let event = trial(&["bad.json", "--webhook", "github", "--event-type", "push", "--json"]).await;
    assert_eq!(event.json_lines()[0]["hide"]["text"], "push");
    assert!(!project.path("state").exists());
}
