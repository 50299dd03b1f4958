//! `item` on a curing, and compressed bodies.

use serde_json::json;

use super::{bind_with, bound_project, script};
use crate::support::*;

async fn reload_with(project: &Project, daemon: &Daemon, keys: &str) {
    bind_with(project, keys);
    daemon.api.post("/v1/reload", "").await.expect(200);
}

async fn redrive(project: &Project, daemon: &Daemon) {
    project.point_cli_at(daemon);
    project
        .cli(&["dlq", "redrive", "--all", "--queue", &project.queue_name("tickets")])
        .await
        .success();
}

#[tokio::test]
async fn cloud_events_are_chosen_mapped_and_told_apart_by_their_source() {
    let block = r#"item:
  when: body.type == "ticket.created"
  id: "{{ body.source }}:{{ body.id }}"
  text: "{{ body.data.description }}"
  payload: {org: "{{ body.data.org }}", seats: "{{ body.data.seats }}"}
  conversation_id: "{{ body.data.ticket }}""#;
    let (project, events) = bound_project(block).await;
    let daemon = project.serve().await;

    script("produce.py", ["cloudevents", Rabbit::url(), &events.name]).await;

    let mut ids = Vec::new();
    for _ in 0..2 {
        let output = project.replies().take().await;
        assert_eq!(output.answer(), "Re: Help");
        assert_eq!(output.json()["payload"], json!({"org": "Acme", "seats": 12}));
        ids.push(text(&output.json()["source"]["item_id"]).to_owned());
    }
    ids.sort();
    assert_eq!(ids, ["/desk:1", "/shop:1"]);
    daemon.api.wait_for_metric("items_filtered_total", &[], 1).await;
    daemon.api.wait_for_metric("items_duplicate_total", &[], 1).await;
    assert_eq!(daemon.api.runs("").await.len(), 2);
}

#[tokio::test]
async fn celerys_tasks_are_items_and_rejected_ones_are_acknowledged() {
    let block = r#"item:
  when: headers.task == "desk.triage"
  id: "{{ headers.id }}"
  text: "{{ body[1].text }}""#;
    let (project, events) = bound_project(block).await;
    let mut daemon = project.serve().await;

    script("produce.py", ["celery", Rabbit::url(), &events.name]).await;

    for id in ["task-1", "task-2"] {
        let run = daemon.api.wait_for_run(id, "completed").await;
        assert_eq!(run["output"], format!("Re: Grüße from {id}"));
    }
    daemon.api.wait_for_metric("items_filtered_total", &[], 1).await;
    daemon.stop().await;
    assert_eq!(project.tickets().depth().await, Some(0));
}

#[tokio::test]
async fn kombus_compressed_items_are_inflated_within_the_limit() {
    let project = Project::on_rabbitmq().await;
    project.set("limits.item_bytes", "64KiB");
    let _daemon = project.serve().await;

    script("produce.py", ["kombu", Rabbit::url(), &project.tickets().name]).await;

    assert_eq!(project.replies().take().await.answer(), "Re: Help");
    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), "too_large");
    assert_eq!(letter.header("compression").unwrap(), "application/x-gzip");
    assert!(letter.body.len() < 1000, "the letter is not as it was received");
}

#[tokio::test]
async fn curriers_own_items_pass_a_block_by_their_mark() {
    let (project, _events) = bound_project("item: {text: 'Mapped {{ body.id }}'}").await;
    project.agent("first", "", "You pass tickets on.");
    project.curing("first", "inbox", "tickets", "");
    project.webhook(json!([{"queue": "$PROJECT-tickets"}]));
    let daemon = project.serve().await;

    project.submit(&daemon, &item("api", "From the API")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: From the API");
    project.queue("inbox").send(&item("chained", "Passed on")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Re: Passed on");
    Response::to(daemon.api.webhook("push", "1", "Embedded")).await.expect(202);
    assert_eq!(project.replies().take().await.answer(), "Re: Embedded");
    project.tickets().send(&item("lookalike", "Help")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Mapped lookalike");
}

#[tokio::test]
async fn what_a_route_shapes_is_mapped_and_cannot_go_round_for_ever() {
    for project in [Project::embedded().await, Project::on_rabbitmq().await] {
        let curing = r#"{name: triage, agent: triage, queue: $PROJECT-tickets,
  item: {text: "{{ headers.verb }} {{ body.said }}"},
  output: {queue: $PROJECT-tickets, body: {said: "{{ text }}"}, headers: {verb: Heard}}}"#;
        project.write("triage.curing.yaml", curing);
        let daemon = project.serve().await;

        project.submit(&daemon, &json!({"hops": 31, "hide": {"text": "Help"}})).await;

        assert_eq!(daemon.wait_for_log("dead-lettered").await["reason"], "too_many_hops");
        assert_eq!(project.model.chats().len(), 2);
        assert_eq!(project.model.last_chat().input(), "Heard Re: Help");
    }
}

#[tokio::test]
async fn a_redrive_maps_the_message_again_as_it_first_came() {
    let (project, events) = bound_project("").await;
    let daemon = project.serve().await;
    let sent = Message::new(r#"{"ref": "t-1", "data": {"text": "Help"}}"#);
    events.publish("ticket.created", &sent).await;
    assert_contains(&project.dead_letters().take().await.detail(), "an `item` block");

    reload_with(&project, &daemon, "item: {text: '{{ body.text }}'}").await;
    redrive(&project, &daemon).await;
    let letter = project.dead_letters().take().await;
    assert_eq!((letter.reason(), &letter.body), ("template_error".into(), &sent.body));
    assert_eq!(letter.detail(), "`item.text`: `body.text` is not defined");

    let block = "item: {id: '{{ body.ref }}', text: '{{ exchange }} {{ routing_key }}'}";
    reload_with(&project, &daemon, block).await;
    project.tickets().publish(&letter).await;
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], format!("Re: {} ticket.created", events.name));
    let none_dead = async || daemon.api.runs("status=dead").await.is_empty().then_some(());
    eventually("the dead run to be closed", none_dead).await;

    project.tickets().publish(&letter).await;
    daemon.wait_for_log("duplicate dropped").await;
}

#[tokio::test]
async fn a_redrive_supplies_what_the_prompt_lacked_or_rejects_the_message() {
    let (project, events) = bound_project("item: {id: '{{ body.org }}'}").await;
    project.agent("triage", "", "You work for {{ org }}.");
    let daemon = project.serve().await;
    for org in ["acme", "spam"] {
        events.publish("k", &Message::new(json!({"org": org}).to_string())).await;
        daemon.api.wait_for_run(org, "dead").await;
    }

    let block = "item: {when: body.org != 'spam', id: '{{ body.org }}', payload: '{{ body }}'}";
    reload_with(&project, &daemon, block).await;
    redrive(&project, &daemon).await;

    daemon.api.wait_for_run("acme", "completed").await;
    daemon.api.wait_for_run("spam", "cancelled").await;
}

#[tokio::test]
async fn a_run_that_has_done_work_goes_on_whatever_the_block_now_says() {
    let (project, events) = bound_project("item: {id: '{{ body }}'}\nmax_attempts: 1").await;
    project.model.fail_after(call("refund", json!({})), "Help");
    let daemon = project.serve().await;
    events.publish("k", &Message::new("Help")).await;
    let letter = project.dead_letters().take().await;

    project.model.reply_with(|_| answer("Refunded."));
    reload_with(&project, &daemon, "item: {id: 'new-{{ body }}'}").await;
    project.tickets().publish(&letter).await;

    daemon.api.wait_for_run("Help", "completed").await;
    assert_eq!((daemon.api.runs("").await.len(), project.tools.count()), (1, 1));
}
