//! A server whose window is smaller than the settings say.

use serde_json::json;

use crate::support::*;

const WINDOW_BYTES: usize = 12_000;

fn overflow() -> Reply {
    let error = json!({"error": {"message": "The request exceeds the maximum context length."}});
    Reply::new(400, error.to_string()).header("content-type", "application/json")
}

fn is_too_long(chat: &Chat) -> bool {
    chat.everything().len() > WINDOW_BYTES
}

#[tokio::test]
async fn the_view_shrinks_at_no_attempt_and_what_left_it_can_be_paged_back() {
    let project = Project::embedded().await;
    project.tools.reply_with(|request| {
        Reply::new(200, format!("record {} {}", request.json()["n"], "x".repeat(4500)))
    });
    project.model.reply_with(|chat| match chat.round() {
        _ if is_too_long(chat) => overflow(),
        n @ 0..3 => call("lookup", json!({"n": n})),
        3 => {
            let note = chat.said_by("tool")[0].split_once("hide_id=").unwrap().1;
            call("hide_jump", json!({"hide_id": note.split(' ').next(), "page": 1}))
        }
        _ => answer(&Page::of(chat.newest()).text[..8]),
    });
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!((&run["output"], &run["attempts"]), (&json!("record 0"), &json!(0)));
    assert_eq!(project.tools.count(), 3);
    let chats = project.model.chats();
    let shrunk = chats.iter().skip_while(|chat| !is_too_long(chat)).find(|chat| !is_too_long(chat));
    let shrunk = shrunk.expect("no request overflowed");
    assert_eq!((shrunk.said_by("system")[0], shrunk.input()), ("You sort tickets.", "Help"));
    assert!(shrunk.newest().starts_with("record 2") && shrunk.newest().len() > 4500);
    for (chat, call) in chats.iter().zip(1..) {
        let context = daemon.api.get(&run_path(&run, &format!("/context?call={call}"))).await;
        assert!(context.expect(200).json() == chat.0, "the context of call {call} differs");
    }
}

#[tokio::test]
async fn an_input_that_overflows_is_paged_instead() {
    let project = Project::embedded().await;
    project.model.reply_with(|chat| if is_too_long(chat) { overflow() } else { take_notes(chat) });

    let run = project.run_once(&"word ".repeat(4000)).await;

    assert_eq!(
        (&run["stop_reason"], &run["attempts"]),
        (&json!("completed"), &json!(0)),
        "{run:#}"
    );
    let chats = project.model.chats();
    let seen = chats.iter().filter(|chat| !is_too_long(chat));
    let read = seen.filter_map(|chat| Some(Page::find(chat.newest())?.text.len()));
    assert_eq!(read.sum::<usize>(), 20_000);
}

#[tokio::test]
async fn a_server_that_refuses_every_size_ends_the_run_with_a_reason() {
    let project = Project::embedded().await;
    project.model.script([overflow()]);

    let run = project.run_once("Help").await;

    assert_eq!(run["reason"], "too_large");
    assert_contains(text(&run["detail"]), "context");
}
