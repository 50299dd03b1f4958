//! A `once` call that is throttled and sent again, under the sweep.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::steps::assert_model_calls;
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[tokio::test]
async fn a_once_call_that_waits_out_a_429() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        project.model.script([call("refund", json!({})), answer("Done.")]);
        let has_refused = AtomicBool::new(false);
        project.tools.reply_with(move |_| match has_refused.swap(true, Ordering::Relaxed) {
            false => Reply::new(429, "").header("retry-after", "0"),
            true => Reply::new(200, "Refunded."),
        });
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        assert_model_calls(&project, &trace, 2);
        let last_commit = trace.iter().rfind(|point| point.starts_with("after:commit:"));
        let is_in_doubt = last_commit.is_some_and(|point| point.contains("tool_started"));
        let outcome = if is_in_doubt { "refund:unknown" } else { "refund:ok" };
        assert_eq!(tool_events(&run), [outcome]);
        let sent = project.tools.requests();
        assert!(sent.len() == 2 || (is_in_doubt && sent.len() < 2), "G4: {sent:#?}");
        assert!(
            sent.is_sorted_by(|a, b| a.header("idempotency-key") == b.header("idempotency-key"))
        );
        trace
    })
    .await;
}
