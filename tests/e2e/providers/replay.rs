//! Recording replies and playing them back.

use super::*;

#[tokio::test]
async fn a_recording_plays_back_without_the_model_and_only_for_the_same_prompts() {
    let project = with_one_attempt().await;
    set(&project, "record", "replies.jsonl");
    project.model.reply_with(|chat| match chat.round() {
        0 => call("lookup", json!({})),
        _ => answer(&format!("Re: {}", chat.input())),
    });
    for input in ["First", "Second"] {
        project.run_once(input).await;
    }

    project.set("providers.default", json!({"kind": "replay", "file": "replies.jsonl"}));
    project.tools.reply_with(|_| Reply::new(200, "a result that differs in every run"));

    for input in ["Second", "First"] {
        assert_eq!(project.run_once(input).await["output"], format!("Re: {input}"));
    }
    assert_contains(text(&project.run_once("Third").await["detail"]), "record them again");
    assert_eq!((project.model.server.count(), project.tools.count()), (4, 4));
}
