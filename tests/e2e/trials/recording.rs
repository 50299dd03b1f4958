//! `--record` and `--offline`.

use super::*;
use crate::mcp;

#[tokio::test]
async fn a_recording_plays_with_no_key_or_network_and_a_miss_says_what_differs() {
    let project = Project::obedient().await;
    let prompt = "Today is {{ now[:10] }}, {{now}}.\nYou sort tickets.";
    project.agent("triage", "skills: [crm]", prompt);
    let case = |name: &str, plan: &str| {
        let text = steps(json!([["lookup", {}]]));
        json!({"name": name, "text": text, "tools": {"lookup": plan}, "expect": format!("text == 'Got: {name}'")})
    };
    project.cases(json!([case("pro", "pro"), case("free", "free")]));
    assert_contains(&project.failures(&["--offline"]).await[0], "currier test --record");
    assert_eq!(project.failures(&["--record"]).await, ["", ""]);
    assert_eq!(project.failures(&["--record", "--case", "pro"]).await, [""]);
    let asked = (project.model.server.count(), project.model.server.questions().len());
    project.set("providers.default.api_key", "{{env:ABSENT}}");
    need("faketime");
    let mut later = project.command(&["test", "--offline"]);
    later.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
    later.env("FAKETIME", "+40d").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");

    let played = finish(&mut later, b"").await;

    assert_eq!(played.stderr, "");
    assert_contains(&played.success(), "2 passed, 0 failed");
    project.cases(json!([case("pro", "gold")]));
    let missed = project.failures(&["--offline"]).await.remove(0);
    assert_contains(&missed, "result 1 differs in line 1: it was `pro`, and is `gold`");
    project.agent("triage", "skills: [crm]", &prompt.replace("sort", "rank"));
    let missed = project.failures(&["--offline"]).await.remove(0);
    assert_contains(
        &missed,
        "the system prompt differs in line 2: it was `You sort tickets.`, and is `You rank tickets.`",
    );
    assert_eq!((project.model.server.count(), project.model.server.questions().len()), asked);
}

#[tokio::test]
async fn kind_replay_plays_the_same_file_and_does_not_retry_a_miss() {
    let project = Project::embedded().await;
    project.agent("triage", "", "It is {{now}}.");
    project.cases(json!([{"name": "a", "text": "Help", "now": "2020-02-03 04:05:06"}]));
    project.cli(&["test", "--record"]).await.success();
    assert_eq!(system(&project.model.last_chat()), "It is 2020-02-03 04:05:06.");
    project.set("providers.default", json!({"kind": "replay", "file": "triage.test.jsonl"}));

    assert_eq!(project.run_once("Help").await["output"], "Re: Help");
    let missed = project.run_once("Hello").await;

    assert_eq!((&missed["reason"], &missed["model_calls"]), (&json!("error"), &json!(1)));
    assert_contains(text(&missed["detail"]), "it was `Help`, and is `Hello`");
}

#[tokio::test]
async fn an_mcp_server_is_asked_only_for_its_tools_and_offline_not_at_all() {
    let project = Project::obedient().await;
    let noting = r#"echo started >> requests; tee -a requests | "$@""#;
    let args = ["-c", noting, "sh", &mcp::node(), &mcp::server_script("filesystem"), "."];
    mcp::define(
        &project,
        json!({"command": "/bin/sh", "args": args, "env": [{"name": "PATH", "value": "/usr/bin:/bin"}]}),
        &["write_file"],
    );
    let write = steps(json!([["write_file", {"path": "a", "content": "b"}]]));
    project.cases(json!([{"name": "a", "text": write, "tools": {"write_file": "ok"}, "expect": "text == 'Got: ok'"}]));

    assert_eq!(project.failures(&["--record"]).await, [""]);
    let requests = project.work_lines("requests").join("\n");
    assert_eq!(project.failures(&["--offline"]).await, [""]);

    assert_contains(&requests, "tools/list");
    assert_lacks(&requests, "tools/call");
    assert_eq!(project.work_lines("requests").join("\n"), requests);
}
