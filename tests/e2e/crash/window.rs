//! A window and a request's form that a run has learned, under the sweep.

use serde_json::json;

use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[tokio::test]
async fn a_run_that_learns_its_window_and_a_quirk() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        let props = json!({"default_generation_settings": {"n_ctx": 4096}});
        project.model.server.describe_with(move |_| Reply::json(&props));
        project.model.reply_with(|chat| match chat.0.get("max_tokens") {
            Some(_) => Reply::new(400, "Unsupported parameter: 'max_tokens'"),
            None => answer("Fine."),
        });
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        let api = &supervisor.daemon.api;
        let events = api.events(&run).await;
        assert_eq!(events.iter().filter(|event| event["type"] == "window_learned").count(), 1);
        let sent = project.model.last_chat().0;
        assert_eq!(sent["max_completion_tokens"], 1024);
        assert_eq!(api.get(&run_path(&run, "/context")).await.expect(200).json(), sent);
        trace
    })
    .await;
}
