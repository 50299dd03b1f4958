//! `currier demo`, from an empty folder.

use serde_json::json;
use tokio::process::Command;

use crate::support::*;

/// Runs the demo, checks that it tells its story, and returns what it printed.
async fn demo(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(BINARY);
    command.arg("demo").args(arguments).current_dir(&folder).env_clear();
    let story = finish(&mut command, b"").await.success();
    for step in ["SIGKILL", "resumed", "Nothing was repeated"] {
        assert_contains(&story, step);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    story
}

#[tokio::test]
async fn it_needs_nothing_and_says_that_its_replies_are_scripted() {
    assert_contains(&demo(&[]).await, "scripted");
}

#[tokio::test]
async fn it_runs_on_rabbitmq_again_and_again() {
    for _ in 0..2 {
        demo(&["--broker", Rabbit::url()]).await;
    }

    let rabbit = Rabbit::connect().await;
    assert_eq!(rabbit.queue("tickets").depth().await, Some(0));
    assert_eq!(rabbit.queue("replies").depth().await, Some(0));
}

#[tokio::test]
async fn it_runs_on_another_model() {
    let model = Model::start().await;
    model.reply_with(|chat| match (chat.offered_tools().is_empty(), chat.round()) {
        (false, 0) => call("find_order", json!({"order": "A-1042"})),
        (false, 1) => call("refund", json!({"charge": "ch_2"})),
        _ => answer("From the other model."),
    });

    let story = demo(&["--model-url", &model.url(), "--model", "other"]).await;

    assert_contains(&story, "From the other model.");
    assert_lacks(&story, "scripted");
    assert_eq!(model.last_chat().0["model"], "other");
}
