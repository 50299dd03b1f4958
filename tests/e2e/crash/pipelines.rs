//! A join, a webhook and a schedule, killed at every point.

use serde_json::{Value, json};

use super::steps::assert_model_calls;
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

/// How many commits empty an embedded queue depends on timing, so only the first is swept.
fn steady(mut trace: Vec<String>) -> Vec<String> {
    trace.retain(|point| !point.contains(":dequeue#") || point.ends_with("#1"));
    trace
}

async fn joining(size: usize) -> Project {
    let project = Project::embedded().await;
    // With no deadline the working clock, whose ticks are not repeatable, stands still.
    project.curing(
        "triage",
        "tickets",
        "replies",
        &format!("collect_size: {size}\ncollect_timeout_seconds: 0"),
    );
    project
}

#[tokio::test]
async fn a_join_runs_once_with_each_leg_once() {
    sweep(async |crash_at| {
        let project = joining(3).await;
        let leg = |id| json!({"id": id, "correlation_id": "g", "hide": {"text": id}});
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        supervisor.run_until(&project, &leg("a"), "waiting").await;
        supervisor.run_until(&project, &leg("b"), "waiting").await;
        let run = supervisor.run_until(&project, &leg("c"), "completed").await;

        let trace = supervisor.trace().await;
        let all = "Re: --- ANALYSIS 1 (from: a) ---\na\n\n--- ANALYSIS 2 (from: b) ---\nb\n\n--- ANALYSIS 3 (from: c) ---\nc";
        assert_eq!((&run["output"], &run["attempts"]), (&json!(all), &json!(0)));
        assert_eq!(supervisor.daemon.api.runs("").await.len(), 1);
        assert_model_calls(&project, &trace, 1);
        steady(trace)
    })
    .await;
}

#[tokio::test]
async fn a_webhook_makes_all_of_its_items_or_none() {
    sweep(async |crash_at| {
        let project = joining(2).await;
        project.webhook(json!(
            ["a", "b"].map(|name| json!({"name": name, "queue": "$PROJECT-tickets"}))
        ));
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let accepted = async |api: &Api| {
            Some(Response::try_to(api.webhook("push", "1", "Code")).await?.expect(202))
        };
        supervisor.until("the webhook to be accepted", accepted).await;
        let run = supervisor.wait_for_run("github:1:a", "completed").await;

        let trace = supervisor.trace().await;
        assert_eq!(run["item_ids"], json!(["github:1:a", "github:1:b"]));
        assert_eq!(supervisor.daemon.api.runs("").await.len(), 1);
        assert_model_calls(&project, &trace, 1);
        steady(trace)
    })
    .await;
}

#[tokio::test]
async fn a_firing_makes_one_item() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.agent("report", "schedule: once", "You report.");
        let mut supervisor = Supervisor::start(&project, crash_at).await;
        let runs = async |api: &Api| -> Option<Value> {
            let request = api.request(reqwest::Method::GET, "/v1/runs?status=completed");
            Response::try_to(request).await?.json()["runs"].get(0).cloned()
        };

        supervisor.until("the firing to complete", runs).await;

        let trace = supervisor.trace().await;
        assert_model_calls(&project, &trace, 1);
        // A second firing within the same second would pass for a duplicate.
        let repeats = supervisor.daemon.logged("duplicate dropped").len();
        let is_dequeued = trace.iter().any(|point| point == "after:commit:dequeue#1");
        assert!(repeats <= usize::from(!is_dequeued), "it fired again");
        assert_eq!(supervisor.daemon.api.runs("").await.len(), 1);
        steady(trace)
    })
    .await;
}
