//! Retention, and a fleet's upgrade, killed at every point.

use serde_json::json;

use super::supervisor::Supervisor;
use super::sweep::{set_up_store, sweep};
use crate::clock::serve_at;
use crate::support::*;
use crate::upkeep::{checked, keep_for, route_nowhere, wait_for_pass};

#[tokio::test]
async fn old_runs_plans_and_orders_go_and_a_dead_run_keeps_all_it_needs() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        let database = set_up_store(&project).await;
        route_nowhere(&project, "");
        let mut old = serve_at(&project, "-3d").await;
        project.run_until(&old, &item("done", "Help"), "completed").await;
        old.stop().await;
        route_nowhere(&project, "max_attempts: 1");
        project.model.fail_after(call("lookup", json!({})), "Fail");
        let mut old = serve_at(&project, "-3d").await;
        project.run_until(&old, &item("dead", "Fail"), "dead").await;
        let queue = format!("/v1/queues/{}", project.queue_name("tickets"));
        for order in ["pause", "resume"] {
            old.api.post(&format!("{queue}/{order}"), "").await.expect(200);
        }
        old.stop().await;
        route_nowhere(&project, "max_attempts: 2");
        keep_for(&project, "1ms");

        let mut supervisor = Supervisor::start_on(&project, database, crash_at).await;
        if crash_at.is_none() {
            supervisor.daemon.api.wait_for_metric("expired_total", &[("kind", "plan")], 1).await;
        }

        let trace = supervisor.trace().await;
        let daemon = &supervisor.daemon;
        wait_for_pass(daemon).await;
        assert_eq!(checked(daemon).await, json!({"runs": 1, "hides": 1, "faults": []}));
        trace
    })
    .await;
}
