//! A checkout, and the hooks around each round, killed at every point.

use serde_json::json;

use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;
use crate::workspaces::{Source, diff, route, with_shell};

#[tokio::test]
async fn each_step_changes_the_checkout_once_whether_or_not_its_folder_survives() {
    let source = Source::with("echo a > file").await;
    let keys = "prepare: echo made > deps\ngoal: {command: 'test -e deps && echo junk >> file'}";
    sweep(async |crash_at| {
        let project = with_shell(&format!("{}\n{keys}", source.key())).await;
        route(&project, "{url: $TOOLS/patch, send: patch}");
        let mut supervisor = Supervisor::start(&project, crash_at).await;
        // After a commit nothing is in doubt, so the folder has nothing that the store lacks.
        supervisor.loses_folders = crash_at.is_some_and(|point| point.starts_with("after:commit"));

        let ticket = item("t-1", "echo b >> file\ncat deps >> file");
        let run = supervisor.run_until(&project, &ticket, "completed").await;

        supervisor.until("the patch", async |_| project.tools.requests_to("patch").pop()).await;
        let trace = supervisor.trace().await;
        let patch = diff(&supervisor.daemon, &run).await;
        assert_eq!(source.after(&patch, "ls; cat file").await, "file\na\nb\nmade");
        assert!(project.tools.requests().iter().all(|request| request.body == patch));
        assert_eq!(run["attempts"], 0);
        trace
    })
    .await;
}

#[tokio::test]
async fn no_call_gets_past_the_policy() {
    let hooks =
        "hooks: {before_model: 'true', after_round: 'true', before_tools: 'echo No.; exit 2'}";
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.agent("triage", &format!("skills: [crm]\n{hooks}"), "You sort tickets.");
        project.model.script([call("refund", json!({})), answer("Done.")]);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item("t-1", "Help"), "completed").await;

        let trace = supervisor.trace().await;
        assert_eq!(
            (tool_events(&run).concat(), project.tools.count()),
            ("refund:rejected".into(), 0)
        );
        let events = supervisor.daemon.api.events(&run).await;
        let count = |kind: &str| events.iter().filter(|event| event["type"] == kind).count();
        assert_eq!((count("calls_judged"), count("hook_finished")), (1, 4));
        trace
    })
    .await;
}
