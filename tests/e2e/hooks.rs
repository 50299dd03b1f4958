//! `pre_run`, `post_success` and `post_error`.

use serde_json::{Value, json};

use crate::support::*;

/// Each hook appends its name and its input to one file.
async fn with_noting_hooks(keys: &str) -> Project {
    let project = Project::embedded().await;
    let note = |name| format!(r#"printf '["{name}",%s]\n' "$(cat)" >> state/work/hooks"#);
    let hooks =
        ["pre_run", "post_success", "post_error"].map(|name| (name.into(), note(name).into()));
    let hooks = Value::Object(hooks.into_iter().collect());
    project.agent("triage", &format!("skills: [crm]\nhooks: {hooks}\n{keys}"), "You sort tickets.");
    project
}

fn hooks_run(project: &Project) -> (Vec<String>, Vec<Value>) {
    let parse = |line: &String| serde_json::from_str::<(String, Value)>(line).unwrap();
    project.work_lines("hooks").iter().map(parse).unzip()
}

#[tokio::test]
async fn hooks_get_the_run_on_standard_input_before_and_after_it() {
    let project = with_noting_hooks("").await;

    let run = project.run_once("$(touch made)").await;

    let (names, records) = hooks_run(&project);
    assert_eq!(names, ["pre_run", "post_success"]);
    assert_eq!((&records[0]["run_id"], &records[0]["model_calls"]), (&run["run_id"], &json!(0)));
    assert_eq!(records[1]["status"], "completed");
    assert_eq!(records[1]["output"], "Re: $(touch made)");
    assert!(!project.path("made").exists());
}

#[tokio::test]
async fn a_run_that_dies_after_several_attempts_fires_each_hook_once() {
    let project = with_noting_hooks("").await;
    project.model.fail_after(call("lookup", json!({})), "Help");
    let mut daemon = project.serve().await;

    project.run_until(&daemon, &item("t-1", "Help"), "dead").await;
    daemon.stop().await;

    let (names, records) = hooks_run(&project);
    assert_eq!(names, ["pre_run", "post_error"]);
    assert_eq!((&records[1]["reason"], &records[1]["attempts"]), (&json!("error"), &json!(3)));
}

#[tokio::test]
async fn a_cache_hit_fires_its_hooks_too() {
    let project = with_noting_hooks("cache: {enabled: true}").await;
    let mut daemon = project.serve().await;

    for id in ["t-1", "t-2"] {
        project.run_until(&daemon, &item(id, "Help"), "completed").await;
    }
    daemon.stop().await;

    let (names, records) = hooks_run(&project);
    let after_hit =
        |(name, run): &(&String, &Value)| *name == "post_success" && run["cached"] == true;
    assert_eq!((names.len(), names.iter().zip(&records).filter(after_hit).count()), (4, 1));
}

#[tokio::test]
async fn a_hook_that_fails_or_hangs_is_logged_and_harms_no_run() {
    let project = Project::embedded().await;
    let hang = "{program: /bin/sleep, args: ['600'], timeout: 100ms}";
    let hooks = format!("hooks: {{pre_run: {hang}, post_success: exit 7}}");
    project.agent("triage", &hooks, "You sort tickets.");
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(run["attempts"], 0);
    let failures = daemon.wait_for_logs("hook failed", 2).await;
    assert_contains(text(&failures[0]["cause"]), "100ms");
    assert_contains(text(&failures[1]["cause"]), "status 7");
}
