//! A trial's project has every kind of effect, and none of them happens.

use super::*;

const EFFECTS: &str = r#"name: triage
agent: triage
queue: $PROJECT-tickets
output:
  - {name: queue, queue: $PROJECT-replies}
  - {name: http, url: "$TOOLS/route"}
  - {name: file, path: "out/{{item_id}}.txt"}
  - {name: chat, backend: chat, on: always}
"#;

const TOOLS: &str = r#"name: crm
tools:
  - {name: lookup, description: d, effect: read_only, output_file: looked-up, http: {url: "$TOOLS/lookup"}}
  - {name: tag, description: d, effect: idempotent, command: {program: /bin/sh, args: [-c, "echo >> tagged"]}}
  - {name: refund, description: d, approval: {notify: chat}, http: {method: POST, url: "$TOOLS/refund"}}
"#;

async fn with_every_effect(project: Project) -> Project {
    project.model.reply_with(obey);
    project.set("notify.chat", json!({"type": "slack", "url": "$TOOLS/chat"}));
    project.set("traces.endpoint", "$TOOLS/traces");
    project.set("providers.default.record", "replies.jsonl");
    project.write("triage.curing.yaml", EFFECTS);
    project.write("crm.skill.yaml", TOOLS);
    let trace = format!("echo >> {}", project.path("ran").display());
    let hooks =
        ["pre_run", "before_model", "before_tools", "after_round", "post_success", "post_error"];
    let hooks: Value = hooks.into_iter().map(|hook| (hook, &*trace)).collect();
    let keys = format!(
        "skills: [crm]\nhooks: {hooks}\nprepare: echo >> prepared\ngoal: {{command: 'echo Not yet.; exit 1'}}"
    );
    project.agent("triage", &keys, "You sort tickets.");
    project
}

fn files_of(project: &Project) -> Vec<String> {
    let all = walkdir::WalkDir::new(project.path("")).sort_by_file_name().into_iter();
    let files = all.map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files.map(|file| file.path().display().to_string()).collect()
}

#[tokio::test]
async fn a_test_calls_sends_writes_and_starts_nothing() {
    let project = with_every_effect(Project::embedded().await).await;
    let broker = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    project.set("broker.url", format!("amqp://{}", broker.local_addr().unwrap()));
    let all = steps(json!([["lookup", {}], ["tag", {}], ["refund", {}]]));
    let tools = json!({"lookup": "a", "tag": "b", "refund": "c"});
    project.cases(json!([
        {
            "name": "done", "text": all, "tools": tools, "approvals": {"refund": "approve"},
            "goal": [{"missing": "a reason"}, "met"],
            "expect": ["text == 'Got: a|b|c'", "routes == ['queue', 'http', 'file', 'chat']"],
        },
        {"name": "parked", "text": all, "tools": tools, "expect": "status == 'parked'"},
        {"name": "dead", "text": "[]", "goal": {"missing": "all"}, "expect": "status == 'dead' and routes == ['chat']"},
        {"name": "no goal", "text": "[]"},
    ]));
    let before = files_of(&project);

    let failures = project.failures(&[]).await;

    assert_eq!(failures[..3], [""; 3]);
    assert_contains(&failures[3], "no stub answers the goal's command");
    assert_eq!((project.tools.count(), project.tools.questions().len()), (0, 0));
    assert_eq!(files_of(&project), before);
    assert!(futures_util::FutureExt::now_or_never(broker.accept()).is_none());
    assert!(project.model.chats().iter().any(|chat| chat.newest().contains("a reason")));
}

#[tokio::test]
async fn live_reads_allow_read_only_tools_and_the_goal_and_nothing_else() {
    let project = with_every_effect(Project::embedded().await).await;
    project.tools.reply_with(|_| Reply::new(200, "live"));
    let case = |tool: &str| json!({"name": tool, "text": steps(json!([[tool, {}]])), "goal": "met", "approvals": {"refund": "approve"}, "expect": "text == 'Got: live'"});
    let goal = json!({"name": "goal", "text": "[]", "expect": "reason == 'max_iterations'"});
    project.cases(json!([case("lookup"), goal, case("tag"), case("refund")]));
    let before = files_of(&project);

    let failures = project.failures(&["--live-reads"]).await;

    assert_eq!(failures[..2], [""; 2]);
    assert_contains(&failures[2], "no stub answers the call tag");
    assert_contains(&failures[3], "no stub answers the call refund");
    assert_eq!((project.tools.requests_to("lookup").len(), project.tools.count()), (1, 1));
    assert!(project.model.chats().iter().any(|chat| chat.newest().contains("Not yet.")));
    assert_eq!(files_of(&project), before);
}

#[tokio::test]
async fn no_harness_is_launched_by_a_test_or_a_comparison() {
    let (project, stand_ins) = Project::on_runner("claude", "", "answer Real.").await;
    let daemon = project.serve_for_cli().await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    project.cases(json!([
        {"name": "a", "text": "Help", "harness": "Stubbed.", "expect": "text == 'Stubbed.'"},
        {"name": "falls back", "text": "Help", "harness": {"error": "broke"}, "expect": "text == 'Re: Help'"},
        {"name": "c", "text": "Help"},
    ]));

    let failures = project.failures(&[]).await;
    let (same, _) = project.compare(&[]).await;
    let (on_a_model, _) = project.compare(&["--provider", "default"]).await;
    project.agent("triage", "runner: claude", "You sort tickets well.");
    let (edited, _) = project.compare(&[]).await;

    assert_eq!(failures[..2], [""; 2]);
    assert_contains(&failures[2], "no stub answers this launch of claude");
    assert_eq!([&same, &edited].map(|rows| &rows["t-1"]["verdict"]), ["same", "diverged"]);
    assert_eq!(on_a_model["t-1"]["after"]["text"], "Re: Help");
    assert_eq!(stand_ins.launches("claude"), 1);
}
