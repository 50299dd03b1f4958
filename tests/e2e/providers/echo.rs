//! What a provider attaches to a reply goes back unchanged, and to nobody else.

use super::*;

fn signed_message() -> Value {
    let mut call = lookup("a1", "{}");
    call["extra_content"] = json!({"google": {"thought_signature": "c2ln"}});
    json!({
        "role": "assistant",
        "content": null,
        "reasoning_content": "private thought",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln", "weight": 0.1}],
        "novel_field": {"z": 1, "a": [null]},
        "tool_calls": [call],
    })
}

/// Kills the daemon in the run's first tool call, and lets another finish the run.
pub(super) async fn run_across_a_kill(project: &Project, meanwhile: impl FnOnce()) {
    let tool = project.tools.hold(|_| true);
    let mut daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;
    daemon.kill().await;
    meanwhile();
    tool.release();
    project.serve().await.api.wait_for_run("t-1", "completed").await;
}

#[tokio::test]
async fn signed_reasoning_must_survive_storage() {
    let project = with_one_attempt().await;
    project
        .model
        .script([completion(signed_message(), "tool_calls", Value::Null), answer("Found.")]);

    run_across_a_kill(&project, || {}).await;

    assert_eq!(project.model.rounds_about("Help"), [0, 1]);
    let echoed = project.model.last_chat().all_messages()[2].clone();
    assert_eq!(echoed, signed_message());
    assert_eq!(echoed["novel_field"].to_string(), r#"{"z":1,"a":[null]}"#);
}

#[tokio::test]
async fn anthropics_thinking_blocks_survive_a_kill() {
    let project = with_one_attempt().await;
    set(&project, "kind", "anthropic");
    let blocks = json!([
        {"type": "thinking", "thinking": " private thought\n", "signature": "c2ln"},
        {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"n": 1}},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
    ]);
    project.model.script([
        messages_reply(blocks.clone()),
        messages_reply(json!([{"type": "text", "text": "Found."}])),
    ]);

    run_across_a_kill(&project, || {}).await;

    assert_eq!(project.model.server.count(), 2);
    let chat = project.model.last_chat();
    assert_eq!(chat.all_messages()[1]["content"], blocks);
    assert_eq!(chat.all_messages()[2]["content"][0]["content"], "lookup done");
}

#[tokio::test]
async fn another_provider_gets_the_calls_but_no_reasoning_or_signature() {
    let project = with_one_attempt().await;
    let backup = Model::start().await;
    set(&project, "fallback", json!(["backup"]));
    project.set("providers.backup", json!({"base_url": backup.url(), "model": "spare"}));
    project.model.script([completion(signed_message(), "tool_calls", Value::Null)]);
    backup.reply_with(|chat| {
        if chat.everything().contains("skip_thought_signature_validator") {
            answer("Found.")
        } else {
            error(400, json!({"message": "Function call is missing a thought_signature."}))
        }
    });

    run_across_a_kill(&project, || project.model.script([Reply::new(401, "")])).await;

    assert_eq!(backup.last_chat().said_by("tool"), ["lookup done"]);
    for chat in backup.chats() {
        for own in ["c2ln", "private thought", "novel_field"] {
            assert_lacks(&chat.everything(), own);
        }
    }
}
