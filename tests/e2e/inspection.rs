//! Looking into a run: its live events, the input of each model call, and its record.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// A client of server-sent events.
struct Listener {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Listener {
    async fn open(api: &Api, run: &Value, last_seen: u64) -> Self {
        let request = api.request(Method::GET, &run_path(run, "/events"));
        let request =
            request.header("accept", "text/event-stream").header("last-event-id", last_seen);
        let response = within_deadline("the stream to open", request.send()).await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new() }
    }

    /// `None` once the stream has ended.
    async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            self.unread.extend(within_deadline("an event", self.response.chunk()).await.ok()??);
        }
    }

    async fn up_to(&mut self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != kind) {
            events.push(self.next().await.unwrap_or_else(|| panic!("no {kind} in {events:#?}")));
        }
        events
    }
}

#[tokio::test]
async fn the_stream_gives_each_event_once_as_it_happens_and_ends_with_the_run() {
    let project = Project::embedded().await;
    project.model.script([call("lookup", json!({})), answer("Two\nlines.")]);
    let tool = project.tools.hold(|_| true);
    let model = project.model.hold(|chat| chat.round() == 1);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;

    let mut listener = Listener::open(&daemon.api, &run, 0).await;
    let mut events = listener.up_to("tool_started").await;
    tool.release();
    events.extend(listener.up_to("tools_completed").await);
    model.release();
    events.extend(listener.up_to("final_response").await);

    assert_eq!(listener.next().await, None);
    assert_eq!(events, daemon.api.events(&run).await);
    let replied = events.iter().find(|event| event["type"] == "model_replied").unwrap();
    assert_eq!(replied["reply"]["usage"]["output_tokens"], 3);
}

#[tokio::test]
async fn a_listener_does_not_hold_up_a_stop_and_goes_on_from_its_last_event() {
    let project = Project::embedded().await;
    project.only_tool("act", "on_unknown: park\nhttp: {method: POST, url: $TOOLS/act}");
    project.set("drain_timeout", "1h");
    project.tools.reply_with(|_| Reply::new(504, ""));
    project.model.script([call("act", json!({})), answer("Done.")]);
    let mut daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "parked").await;
    let mut listener = Listener::open(&daemon.api, &run, 0).await;
    let mut events = listener.up_to("parked").await;

    daemon.stop().await;
    assert_eq!(listener.next().await, None);

    let daemon = project.serve().await;
    let mut listener = Listener::open(&daemon.api, &run, events.len() as u64).await;
    let call_id = &run["pending_calls"][0]["call_id"];
    let verdict = json!({"call_id": call_id, "outcome": "happened", "result": "Sent."});
    daemon.api.post_json(&run_path(&run, "/resolve"), &verdict).await.expect(200);
    events.extend(listener.up_to("final_response").await);
    assert_eq!(events, daemon.api.events(&run).await);
}

#[tokio::test]
async fn context_is_what_the_model_got_whatever_has_changed_since() {
    let project = Project::embedded().await;
    let body = "It is {{now}}.\n---\nLook.\n---\ntools: []\nSum up.";
    project.agent("triage", "skills: [crm]\ncontext_window: 2000\ntool_rounds: 9", body);
    project.tools.reply_with(|_| Reply::new(200, "x".repeat(1000)));
    project.model.reply_with(|chat| match chat.round() {
        n @ 0..7 => call("lookup", json!({"n": n})),
        _ => answer("Done."),
    });
    let mut daemon = project.serve().await;
    let mut runs = Vec::new();
    for id in ["t-1", "t-2"] {
        runs.push(project.run_until(&daemon, &follow_up("c", id, id), "completed").await);
    }
    daemon.stop().await;
    project.agent("triage", "", "Another prompt.");
    project.set("providers.default.model", "newer");
    let daemon = project.serve().await;

    let mut chats = project.model.chats().into_iter();
    assert_contains(&project.model.last_chat().everything(), "left out");
    for run in &runs {
        let path = |call| run_path(run, &format!("/context?call={call}"));
        let calls = run["model_calls"].as_u64().unwrap();
        for (call, chat) in (1..=calls).zip(&mut chats) {
            assert_eq!(daemon.api.get(&path(call)).await.expect(200).json(), chat.0);
        }
        daemon.api.get(&path(calls + 1)).await.expect_problem(404);
    }
    assert_eq!(chats.next(), None);
}

#[tokio::test]
async fn the_record_of_a_failed_run_says_all_that_it_did() {
    let project = Project::embedded().await;
    let keys = "skills: [crm]\noutput_schema: {type: object}";
    project.agent("triage", keys, "You sort tickets.");
    project
        .tools
        .reply_with(|request| Reply::new(if request.tool() == "tag" { 422 } else { 200 }, ""));
    project.model.script([
        calls(&[("refund", json!({})), ("tag", json!({})), ("erase", json!({}))]),
        call("refund", json!({})),
        answer("Not JSON."),
    ]);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
    let message = json!({"id": "m-1", "text": "Hurry."});
    daemon.api.post_json(&run_path(&run, "/messages"), &message).await.expect(202);
    tool.release();

    let run = daemon.api.wait_for_run("t-1", "dead").await;

    assert_eq!(run["stop_reason"], "invalid_output");
    assert_eq!(run["final_text"], "Not JSON.");
    assert_eq!(
        (&run["usage"]["input_tokens"], &run["usage"]["output_tokens"]),
        (&json!(50), &json!(15))
    );
    assert_eq!(run["tools_used"], json!(["refund"]));
    assert_eq!(tool_events(&run), ["refund:ok", "tag:error", "erase:rejected", "refund:replayed"]);
    assert_eq!(run["had_injections"], true);
}

async fn context_of(daemon: &Daemon, run: &Value, call: u32) -> Value {
    daemon.api.get(&run_path(run, &format!("/context?call={call}"))).await.expect(200).json()
}

#[tokio::test]
async fn context_has_the_form_that_was_sent_whatever_becomes_of_the_provider() {
    let project = Project::embedded().await;
    project.set("providers.default.extra_body", json!({"top_p": 0.5, "seed": 7}));
    project.model.reply_with(|chat| match (chat.round(), chat.0.get("max_tokens")) {
        (0, _) => call("lookup", json!({})),
        (_, Some(_)) => Reply::new(400, "Unsupported parameter: 'max_tokens'"),
        (1, None) => call("tag", json!({})),
        _ => answer("Done."),
    });
    let mut daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    let events = daemon.api.events(&run).await;
    let with_form = events.iter().filter(|event| event.get("form").is_some());
    assert!(with_form.map(|event| &event["type"]).eq(["model_called", "request_adapted"].iter()));
    let mut sent = project.model.chats();
    // The second call's first form was rejected.
    sent.remove(1);

    for providers in [
        json!({"default": {"base_url": "$MODEL", "model": "fake", "extra_body": {"top_k": 3}}}),
        json!({"default": {"kind": "anthropic", "base_url": "$MODEL", "model": "m", "stream": true}}),
        json!({"other": {"base_url": "$MODEL", "model": "fake"}}),
    ] {
        daemon.stop().await;
        project.set("providers", providers);
        daemon = project.serve().await;
        for (call, chat) in (1..=3).zip(&sent) {
            assert_eq!(context_of(&daemon, &run, call).await, chat.0, "call {call}");
        }
    }
}

#[tokio::test]
async fn secrets_in_extra_body_are_sent_but_neither_stored_nor_shown() {
    let project = Project::embedded().await;
    project.set("providers.default.api_key", "made-up-key");
    let extra =
        json!({"route": {"api_key": "made-up-other", "note": "by made-up-key", "stop_token": "x"}});
    project.set("providers.default.extra_body", extra.clone());
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(project.model.last_chat().0["route"], extra["route"]);
    assert_eq!(
        context_of(&daemon, &run, 1).await["route"],
        json!({"api_key": "[secret]", "note": "by [secret]", "stop_token": "x"})
    );
    assert_lacks(&json!(daemon.api.events(&run).await).to_string(), "made-up");
}
