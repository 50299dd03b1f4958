//! The main job: an item goes through an agent and its answer goes downstream.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_run_of_several_rounds_records_each_checkpoint() {
    let project = Project::on_rabbitmq().await;
    project.model.script([
        call("lookup", json!({"order": 7})),
        calls(&[("tag", json!({"as": "late"})), ("refund", json!({}))]),
        answer("Refunded."),
    ]);
    let daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Order 7?")).await;

    assert_eq!(project.replies().take().await.answer(), "Refunded.");
    assert_eq!(project.model.rounds_about("Order 7?"), [0, 1, 2]);
    let chat = project.model.last_chat();
    assert_eq!(chat.said_by("system"), ["You sort tickets."]);
    assert_eq!(chat.offered_tools(), ["lookup", "tag", "refund"]);
    assert_eq!(chat.said_by("tool"), ["lookup done", "tag done", "refund done"]);
    assert_eq!(project.tools.requests()[0].json(), json!({"order": 7}));

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], "Refunded.");
    assert_eq!(run["stop_reason"], "completed");
    assert_eq!(run["attempts"], 0);
    assert_eq!(run["usage"]["input_tokens"], 30);
    assert_eq!(run["usage"]["output_tokens"], 9);
    assert_eq!(run["tools_used"].as_array().unwrap().len(), 3);
    assert_eq!(
        daemon.api.checkpoints(&run).await,
        [
            "admitted",
            "awaiting_tools",
            "tools_completed",
            "awaiting_tools",
            "tools_completed",
            "final_response"
        ]
    );
}

#[tokio::test]
async fn a_checkpoint_is_stored_before_the_step_that_follows_it() {
    let project = Project::on_rabbitmq().await;
    project.model.script([call("lookup", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let _second_round = project.model.hold(|chat| chat.round() == 1);
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;

    project.tools.wait_for_requests(1).await;
    let run = daemon.api.wait_for_run("t-1", "running").await;
    assert_eq!(run["checkpoint"], "awaiting_tools");
    assert_eq!(run["pending_calls"][0]["tool"], "lookup");

    tool.release();
    project.model.wait_for_calls(2).await;
    let run = daemon.api.wait_for_run("t-1", "running").await;
    assert_eq!(run["checkpoint"], "tools_completed");
}

#[tokio::test]
async fn an_output_is_a_queue_item_that_names_its_source() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    let input = json!({
        "id": "t-1",
        "hide": {"text": "Help"},
        "payload": {"customer": "Acme"},
        "correlation_id": "case-9",
    });
    project.tickets().send(&input).await;

    let message = project.replies().take().await;
    let output = message.json();
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(output["payload"], input["payload"]);
    assert_eq!(output["correlation_id"], "case-9");
    assert_eq!(output["curing_name"], "triage");
    assert_eq!(output["agent_name"], "triage");
    assert_eq!(output["hops"], 1);
    assert_eq!(
        output["source"],
        json!({
            "run_id": run["run_id"],
            "item_id": "t-1",
            "item_ids": ["t-1"],
            "stop_reason": "completed",
        })
    );
    let properties = message.properties;
    assert_eq!(properties.delivery_mode(), &Some(2));
    assert_eq!(properties.message_id(), &Some(text(&output["id"]).into()));
    assert_eq!(properties.correlation_id(), &Some("case-9".into()));
    assert_eq!(properties.content_type(), &Some("application/json".into()));
    let stored = format!("/v1/hides/{}", text(&output["hide_id"]));
    assert_eq!(daemon.api.get(&stored).await.text(), "Re: Help");
}

#[tokio::test]
async fn a_large_answer_travels_as_a_hide_id() {
    let project = Project::on_rabbitmq().await;
    let large = "x".repeat(256 * 1024 + 1);
    project.model.script([answer(&large)]);
    let daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Help")).await;

    let output = project.replies().take().await.json();
    assert!(output["hide"].is_null());
    let stored = format!("/v1/hides/{}", text(&output["hide_id"]));
    assert!(daemon.api.get(&stored).await.text() == large);
}

#[tokio::test]
async fn prompts_are_filled_from_the_payload_and_the_defaults() {
    let project = Project::on_rabbitmq().await;
    project.set("defaults.vars.team", "support");
    let body = "You work in {{team}} for {{.customer.name}}.\n\
                ---\nRead ticket {{ number }}.\n\
                ---\nAnswer {{ customer.name | upper }}.";
    project.agent("triage", "", body);
    project.model.script([answer("Read."), answer("Dear ACME")]);
    let _daemon = project.serve().await;

    let mut ticket = item("t-1", "It broke.");
    ticket["payload"] = json!({"customer": {"name": "Acme"}, "number": 7});
    project.tickets().send(&ticket).await;

    assert_eq!(project.replies().take().await.answer(), "Dear ACME");
    let chat = project.model.last_chat();
    assert_eq!(chat.said_by("system"), ["You work in support for Acme."]);
    assert_eq!(chat.said_by("user"), ["It broke.\n\nRead ticket 7.", "Answer ACME."]);
}

#[tokio::test]
async fn a_payload_is_enough_for_an_agent_with_turns() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "", "You greet.\n---\nGreet {{name}}.");
    let _daemon = project.serve().await;

    let greeting = json!({"id": "t-1", "payload": {"name": "Ada"}});
    project.tickets().send(&greeting).await;

    assert_eq!(project.replies().take().await.answer(), "Re: Greet Ada.");
}

#[tokio::test]
async fn outside_text_is_never_expanded_as_a_template() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "", "You sort.\n---\nFrom {{name}}.");
    let _daemon = project.serve_with(&[("PRIVATE", "private-value")]).await;

    let mut ticket = item("t-1", "{{ 6 * 7 }} {% if %}");
    ticket["payload"] = json!({"name": "{{env:PRIVATE}}"});
    project.tickets().send(&ticket).await;

    assert_eq!(
        project.replies().take().await.answer(),
        "Re: {{ 6 * 7 }} {% if %}\n\nFrom {{env:PRIVATE}}."
    );
}

#[tokio::test]
async fn curings_chain() {
    let project = Project::on_rabbitmq().await;
    project.agent("writer", "", "You write to {{customer}}.");
    project.curing("writer", "replies", "outgoing", "");
    let _daemon = project.serve().await;

    let mut ticket = item("t-1", "Help");
    ticket["payload"] = json!({"customer": "Acme"});
    project.tickets().send(&ticket).await;

    let output = project.queue("outgoing").take().await;
    assert_eq!(output.answer(), "Re: Re: Help");
    assert_eq!(output.json()["correlation_id"], "t-1");
    assert_eq!(output.json()["hops"], 2);
    let chat = project.model.last_chat();
    assert_eq!(chat.said_by("system"), ["You write to Acme."]);
}

#[tokio::test]
async fn a_resumed_run_keeps_the_definitions_it_began_with() {
    let project = Project::on_rabbitmq().await;
    let model = project.model.hold(|_| true);
    let mut daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;
    daemon.kill().await;

    project.agent("triage", "", "You are new.");
    model.release();
    let _daemon = project.serve().await;

    project.replies().take().await;
    let chats = project.model.chats();
    assert_eq!(chats[1], chats[0]);
}
