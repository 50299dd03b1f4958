//! `currier demo`, from an empty folder.

use rustix::process::{Pid, Signal, kill_process};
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

/// The depth of each queue that the story says it uses, or `None` where there is no such queue.
async fn depths(story: &str) -> Vec<Option<u32>> {
    let prefix = story.split_once("named ").unwrap().1.split_once('*').unwrap().0;
    let rabbit = Rabbit::connect().await;
    let mut depths = Vec::new();
    for name in ["tickets", "tickets-dlq", "replies", "replies-dlq", "outgoing"] {
        depths.push(rabbit.queue(&format!("{prefix}{name}")).depth().await);
    }
    depths
}

#[tokio::test]
async fn on_rabbitmq_it_leaves_real_queues_alone_and_removes_its_own() {
    let rabbit = Rabbit::connect().await;
    let real = rabbit.queue("tickets");
    real.declare().await;
    real.send(&item("real", "Help")).await;
    let arguments = ["--broker", Rabbit::url()];

    let stories = tokio::join!(demo(&arguments), demo(&arguments));

    assert_eq!(real.take().await.json()["id"], "real");
    for name in ["tickets-dlq", "replies", "outgoing"] {
        assert_eq!(rabbit.queue(name).depth().await, None);
    }
    for story in [stories.0, stories.1] {
        assert_eq!(depths(&story).await, [None; 5]);
    }
}

#[tokio::test]
async fn an_interrupted_demo_removes_its_queues_too() {
    let model = Model::start().await;
    let _unanswered = model.hold(|_| true);
    let story = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(BINARY);
    command.args(["demo", "--broker", Rabbit::url(), "--model-url", &model.url()]).env_clear();
    let mut demo = command.stdout(story.reopen().unwrap()).kill_on_drop(true).spawn().unwrap();
    model.wait_for_calls(1).await;
    let story = std::fs::read_to_string(story).unwrap();
    assert!(depths(&story).await.iter().all(Option::is_some));

    kill_process(Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();

    assert_eq!(within_deadline("the demo to exit", demo.wait()).await.unwrap().code(), Some(1));
    assert_eq!(depths(&story).await, [None; 5]);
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
