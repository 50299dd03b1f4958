//! What a reply is bound to, under the sweep.

use serde_json::json;

use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[tokio::test]
async fn a_run_whose_second_turn_voids_its_thinking() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        project.set("providers.default.kind", "anthropic");
        project.set("providers.default.model", "claude-sonnet-5-6");
        let turns =
            "You sort tickets.\n---\nLook.\n---\ntools: [tag]\nTag.\n---\ntools: [tag]\nEnd.";
        project.agent("triage", "skills: [crm]", turns);
        project.model.play(|_| Move::Say("Done.".into()));
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        let sent = project.model.taken().pop().unwrap();
        let starts = [1, 3].map(|position| &sent["messages"][position]["content"][0]["type"]);
        assert_eq!(json!([starts, run["attempts"]]), json!([["text", "thinking"], 0]));
        let context = supervisor.daemon.api.get(&run_path(&run, "/context")).await;
        assert_eq!(context.expect(200).json(), sent);
        trace
    })
    .await;
}
