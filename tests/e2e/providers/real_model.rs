//! A real model on llama.cpp's server. It is tiny, so these assert on the protocol and never on the answer.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tokio::sync::Mutex;

use super::*;

const FORMS: [(&str, bool); 6] = [
    ("openai", false),
    ("openai", true),
    ("responses", false),
    ("responses", true),
    ("anthropic", false),
    ("anthropic", true),
];

/// The server's URL, and its script, which stops it when this process ends. Tests take turns, so
/// that none waits out its deadline behind another or evicts its cached prompt.
static SERVER: LazyLock<Mutex<(String, Child)>> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-model"))
        .arg("serve")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
    Mutex::new((url.expect("llama-server did not start").unwrap(), script))
});

async fn project_on(url: &str, (kind, stream): (&str, bool)) -> Project {
    println!("over {kind}, stream: {stream}");
    let project = with_one_attempt().await;
    project.set(
        "providers.default",
        json!({"kind": kind, "base_url": url, "model": "smol", "stream": stream}),
    );
    project
}

/// The events once the model has given a reply with no calls, whatever the loop then makes of it.
async fn events_up_to_a_reply(daemon: &Daemon) -> Vec<Value> {
    let replied = async || {
        let run = daemon.api.runs("").await.pop()?;
        let events = daemon.api.events(&run).await;
        let has_replied = !of_type(&events, "model_replied").is_empty();
        assert!(has_replied || run["status"] != "dead", "{run:#}");
        has_replied.then_some(events)
    };
    let events = eventually("the model to reply", replied).await;
    assert_eq!(of_type(&events, "model_unavailable"), [&Value::Null; 0]);
    let usage = &of_type(&events, "model_replied")[0]["reply"]["usage"];
    assert!(usage["input_tokens"].as_u64() > Some(0) && usage["estimated"] == false, "{usage}");
    events
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

#[tokio::test]
async fn a_tool_call_then_a_kill_and_a_resume() {
    // Even when it is forced to call, this model rambles first unless it has a call to copy.
    let turns = "Be brief.\n---\nrequire_tool: [lookup]\n\
        Repeat exactly: <tool_call>{\"name\": \"lookup\", \"arguments\": {\"order\": \"A1\"}}</tool_call>";
    let tool = "effect: read_only\nhttp: {method: POST, url: \"$TOOLS/lookup\"}\n\
        parameters: {type: object, properties: {order: {type: string, enum: [A1]}}, required: [order]}";
    let server = SERVER.lock().await;
    for form in FORMS {
        let project = project_on(&server.0, form).await;
        project.only_tool("lookup", tool);
        project.agent("triage", "skills: [crm]\ntemperature: 0\nmax_output_tokens: 64", turns);
        project.tools.reply_with(|_| Reply::new(200, "Is order A1 shipped? Yes. Say yes."));
        let held = project.tools.hold(|_| true);
        let mut daemon = project.serve().await;
        project.submit(&daemon, &item("t-1", "Order A1")).await;

        project.tools.wait_for_requests(1).await;
        assert_eq!(project.tools.requests()[0].json(), json!({"order": "A1"}));
        daemon.kill().await;
        held.release();
        let daemon = project.serve().await;

        assert_eq!(daemon.wait_for_log("resumed").await["checkpoint"], "awaiting_tools");
        let events = events_up_to_a_reply(&daemon).await;
        let steps = events.iter().map(|event| text(&event["type"]));
        let steps: Vec<_> =
            steps.filter(|step| step.starts_with("model_") || step.contains("tools")).collect();
        assert_eq!(
            steps[..4],
            ["model_called", "awaiting_tools", "tools_completed", "model_called"]
        );
    }
}

#[tokio::test]
async fn a_context_overflow() {
    let server = SERVER.lock().await;
    for form in FORMS {
        let project = project_on(&server.0, form).await;
        set(&project, "context_window", 32_768);
        project.agent(
            "triage",
            "reflection: false\ntemperature: 0\nmax_output_tokens: 4",
            "Be brief.",
        );
        let daemon = project.serve().await;

        // Long words make few tokens of a page, which the model is slow to read.
        project.submit(&daemon, &item("t-1", &"international ".repeat(1500))).await;

        let events = events_up_to_a_reply(&daemon).await;
        assert_eq!(of_type(&events, "context_overflowed")[0]["window"], 1024);
    }
}

#[tokio::test]
async fn the_server_is_asked_for_its_window() {
    let server = SERVER.lock().await;
    for kind in ["openai", "responses", "anthropic"] {
        let project = project_on(&server.0, (kind, false)).await;
        let keys = "reflection: false\ntemperature: 0\nmax_output_tokens: 4";
        project.agent("triage", keys, "Be brief.");
        let daemon = project.serve().await;

        project.submit(&daemon, &item("t-1", &"international ".repeat(1500))).await;

        let events = events_up_to_a_reply(&daemon).await;
        assert_eq!(of_type(&events, "window_learned")[0]["tokens"], 1024);
        assert_eq!(of_type(&events, "context_overflowed"), [&Value::Null; 0]);
    }
}

#[tokio::test]
async fn structured_output_holds_the_model_to_the_schema() {
    let server = SERVER.lock().await;
    let project = project_on(&server.0, ("openai", false)).await;
    let keys = "temperature: 0\nthinking: false\noutput_schema: {type: object, required: [k7], \
        additionalProperties: false, properties: {k7: {enum: [zq1, zq2]}}}";
    project.agent("triage", keys, "Write a poem.");

    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "The sea"), "completed").await;

    let events = daemon.api.events(&run).await;
    assert_eq!(of_type(&events, "model_called").len(), 1);
    assert_eq!(of_type(&events, "request_adapted"), [&Value::Null; 0]);
}

#[tokio::test]
async fn a_response_that_the_token_limit_cut_is_no_whole_answer() {
    let server = SERVER.lock().await;
    for stream in [false, true] {
        let project = project_on(&server.0, ("responses", stream)).await;
        project.agent("triage", "temperature: 0\nmax_output_tokens: 16", "Write a long story.");
        let daemon = project.serve().await;

        project.submit(&daemon, &item("t-1", "Tell me a long story about the sea.")).await;

        let events = events_up_to_a_reply(&daemon).await;
        assert_eq!(of_type(&events, "model_replied")[0]["reply"]["finish"], "length");
    }
}

#[tokio::test]
async fn its_replies_are_recorded_and_played_and_its_runs_are_compared() {
    let server = SERVER.lock().await;
    let project = project_on(&server.0, ("openai", false)).await;
    let agent = |teams: &str| {
        let keys = format!(
            "temperature: 0\noutput_schema: {{type: object, required: [team], \
            additionalProperties: false, properties: {{team: {{enum: [{teams}]}}}}}}"
        );
        project.agent("triage", &keys, "Sort it.");
    };
    agent("bugs");
    let cases = "agent: triage\ncases: [{name: a, text: Help, expect: answer.team == 'bugs'}]";
    project.write("triage.test.yaml", cases);
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    project.cli(&["test", "--record"]).await.success();
    project.cli(&["test", "--offline"]).await.success();
    agent("billing");
    let summary = project.cli(&["compare", "--baseline"]).await.success();

    assert_contains(&summary, "team: bugs → billing, 1");
    assert_contains(&summary, "0.0% do under the old definitions");
}
