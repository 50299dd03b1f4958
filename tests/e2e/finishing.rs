//! What keeps a run going after an answer, and what stops it before one.

use serde_json::json;

use crate::support::*;

async fn with_agent(keys: &str) -> Project {
    let project = Project::embedded().await;
    project.agent("triage", &format!("skills: [crm]\n{keys}"), "You sort tickets.");
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project
}

#[tokio::test]
async fn a_goal_command_reads_the_answer_and_tells_the_model_what_is_missing() {
    let check = r#"grep -q '"output":"Signed' || { echo It lacks a signature.; exit 1; }"#;
    let project = with_agent(&format!("goal: {}", json!({"command": check}))).await;
    project.model.script([answer("Draft."), answer("Signed.")]);

    assert_eq!(project.run_once("Help").await["output"], "Signed.");

    assert_eq!(project.model.rounds_about("Help"), [0, 1]);
    assert_contains(project.model.last_chat().newest(), "It lacks a signature.");
}

#[tokio::test]
async fn a_goal_that_stays_open_ends_with_the_rounds() {
    let project = with_agent("goal: {command: exit 1}\ntool_rounds: 3").await;

    let run = project.run_once("Help").await;

    assert_eq!((&run["status"], &run["stop_reason"]), (&json!("dead"), &json!("max_iterations")));
    assert_eq!(run["model_calls"], 3);
}

#[tokio::test]
async fn a_goal_that_cannot_be_checked_is_an_error_and_the_answer_is_not_asked_for_again() {
    let goal = "goal: {command: {program: /bin/sleep, args: ['600'], timeout: 100ms}}";
    let project = with_agent(goal).await;
    project.curing("triage", "tickets", "replies", "max_attempts: 2");

    let run = project.run_until(&project.serve().await, &item("t-1", "Help"), "dead").await;

    assert_contains(text(&run["detail"]), "goal");
    assert_eq!((&run["attempts"], &run["model_calls"]), (&json!(2), &json!(1)));
}

const SCHEMA: &str = "output_schema: {type: object, required: [folder]}";

#[tokio::test]
async fn output_schema_tells_the_model_its_violations() {
    let project = with_agent(SCHEMA).await;
    project.model.script([answer("{}"), answer("```json\n{\"folder\":\"bugs\"}\n```")]);

    assert_eq!(project.run_once("Help").await["output"], r#"{"folder":"bugs"}"#);
    assert_contains(project.model.last_chat().newest(), "folder");
}

#[tokio::test]
async fn an_answer_that_never_fits_is_invalid_output_and_stays_in_the_record() {
    let project = with_agent(SCHEMA).await;

    let run = project.run_once("Help").await;

    assert_eq!(run["stop_reason"], "invalid_output");
    assert_eq!((&run["output"], &run["final_text"]), (&json!(null), &json!("Re: Help")));
    assert_eq!(run["model_calls"], 3);
}

#[tokio::test]
async fn a_budget_in_tokens_or_dollars_stops_the_run_before_it_spends_more() {
    // A reply of the fake takes 13 tokens, so a dollar a token makes the two budgets equal.
    for budget in ["tokens: 30", "usd: 30"] {
        let project = with_agent(&format!("budget: {{{budget}}}")).await;
        project.set("providers.default.prices", json!({"input": 1_000_000, "output": 1_000_000}));
        project.model.script([call("lookup", json!({}))]);

        let run = project.run_once("Help").await;

        assert_eq!(run["stop_reason"], "budget_exceeded", "{run:#}");
        assert_eq!((project.model.server.count(), project.tools.count()), (3, 2));
    }
}

#[tokio::test]
async fn a_timeout_ends_a_run_that_waits_on_its_model_or_on_a_tool() {
    let project = with_agent("timeout: 1s").await;
    project.model.script([call("lookup", json!({}))]);
    let _model = project.model.hold(|chat| chat.input() == "model");
    let _tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;

    for id in ["model", "tool"] {
        let run = project.run_until(&daemon, &item(id, id), "dead").await;
        assert_eq!(run["stop_reason"], "timeout");
    }
}

#[tokio::test]
async fn time_spent_parked_does_not_count() {
    let project = with_agent("timeout: 4s").await;
    project.only_tool("act", "on_unknown: park\nhttp: {method: POST, url: $TOOLS/act}");
    project.tools.reply_with(|_| Reply::new(504, ""));
    project.model.script([call("act", json!({})), answer("Done.")]);
    let _model = project.model.hold(|chat| chat.input() == "Clock");
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "parked").await;

    // Once a later run has timed out, the parked one is older than the timeout.
    project.run_until(&daemon, &item("t-2", "Clock"), "dead").await;
    let call_id = &run["pending_calls"][0]["call_id"];
    let verdict = json!({"call_id": call_id, "outcome": "happened", "result": "Sent."});
    daemon.api.post_json(&run_path(&run, "/resolve"), &verdict).await.expect(200);

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["attempts"], 0);
}

#[tokio::test]
async fn a_goal_whose_program_is_missing_is_not_an_open_goal() {
    let project = with_agent("goal: {command: ./no-such-check}").await;

    let run = project.run_until(&project.serve().await, &item("t-1", "Help"), "dead").await;

    assert_contains(text(&run["detail"]), "could not be run");
    assert_eq!((&run["reason"], &run["model_calls"]), (&json!("error"), &json!(1)));
}
