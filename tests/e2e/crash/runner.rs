//! A harness that answers one turn and fails the next, under the sweep.

use std::collections::BTreeSet;

use serde_json::json;

use super::steps::assert_model_calls;
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

/// The harness prints no progress, whose commits would fall differently in each telling.
const PLAN: &str = r#"! grep -q 'Sort it' "$notes.prompt" || reject 500 Broken
    emit '"type":"result","result":"Read."'"#;

#[tokio::test]
async fn a_run_on_a_harness_that_falls_back() {
    sweep(async |crash_at| {
        let (project, stand_ins) = Project::on_runner("claude", "", PLAN).await;
        project.agent(
            "triage",
            "runner: claude",
            "You sort tickets.\n---\nRead it.\n---\nSort it.",
        );
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        project.model.script([answer("Sorted.")]);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        assert_eq!((&run["output"], &run["attempts"]), (&json!("Sorted."), &json!(0)));
        assert_eq!(run["receipts"].as_array().unwrap().len(), 1);
        assert_model_calls(&project, &trace, 1);
        assert_eq!(project.model.last_chat().said_by("assistant"), ["Read."]);
        let passed = |point: &str| trace.iter().filter(|one| one.starts_with(point)).count();
        let in_flight = passed("after:runner") - passed("after:commit:runner_ended");
        assert!(stand_ins.launches("claude") <= 2 + in_flight, "G3: an ending was lost");
        let events = supervisor.daemon.api.events(&run).await;
        let conversations: BTreeSet<_> =
            events.iter().filter_map(|event| event["conversation"].as_str()).collect();
        assert_eq!(conversations.len(), 1, "{events:#?}");
        trace
    })
    .await;
}
