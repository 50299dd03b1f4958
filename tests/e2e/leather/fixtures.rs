//! Imported fixtures of a model's replies.

use super::*;

fn fixture_call(name: &str, arguments: Value) -> Value {
    json!({"finish_reason": "tool_calls", "tool_calls": [{"id": "c", "name": name, "arguments": arguments}]})
}

/// Writes `replies.jsonl` as leather would, and names it as the project's `llm_fixture`.
fn play_fixture(project: &Project, completions: &[Value]) {
    let lines: String = completions.iter().map(|line| format!("{line}\n\n")).collect();
    project.write("replies.jsonl", &format!("# Recorded on a Tuesday.\n{lines}"));
    project.write("config.yaml", &format!("llm_fixture: ./replies.jsonl\n{CONFIG}"));
}

#[tokio::test]
async fn a_fixture_plays_through_a_pipeline_in_its_order_and_goes_on_after_a_kill() {
    let tools = json!([
        script("note", "echo {{x}} >> data/notes"),
        script("wait", "touch data/waiting; sleep 600"),
    ]);
    let project = newsroom(tools).await;
    std::fs::create_dir(project.path("data")).unwrap();
    project.write("curings/editor.curing.yaml", "name: editor\nagent: editor\nqueue: editor\n");
    let curing = "name: facts\nagent: facts\nqueue_prefix: facts\noutput: {queue: editor}\n";
    project.write("curings/facts.curing.yaml", curing);
    project.write("curings/style.curing.yaml", "name: style\nagent: style\nqueue_prefix: style\n");
    let completions = [
        fixture_call("note", json!({"x": 42})),
        fixture_call("wait", Value::Null),
        json!({"content": "Checked.", "finish_reason": "stop", "completion_tokens": 3}),
        json!({"content": "Print it."}),
    ];
    play_fixture(&project, &completions);
    assert_contains(&import(&project).await, "plays replies.jsonl");
    assert_lacks(&import(&project).await, "wrote");
    let path = search_path(&project);

    let mut daemon = project.serve_with(&[("PATH", &path)]).await;
    send_draft(&daemon, "note").await;
    eventually("the second call", async || project.path("data/waiting").exists().then_some(()))
        .await;
    daemon.kill().await;
    let _daemon = project.serve_with(&[("PATH", &path)]).await;

    let verdict = async || std::fs::read_to_string(project.path("out/verdict.md")).ok();
    assert_eq!(eventually("the file route", verdict).await.trim(), "Print it.");
    assert_eq!(project.read("data/notes"), "42\n");
    assert!(project.model.chats().is_empty());
}

#[tokio::test]
async fn a_fixture_that_runs_out_says_so() {
    let project = newsroom(json!([script("noop", "true")])).await;
    play_fixture(&project, &[fixture_call("noop", json!({}))]);
    import(&project).await;
    project.write("input.txt", "A draft.");

    let failure = cli(&project, &["run", "facts", "input.txt"]).await.failure(1);

    assert_contains(&failure, "no reply is left of the 1 in");
}

#[tokio::test]
async fn a_fixture_that_turns_pages_is_played_with_leathers_page_size() {
    let project = newsroom(json!([])).await;
    let curing = "name: pages\nagent: editor\nqueue: pages\n";
    project.write("curings/pages.curing.yaml", curing);
    let completions = [
        json!({"content": "Notes on one."}),
        fixture_call("hide_next", json!({"hide_id": "hide_press_1", "current_page": 1})),
        json!({"content": "Notes on two."}),
        json!({"content": "All true."}),
    ];
    play_fixture(&project, &completions);
    import(&project).await;

    let daemon = project.serve_with(&[("PATH", &search_path(&project))]).await;
    let request = daemon.api.request(Method::POST, "/v1/queues/pages/items");
    Response::to(request.json(&item("long", &"A draft.\n".repeat(600)))).await.expect(202);

    let verdict = async || std::fs::read_to_string(project.path("out/verdict.md")).ok();
    assert_eq!(eventually("the file route", verdict).await.trim(), "All true.");
}

#[tokio::test]
async fn fixtures_that_no_setting_names_are_converted_and_other_files_are_left() {
    let project = newsroom(json!([])).await;
    std::fs::create_dir(project.path("sample")).unwrap();
    let completion = r#"{"content": "From the file.", "finish_reason": "stop"}"#;
    project.write("sample/smoke.jsonl", &format!("\u{feff}# A comment.\r\n{completion}\r\n"));
    project.write("sample/torn.jsonl", &format!("{completion}\n{{\"content\": 7}}\n"));
    project.write("sample/corpus.jsonl", r#"{"content": "An issue."}"#);
    project.write("config.yaml", &format!("llm_record: taken.jsonl\n{CONFIG}"));

    let report = import(&project).await;

    let provider = json!({"kind": "replay", "file": "sample/smoke.replay.jsonl"});
    assert_contains(&report, &provider.to_string());
    assert_contains(&report, "torn.jsonl:2: not a recorded completion");
    assert_lacks(&report, "corpus");
    results(&project, &[("absent", json!({}))]).await;
    assert_eq!(project.read("taken.recorded.jsonl").lines().count(), 2);
    assert_lacks(&import(&project).await, "wrote");

    let settings =
        format!("definitions: agents/facts.agent.md\nproviders: {{default: {provider}}}");
    project.write("currier.yaml", &settings);
    let played = cli(&project, &["run", "facts", "input.txt"]).await.success();
    assert_eq!(played.trim(), "From the file.");

    for (named, cause) in [("sample/torn.jsonl", "torn.jsonl:2:"), ("gone.jsonl", "gone.jsonl")] {
        project.write("config.yaml", &format!("llm_fixture: {named}\n{CONFIG}"));
        assert_contains(
            &cli(&project, &["import-leather", ".", "--force"]).await.failure(2),
            cause,
        );
    }
}
