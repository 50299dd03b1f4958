//! With no `context_window`, the server is asked for its own.

use super::*;

/// The README's project, on a server like Ollama with a window of 4,096.
pub async fn on_ollama() -> Project {
    let project = with_one_attempt().await;
    project.agent("triage", "", "You sort tickets.");
    project.model.play_ollama(4096, take_notes);
    project
}

pub fn forty_kilobytes() -> String {
    "word ".repeat(8000)
}

/// Asserts that the run was answered, from pages that hold all of its input.
#[track_caller]
pub fn assert_read_whole(project: &Project, run: &Value, input: &str) {
    assert_completed_at_no_attempt(run);
    let chats = project.model.chats();
    let whole = chats.iter().filter(|chat| chat.tokens() <= 4096 && !is_recount(chat));
    let pages: Vec<_> = whole.filter_map(|chat| Page::find(chat.newest())).collect();
    let last_reading = pages.iter().rposition(|page| page.number == 1).expect("nothing was paged");
    assert!(pages[last_reading..].iter().map(|page| page.text).collect::<String>() == input);
}

pub fn is_recount(chat: &Chat) -> bool {
    chat.0["max_tokens"] == 16
}

async fn events_of_type(daemon: &Daemon, run: &Value, kind: &str) -> Vec<Value> {
    daemon.api.events(run).await.into_iter().filter(|event| event["type"] == kind).collect()
}

fn tell_as_vllm(project: &Project, window: u32) {
    let models = json!({"data": [{"id": "fake", "max_model_len": window}]});
    project.model.server.describe_with(move |request| match request.uri.path() {
        "/v1/models" => Reply::json(&models),
        _ => Reply::new(404, ""),
    });
}

#[tokio::test]
async fn ollama_is_never_sent_more_than_its_window() {
    let project = on_ollama().await;

    let run = project.run_once(&forty_kilobytes()).await;

    assert_read_whole(&project, &run, &forty_kilobytes());
    let chats = project.model.chats();
    assert!(is_probe(&chats[0]), "nothing loaded the model");
    assert!(chats[1..].iter().all(|chat| chat.tokens() <= 3072 && chat.0["max_tokens"] == 1024));
}

#[tokio::test]
async fn a_run_keeps_the_window_that_it_learned() {
    let project = on_ollama().await;
    let held =
        project.model.hold(|chat| Page::find(chat.newest()).is_some_and(|page| page.number == 2));
    let mut daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", &"word ".repeat(2000))).await;
    project.model.wait_for_calls(4).await;
    daemon.kill().await;
    held.release();
    project.model.server.describe_with(|_| Reply::new(404, ""));

    let daemon = project.serve().await;

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(events_of_type(&daemon, &run, "window_learned").await[0]["tokens"], 4096);
    for (chat, call) in project.model.chats()[1..].iter().zip(1..) {
        assert_eq!(chat.0["max_tokens"], 1024);
        let context = daemon.api.get(&run_path(&run, &format!("/context?call={call}"))).await;
        assert!(context.expect(200).json() == chat.0, "the context of call {call} differs");
    }
}

#[tokio::test]
async fn a_server_that_was_down_is_asked_when_it_is_back() {
    let project = on_ollama().await;
    let link = Proxy::to(&project.model.url()).await;
    set(&project, "base_url", link.url.as_str());
    link.cut();
    let daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", &forty_kilobytes()), "waiting").await;

    link.restore();

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_read_whole(&project, &run, &forty_kilobytes());
    assert!(project.model.chats().iter().all(|chat| chat.tokens() <= 4096));
}

#[tokio::test]
async fn a_large_window_is_used_and_a_written_one_is_not_asked_for() {
    for (keys, told, max_tokens, is_paged) in [
        ("", 200_000, 8192, false),
        ("max_output_tokens: 20000", 200_000, 20_000, false),
        ("max_output_tokens: 20000", 16_000, 8000, true),
        ("context_window: 8000", 200_000, 2000, true),
    ] {
        let project = with_one_attempt().await;
        project.agent("triage", &format!("reflection: false\n{keys}"), "You sort tickets.");
        project.model.script([answer("Fine.")]);
        tell_as_vllm(&project, told);

        assert_completed_at_no_attempt(&project.run_once(&"word ".repeat(30_000)).await);

        let chat = project.model.last_chat();
        assert_eq!(chat.0["max_tokens"], max_tokens, "{keys}");
        assert_eq!(Page::find(chat.input()).is_some(), is_paged, "{keys}");
        assert_eq!(project.model.server.questions().is_empty(), keys.contains("context_window"));
    }
}

async fn asks_once_and_assumes(description: Reply) {
    let project = with_one_attempt().await;
    set(&project, "api_key", "made-up-key");
    project.model.server.describe_with(move |_| description.clone());
    let daemon = project.serve().await;

    submit_many(&project, &daemon, 10).await;

    wait_for_runs(&daemon, "completed", 10).await;
    let questions = project.model.server.questions();
    assert_eq!((questions.len(), project.model.server.count()), (4, 10));
    assert_eq!(questions[0].header("authorization"), "Bearer made-up-key");
    assert_eq!(project.model.last_chat().0["max_tokens"], 8192);
    let run = daemon.api.wait_for_run("t-0", "completed").await;
    assert!(events_of_type(&daemon, &run, "window_learned").await.is_empty());
}

#[tokio::test]
async fn a_server_that_does_not_say_is_asked_once_and_its_key_goes_nowhere_else() {
    let elsewhere = Fake::start().await;
    let moved = Reply::new(307, "").header("location", &format!("{}/v1/models", elsewhere.url));

    tokio::join!(
        asks_once_and_assumes(Reply::new(500, "")),
        asks_once_and_assumes(Reply::new(200, "<h1>Welcome</h1>")),
        asks_once_and_assumes(Reply::endless(200, "[", "0,")),
        asks_once_and_assumes(moved),
    );

    assert!(elsewhere.questions().is_empty());
}

#[tokio::test]
async fn a_question_that_is_never_answered_is_given_up() {
    let project = with_one_attempt().await;
    let link = Proxy::to(&project.model.url()).await;
    set(&project, "base_url", link.url.as_str());
    let _unanswered = link.delay(b"GET /props");

    assert_completed_at_no_attempt(&project.run_once("Help").await);
}

#[tokio::test]
async fn a_recording_plays_back_with_the_window_that_was_learned() {
    let project = on_ollama().await;
    set(&project, "record", "replies.jsonl");
    let input = "word ".repeat(2000);
    let recorded = project.run_once(&input).await;
    project.set("providers.default", json!({"kind": "replay", "file": "replies.jsonl"}));

    let played = project.run_once(&input).await;

    assert_completed_at_no_attempt(&played);
    assert_eq!(played["output"], recorded["output"]);
}

#[tokio::test]
async fn doctor_says_which_window_it_found() {
    let project = on_ollama().await;
    let report = async || project.cli(&["doctor"]).await.stdout;
    assert_contains(&report().await, "the server's context window is 4096 tokens\n");

    set(&project, "context_window", 9000);
    assert_contains(&report().await, "is 4096 tokens, less than the 9000");

    project.model.server.describe_with(|_| Reply::new(404, ""));
    assert_contains(
        &report().await,
        "does not say its context window, so requests are made for 9000",
    );
}
