//! A message that could not be mapped, and whose redrive gives it another id, under the sweep.

use reqwest::Method;
use serde_json::json;

use super::steps::assert_model_calls;
use super::supervisor::Supervisor;
use super::sweep::{set_up_store, sweep};
use crate::support::*;

#[tokio::test]
async fn a_message_that_is_mapped_again_runs_once_and_leaves_nothing_dead() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.write("triage.curing.yaml", "{name: triage, agent: triage, queue: q}");
        let route_with = |id: &str| project.webhook(json!([{"queue": "q", "item": {"id": id}}]));
        route_with("{{ body.typo }}");
        let database = set_up_store(&project).await;
        let mut first = project.serve().await;
        Response::to(first.api.webhook("push", "1", r#"{"ref": "t-1"}"#)).await.expect(202);
        first.api.wait_for_run("github:1", "dead").await;
        first.api.wait_for_metric("outbox_pending", &[], 0).await;
        first.stop().await;
        route_with("{{ body.ref }}");
        let mut supervisor = Supervisor::start_on(&project, database, crash_at).await;

        let redriven = async |api: &Api| {
            let request = api.request(Method::POST, "/v1/queues/q/redrive");
            Some(Response::try_to(request).await?.expect(200))
        };
        supervisor.until("the redrive to be done", redriven).await;
        supervisor.wait_for_run("t-1", "completed").await;

        let trace = supervisor.trace().await;
        supervisor.wait_for_run("github:1", "cancelled").await;
        assert_eq!(supervisor.daemon.api.runs("").await.len(), 2);
        assert_model_calls(&project, &trace, 1);
        trace
    })
    .await;
}
