//! An agent's hooks.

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

#[tokio::test]
async fn the_hooks_of_a_round_get_its_messages_and_calls() {
    let project = Project::embedded().await;
    let hook = |name: &str| format!("{name}: 'echo {name} $(/bin/cat) >> heard'");
    let hooks = ["before_model", "before_tools", "after_round"].map(hook).join(", ");
    project.agent("triage", &format!("skills: [crm]\nhooks: {{{hooks}}}"), "You sort tickets.");
    project.model.script([call("lookup", json!({"email": "ada"})), answer("Done.")]);

    let run = project.run_once("Help").await;

    let describe = |line: &str| {
        let (name, input) = line.split_once(' ').unwrap();
        let input: Value = serde_json::from_str(input).unwrap();
        assert_eq!(input["run_id"], run["run_id"]);
        let messages = input["messages"].as_array().into_iter().flatten();
        let roles: Vec<_> = messages.map(|message| text(&message["role"])).collect();
        format!("{name} {} {} {}", input["round"], roles.join(","), input["calls"][0]["arguments"])
    };
    let heard = [
        "before_model 1 system,user null",
        r#"before_tools 1  {"email":"ada"}"#,
        "after_round 1 assistant,tool null",
        "before_model 2 system,user,assistant,tool null",
        "after_round 2 assistant null",
    ];
    assert_eq!(project.read("heard").lines().map(describe).collect::<Vec<_>>(), heard);
}

#[tokio::test]
async fn a_policy_rejects_with_status_2_and_any_other_failure_sends_nothing_either() {
    let project = Project::embedded().await;
    let both = calls(&[("lookup", json!({})), ("refund", json!({}))]);
    project.model.script([both, answer("Done.")]);
    let run_under = |policy: &str| {
        let keys = format!("skills: [crm]\nhooks: {{before_tools: '{policy}'}}");
        project.agent("triage", &keys, "You sort tickets.");
        project.curing("triage", "tickets", "replies", "max_attempts: 2");
    };

    run_under("echo No refunds on Sundays.; exit 2");
    assert_eq!(
        tool_events(&project.run_once("Help").await),
        ["lookup:rejected", "refund:rejected"]
    );
    assert_contains(project.model.last_chat().newest(), "No refunds on Sundays.");

    run_under("exit 1");
    let daemon = project.serve().await;
    let dead = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;
    assert_contains(text(&dead["detail"]), "the before_tools hook failed");
    assert_eq!((&dead["attempts"], project.tools.count()), (&json!(2), 0));

    let order = json!({"once_calls": true});
    let fork = daemon.api.post_json(&run_path(&dead, "/fork"), &order).await.expect(201).json();
    daemon.api.wait_for_run(text(&fork["item_id"]), "dead").await;
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_default_policy_outlasts_an_agents_own_hooks_and_sees_what_the_tool_would_get() {
    let project = Project::embedded().await;
    project.set("defaults.hooks.before_tools", r#"! /bin/grep -q '"pr":"42"' || exit 2"#);
    project.only_tool(
        "close",
        "parameters: {properties: {pr: {type: string}}}\ncommand: {program: /bin/true}",
    );
    project.agent("triage", "skills: [crm]\nhooks: {post_success: 'true'}", "You sort tickets.");
    project.model.script([call("close", json!({"pr": 42})), answer("Done.")]);

    assert_eq!(tool_events(&project.run_once("Help").await), ["close:rejected"]);
}
