//! A fallback, under the sweep.

use serde_json::json;

use super::steps::assert_model_calls;
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[tokio::test]
async fn a_run_on_a_fallback_provider() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        let expired = Fake::start().await;
        expired.reply_with(|_| Reply::new(401, "The key has expired."));
        project.set("providers.default.base_url", expired.url.as_str());
        project.set("providers.default.fallback", json!(["backup"]));
        project.set("providers.backup", json!({"base_url": "$MODEL", "model": "spare"}));
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        project.model.script([call("tag", json!({})), answer("Tagged.")]);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        assert_eq!((&run["output"], &run["attempts"]), (&json!("Tagged."), &json!(0)));
        assert_model_calls(&project, &trace, 2);
        let events = supervisor.daemon.api.events(&run).await;
        let to_backup = events.iter().filter(|event| event["provider"] == "backup");
        let recorded = run["fallbacks"].as_array().unwrap().iter();
        assert!(
            to_backup.map(|event| &event["call"]).eq(recorded.map(|one| &one["call"])),
            "{events:#?}"
        );
        trace
    })
    .await;
}
