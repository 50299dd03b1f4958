//! Messages for a run that has already begun, as queue items and over HTTP.

use serde_json::{Value, json};

use crate::support::*;

const RACES: usize = 40;

/// Answers with everything that the user has said.
fn recite(chat: &Chat) -> Reply {
    answer(&chat.said_by("user").join("|"))
}

async fn post_message(daemon: &Daemon, run: &Value, id: &str, text: &str) -> Response {
    daemon.api.post_json(&run_path(run, "/messages"), &json!({"id": id, "text": text})).await
}

#[tokio::test]
async fn messages_during_a_call_wait_for_its_result_and_merge_in_order() {
    let project = Project::on_rabbitmq().await;
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&follow_up("c", "t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;
    let run = daemon.api.wait_for_run("t-1", "running").await;

    for _ in 0..2 {
        project.tickets().send(&follow_up("c", "t-2", "By card.")).await;
    }
    daemon.wait_for_log("duplicate dropped").await;
    for _ in 0..2 {
        post_message(&daemon, &run, "m-1", "And hurry.").await.expect(202);
    }
    post_message(&daemon, &run, "m-1", "Other words.").await.expect_problem(409);
    tool.release();

    let output = project.replies().take().await.json();
    assert_eq!(output["source"]["item_ids"], json!(["t-1", "t-2"]));
    let chat = project.model.last_chat();
    assert_eq!(chat.roles(), ["system", "user", "assistant", "tool", "user"]);
    assert_eq!(chat.newest(), "By card.\n\nAnd hurry.");
    let [record] = &daemon.api.runs("").await[..] else { panic!("expected one run") };
    assert_eq!(record["had_injections"], true);

    post_message(&daemon, &run, "m-1", "And hurry.").await.expect(202);
    post_message(&daemon, &run, "m-2", "Too late.").await.expect_problem(409);
}

#[tokio::test]
async fn a_message_during_the_last_model_call_is_answered_too() {
    let project = Project::embedded().await;
    project.model.reply_with(recite);
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
    project.model.wait_for_calls(1).await;

    post_message(&daemon, &run, "m-1", "Please").await.expect(202);
    model.release();

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["output"], "Help|Please");
}

#[tokio::test]
async fn a_later_item_continues_the_transcript_in_a_new_run_even_after_a_restart() {
    let project = Project::embedded().await;
    project.model.reply_with(|chat| match chat.round() {
        0 => call("lookup", json!({})),
        _ => recite(chat),
    });
    let mut daemon = project.serve().await;
    let first = project.run_until(&daemon, &follow_up("c", "t-1", "One"), "completed").await;
    daemon.kill().await;
    let daemon = project.serve().await;

    let second = project.run_until(&daemon, &follow_up("c", "t-2", "Two"), "completed").await;
    let roles = ["system", "user", "assistant", "tool", "assistant", "user"];
    assert_eq!(project.model.last_chat().roles(), roles);
    assert_ne!(second["run_id"], first["run_id"]);

    let third = project.run_until(&daemon, &follow_up("c", "t-3", "Three"), "completed").await;
    assert_eq!(third["output"], "One|Two|Three");
    let other = project.run_until(&daemon, &follow_up("d", "t-4", "Four"), "completed").await;
    assert_eq!(other["output"], "Four");
}

#[tokio::test]
async fn items_that_joined_a_run_each_get_a_dead_letter_and_either_redrives_it() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "skills: [crm]\nfail_on_tool_error: true", "You sort tickets.");
    project.model.reply_with(|chat| match chat.round() {
        0 => call("tag", json!({})),
        _ => recite(chat),
    });
    project.tools.reply_with(|_| Reply::new(422, "no"));
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    let items = [follow_up("c", "t-1", "One"), follow_up("c", "t-2", "Two")];
    project.tickets().send(&items[0]).await;
    project.tools.wait_for_requests(1).await;
    project.tickets().send(&items[1]).await;
    daemon.wait_for_log("joined").await;

    tool.release();

    let letters = [project.dead_letters().take().await, project.dead_letters().take().await];
    assert_eq!(letters.each_ref().map(Message::json), items);
    assert_eq!(letters.each_ref().map(Message::reason), ["tool_error"; 2]);

    project.tools.reply_with(|_| Reply::new(200, "fine"));
    for letter in letters.iter().rev() {
        project.tickets().publish(letter).await;
    }
    assert_eq!(project.replies().take().await.answer(), "One|Two");
    daemon.wait_for_log("duplicate dropped").await;
    assert_eq!(daemon.api.runs("").await.len(), 1);
}

/// Starts a conversation, and lets its only model call return as `send` begins or when it has
/// ended. The two orders come at the run's ending from either side.
async fn race<T>(
    project: &Project,
    daemon: &Daemon,
    number: usize,
    send: impl AsyncFnOnce(&Value) -> T,
) -> T {
    let id = format!("first-{number}");
    let held = id.clone();
    let calls = project.model.server.count();
    let model = project.model.hold(move |chat| chat.newest() == held);
    let run = project.run_until(daemon, &follow_up(&id, &id, &id), "running").await;
    project.model.wait_for_calls(calls + 1).await;
    let _model = number.is_multiple_of(2).then_some(model);
    send(&run).await
}

#[tokio::test]
async fn an_item_that_races_the_end_of_a_run_is_answered_exactly_once() {
    let project = Project::embedded().await;
    project.model.reply_with(recite);
    let daemon = project.serve().await;

    for number in 0..RACES {
        let first = format!("first-{number}");
        let second = format!("second-{number}");
        let item = follow_up(&first, &second, &second);
        race(&project, &daemon, number, async |_| project.submit(&daemon, &item).await).await;

        let run = daemon.api.wait_for_run(&second, "completed").await;
        assert_eq!(run["output"], format!("{first}|{second}"));
    }

    let runs = daemon.api.runs("").await;
    let item_ids = runs.iter().flat_map(|run| run["item_ids"].as_array().unwrap());
    assert_eq!(item_ids.count(), 2 * RACES);
    assert_eq!(project.model.server.count(), 2 * RACES);
}

#[tokio::test]
async fn a_message_that_races_the_end_of_a_run_is_answered_once_or_refused() {
    let project = Project::embedded().await;
    project.model.reply_with(recite);
    let daemon = project.serve().await;

    for number in 0..RACES {
        let send = async |run: &Value| post_message(&daemon, run, "m", "More").await.status;
        let status = race(&project, &daemon, number, send).await;

        let first = format!("first-{number}");
        let run = daemon.api.wait_for_run(&first, "completed").await;
        match status {
            202 => assert_eq!(run["output"], format!("{first}|More")),
            _ => assert_eq!((status, &run["output"]), (409, &json!(first))),
        }
    }
}

#[tokio::test]
async fn the_dead_letter_of_a_follow_up_without_an_id_redrives_its_run() {
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "skills: [crm]\ntool_rounds: 1", "You sort tickets.");
    project.model.script([call("lookup", json!({})), call("lookup", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&follow_up("c", "t-1", "One")).await;
    project.tools.wait_for_requests(1).await;
    project.tickets().send(&json!({"conversation_id": "c", "hide": {"text": "Two"}})).await;
    daemon.wait_for_log("joined").await;
    tool.release();
    project.dead_letters().take().await;

    project.tickets().publish(&project.dead_letters().take().await).await;

    assert_eq!(project.replies().take().await.answer(), "Done.");
    assert_eq!(daemon.api.runs("").await.len(), 1);
}
