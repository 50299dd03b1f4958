//! Inputs and results that are too large to show at once.

use futures_util::stream;
use serde_json::{Value, json};

use crate::support::*;

/// An agent that pages as it likes, 100 bytes at a time.
async fn with_small_pages(keys: &str) -> Project {
    let project = Project::embedded().await;
    project.agent("triage", &format!("tool_rounds: 50\n{keys}"), "You sort tickets.");
    project.curing("triage", "tickets", "replies", "page_size_bytes: 100");
    project
}

/// Makes these calls on the input, unless they name another hide, and then answers.
fn script_calls(project: &Project, batch: Vec<(&'static str, Value)>) {
    project.model.reply_with(move |chat| {
        let mut batch = batch.clone();
        for (_, arguments) in batch.iter_mut().filter(|call| call.1["hide_id"].is_null()) {
            arguments["hide_id"] = Page::of(chat.input()).hide_id.into();
        }
        if chat.round() == 0 { calls(&batch) } else { answer("Done.") }
    });
}

async fn complete(project: &Project, input: &str) -> Value {
    project.run_until(&project.serve().await, &item("t-1", input), "completed").await
}

fn pages_in(chat: &Chat) -> Vec<Page<'_>> {
    let messages = chat.all_messages().iter();
    messages.filter_map(|message| Page::find(message["content"].as_str()?)).collect()
}

#[tokio::test]
async fn the_pages_of_a_hide_join_to_its_text_with_no_character_split() {
    let project = with_small_pages("reflection: false").await;
    project.model.reply_with(|chat| Page::of(chat.newest()).read_on());
    let input = "a€😀é\n".repeat(60);

    complete(&project, &input).await;

    let chat = project.model.last_chat();
    assert_eq!(chat.offered_tools(), ["hide_next", "hide_jump", "hide_search"]);
    assert_eq!(pages_in(&chat).len(), 7);
    assert_eq!(pages_in(&chat).iter().map(|page| page.text).collect::<String>(), input);
}

#[tokio::test]
async fn without_a_page_size_the_window_decides_whether_an_input_goes_whole() {
    let project = Project::embedded().await;
    let input = "word ".repeat(8000);

    project.agent("triage", "context_window: 32000\nreflection: false", "You sort tickets.");
    project.run_once(&input).await;
    assert!(project.model.last_chat().input() == input);

    project.agent("triage", "context_window: 8000\nreflection: false", "You sort tickets.");
    project.model.script([answer("Done.")]);
    project.run_once(&input).await;
    assert!(Page::of(project.model.last_chat().input()).count > 1);
}

#[tokio::test]
async fn a_search_crosses_pages_and_admits_a_miss_and_a_bad_page_is_an_error_result() {
    let project = with_small_pages("reflection: false").await;
    script_calls(
        &project,
        vec![
            ("hide_search", json!({"query": "order ZÜRICH-7"})),
            ("hide_search", json!({"query": "absent"})),
            ("hide_jump", json!({"page": "4"})),
            ("hide_jump", json!({"page": 0})),
            ("hide_jump", json!({"page": 5})),
            ("hide_next", json!({"current_page": 4})),
        ],
    );

    complete(&project, &format!("{}Order Zürich-7{}", ".".repeat(192), ".".repeat(150))).await;

    let chat = project.model.last_chat();
    let results = chat.said_by("tool");
    assert_eq!(Page::of(results[0]).number, 2);
    assert_contains(results[0], "Order Zürich-7");
    assert!(results[1].starts_with("No match") && Page::find(results[1]).is_none());
    assert_eq!(Page::of(results[2]).number, 4);
    for result in &results[3..] {
        assert!(result.starts_with("error: there is no page"), "{result}");
    }
}

#[tokio::test]
async fn a_run_cannot_page_a_hide_that_is_not_its_own() {
    let project = with_small_pages("reflection: false").await;
    let daemon = project.serve().await;
    daemon.api.put("/v1/hides/payroll", "Salaries are confidential.").await.expect(201);
    let others = json!({"id": "t-0", "hide_id": "payroll"});
    project.run_until(&daemon, &others, "completed").await;
    script_calls(
        &project,
        vec![
            ("hide_jump", json!({"hide_id": "payroll", "page": 1})),
            ("hide_next", json!({"hide_id": "payroll", "current_page": 0})),
            ("hide_search", json!({"hide_id": "payroll", "query": "a"})),
        ],
    );

    let run = project.run_until(&daemon, &item("t-1", &"x".repeat(300)), "completed").await;

    assert_eq!(
        tool_events(&run),
        ["hide_jump:rejected", "hide_next:rejected", "hide_search:rejected"]
    );
    assert_lacks(&project.model.last_chat().everything(), "confidential");
}

#[tokio::test]
async fn a_large_result_is_paged_and_its_tool_is_called_once() {
    let project = Project::embedded().await;
    project.agent("triage", "skills: [crm]\nmax_tool_result_chars: 100", "You sort tickets.");
    let result = "€uro ".repeat(40);
    let served = result.clone();
    project.tools.reply_with(move |_| Reply::new(200, served.clone()));
    project.model.reply_with(|chat| match chat.round() {
        0 => call("refund", json!({})),
        _ => Page::of(chat.newest()).read_on(),
    });

    let pages = project.tool_results("Help").await;

    assert_eq!(pages.len(), 3);
    assert_eq!(pages.iter().map(|page| Page::of(page).text).collect::<String>(), result);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn reflection_shows_one_page_at_a_time_and_answers_from_the_notes() {
    let project = with_small_pages("").await;
    project.model.reply_with(take_notes);

    let run = complete(&project, &pages_of(&["red", "green", "blue"])).await;

    assert_eq!(run["output"], "red green blue");
    let chats = project.model.chats();
    let numbers = |chat| pages_in(chat).iter().map(|page| page.number).collect::<Vec<_>>();
    assert_eq!(
        chats.iter().map(numbers).collect::<Vec<_>>(),
        [&[1][..], &[], &[2], &[], &[3], &[]]
    );
    let offered: Vec<_> = chats.iter().map(|chat| chat.offered_tools().join(" ")).collect();
    assert_eq!(offered, ["", "hide_next", "", "hide_next", "", ""]);
}

#[tokio::test]
async fn reflection_does_not_succeed_while_pages_are_unread() {
    let project = with_small_pages("").await;
    project.model.script([answer("I have seen enough.")]);
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", &pages_of(&["red", "blue"])), "dead").await;

    assert_eq!(run["stop_reason"], "required_tool_missing");
    assert_contains(text(&run["detail"]), "page 2");
}

#[tokio::test]
async fn a_hide_of_200_mib_is_stored_and_searched_to_its_end() {
    let project = Project::embedded().await;
    project.agent("triage", "reflection: false", "You sort tickets.");
    script_calls(&project, vec![("hide_search", json!({"query": "THE NEEDLE"}))]);
    let daemon = project.serve().await;
    let mebibyte = axum::body::Bytes::from("hay hay hay hay\n".repeat(1 << 16));
    let parts = std::iter::repeat_n(mebibyte, 200).chain(["the needle".into()]);
    let body = reqwest::Body::wrap_stream(stream::iter(parts.map(Ok::<_, std::io::Error>)));

    daemon.api.put("/v1/hides/haystack", body).await.expect(201);
    project.run_until(&daemon, &json!({"id": "t-1", "hide_id": "haystack"}), "completed").await;

    let chat = project.model.last_chat();
    let first = Page::of(chat.input());
    let found = Page::of(chat.newest());
    assert_eq!(found.number, (200 << 20) / first.text.len() + 1);
    assert_contains(chat.newest(), "the needle");
}
