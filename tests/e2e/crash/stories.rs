//! Reflection, injection, a concurrent batch, and hooks with a goal and a cache, killed at every point.

use serde_json::json;

use super::steps::{assert_model_calls, was_in_flight};
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[tokio::test]
async fn reflection_reads_each_page_once() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.curing("triage", "tickets", "replies", "page_size_bytes: 100");
        project.model.reply_with(take_notes);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let item = item("t-1", &pages_of(&["red", "blue"]));
        let run = supervisor.run_until(&project, &item, "completed").await;

        let trace = supervisor.trace().await;
        assert_eq!((&run["output"], &run["attempts"]), (&json!("red blue"), &json!(0)));
        assert_model_calls(&project, &trace, 4);
        trace
    })
    .await;
}

#[tokio::test]
async fn injected_messages_are_neither_lost_nor_doubled() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        project.model.script([call("lookup", json!({})), answer("Done.")]);
        let tool = project.tools.hold(|_| true);
        let mut supervisor = Supervisor::start(&project, crash_at).await;
        let run = supervisor.run_until(&project, &follow_up("c", "t-1", "One"), "running").await;
        supervisor.until("the call", async |_| project.tools.requests().pop()).await;

        supervisor.run_until(&project, &follow_up("c", "t-2", "Two"), "running").await;
        supervisor.post(&run_path(&run, "/messages"), &json!({"id": "m", "text": "Three"})).await;
        tool.release();
        let run = supervisor.wait_for_run("t-1", "completed").await;
        supervisor.run_until(&project, &follow_up("c", "t-3", "Four"), "completed").await;

        let trace = supervisor.trace().await;
        let chat = project.model.last_chat();
        let roles = ["system", "user", "assistant", "tool", "user", "assistant", "user"];
        assert_eq!(chat.roles(), roles);
        assert_eq!(chat.said_by("user"), ["One", "Two\n\nThree", "Four"]);
        assert_eq!(run["item_ids"], json!(["t-1", "t-2"]));
        assert_eq!(supervisor.daemon.api.runs("").await.len(), 2);
        assert_model_calls(&project, &trace, 3);
        trace
    })
    .await;
}

#[tokio::test]
async fn a_concurrent_batch_loses_no_finished_call() {
    const READS: [&str; 3] = ["red", "green", "blue"];
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        let tool = |name| json!({"name": name, "http": {"url": format!("$TOOLS/{name}")}});
        let skill = json!({"name": "reads", "tools": READS.map(tool)});
        project.write("reads.skill.yaml", &skill.to_string());
        project.agent("triage", "skills: [crm, reads]", "You sort tickets.");
        let batch = ["red", "green", "blue", "refund"].map(|name| (name, json!({})));
        project.model.script([calls(&batch), answer("Done.")]);
        let tools = project.tools.hold(|_| true);
        let mut supervisor = Supervisor::start(&project, crash_at).await;
        let sent = |name| project.tools.requests_to(name).len();

        supervisor.run_until(&project, &item("t-1", "Help"), "running").await;
        let overlap = async |_: &Api| READS.iter().all(|name| sent(name) > 0).then_some(());
        supervisor.until("the reads to overlap", overlap).await;
        tools.release();
        supervisor.wait_for_run("t-1", "completed").await;

        let trace = supervisor.trace().await;
        let chat = project.model.last_chat();
        let results = chat.said_by("tool");
        assert_eq!(results[..3], READS.map(|name| format!("{name} done")));
        for name in READS {
            let most = 1 + usize::from(was_in_flight(&trace, &format!("tool:{name}")));
            assert!(sent(name) <= most, "G3: {name} was sent {} times", sent(name));
        }
        match results[3] {
            "refund done" => assert_eq!(sent("refund"), 1),
            notice => assert!(notice.contains("unknown") && sent("refund") <= 1, "G4: {notice}"),
        }
        assert_model_calls(&project, &trace, 2);
        trace
    })
    .await;
}

#[tokio::test]
async fn hooks_and_a_goal_run_at_least_once_and_the_cache_fills() {
    sweep(async |crash_at| {
        let project = Project::embedded().await;
        let note = |name| format!("echo $CURRIER_RUN_ID >> state/work/{name}");
        let hooks = json!({"pre_run": note("pre_run"), "post_success": note("post_success")});
        let goal = json!({"command": format!("{}; grep -q Signed", note("goal"))});
        let keys = format!("hooks: {hooks}\ngoal: {goal}\ncache: {{enabled: true}}");
        project.agent("triage", &keys, "You sort tickets.");
        project.model.script([answer("Draft."), answer("Signed.")]);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        for (id, is_hit) in [("t-1", false), ("t-2", true)] {
            let run = supervisor.run_until(&project, &item(id, "Help"), "completed").await;
            assert_eq!((&run["output"], &run["cached"]), (&json!("Signed."), &json!(is_hit)));
            let ran = |hook| project.work_lines(hook).iter().any(|id| run["run_id"] == *id);
            assert!(ran("pre_run"));
            supervisor.until("post_success", async |_| ran("post_success").then_some(())).await;
        }

        let trace = supervisor.trace().await;
        for (file, point) in [("pre_run", "hook:pre_run"), ("goal", "goal")] {
            let ran = project.work_lines(file).len();
            let most = 2 + usize::from(was_in_flight(&trace, point));
            assert!((2..=most).contains(&ran), "{file} ran {ran} times");
        }
        assert_model_calls(&project, &trace, 2);
        trace
    })
    .await;
}
