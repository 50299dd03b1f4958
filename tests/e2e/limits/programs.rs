//! What child processes print: command tools, hooks, goals, MCP servers and harnesses.

use super::*;

const ENDLESS_LINE: &str = "exec /bin/cat /dev/zero";
const TOO_LONG: &str = "limits.tool_result_bytes";

fn shell(script: &str) -> Value {
    json!({"program": "/bin/sh", "args": ["-c", script]})
}

#[tokio::test]
async fn a_command_tool_is_stopped_and_only_the_end_of_its_complaints_is_kept() {
    let project = Project::embedded().await;
    let complain = format!("/usr/bin/head -c {MEMORY_CAP} /dev/zero >&2; echo sorry >&2; exit 3");
    let tool = |name, effect, script| json!({"name": name, "description": "A tool.", "effect": effect, "command": shell(script)});
    let tools = [
        tool("read", "read_only", ENDLESS_LINE),
        tool("change", "once", ENDLESS_LINE),
        tool("complain", "once", &complain),
    ];
    project.write("crm.skill.yaml", &json!({"name": "crm", "tools": tools}).to_string());
    let daemon = serve_capped(&project).await;

    for (tool, cause) in [("read", TOO_LONG), ("change", TOO_LONG), ("complain", "sorry")] {
        assert_contains(&result_of(&project, &daemon, tool, tool).await, cause);
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn hooks_and_goals_are_stopped() {
    let project = Project::embedded().await;
    let flood = shell(ENDLESS_LINE);
    let keys =
        format!("hooks: {{pre_run: {flood}, post_error: {flood}}}\ngoal: {{command: {flood}}}");
    project.agent("loud", &keys, "You are loud.");
    project.curing("loud", "noise", "replies", "max_attempts: 1");
    let daemon = serve_capped(&project).await;

    daemon.api.enqueue(&project.queue_name("noise"), &item("t-1", "Help")).await.expect(202);

    assert_contains(text(&daemon.api.wait_for_run("t-1", "dead").await["detail"]), TOO_LONG);
    for failure in daemon.wait_for_logs("hook failed", 2).await {
        assert_contains(text(&failure["cause"]), TOO_LONG);
    }
    expect_it_to_go_on(&project, daemon).await;
}

/// The server floods in answer to any request that has the word in the file `flood-at`.
fn use_flooding_mcp_server(project: &Project) {
    let script = format!(
        r#"read -r flood_at <{flood_at}
        reply() {{ printf '{{"jsonrpc":"2.0","id":%s,"result":%s}}\n' "${{id%%[!0-9]*}}" "$1"; }}
        while read -r line; do
            id=${{line#*'"id":'}}
            case $line in
            *"\"$flood_at\""*) {ENDLESS_LINE} ;;
            *'"initialize"'*) reply '{introduction}' ;;
            *'"tools/list"'*) reply '{tools}' ;;
            esac
        done"#,
        flood_at = project.path("flood-at").display(),
        introduction = mcp_introduction(),
        tools = mcp_tools(),
    );
    project.write("server.sh", &script);
    use_mcp_server(project, json!({"command": "/bin/sh", "args": [project.path("server.sh")]}));
}

#[tokio::test]
async fn an_mcp_server_is_stopped_in_an_endless_line() {
    let project = Project::embedded().await;
    project.set("limits.tool_result_bytes", MIB);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    use_flooding_mcp_server(&project);
    let daemon = serve_capped(&project).await;

    for (id, word) in [("t-1", "jsonrpc"), ("t-2", "tools/list")] {
        project.write("flood-at", &format!("{word}\n"));
        let run = project.run_until(&daemon, &item(id, "Help"), "dead").await;
        assert_contains(text(&run["detail"]), TOO_LONG);
    }
    project.write("flood-at", "tools/call\n");
    assert_contains(&result_of(&project, &daemon, "t-3", "flood").await, TOO_LONG);

    expect_it_to_go_on(&project, daemon).await;
}

/// serde_json parses the string under this key, with a fresh allowance of depth each time.
#[tokio::test]
async fn an_mcp_server_cannot_hide_depth_under_the_reserved_key() {
    let project = Project::embedded().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    use_flooding_mcp_server(&project);
    project.write("flood-at", "nothing\n");
    let hiding = r#"{"$serde_json::private::RawValue":"[[1]]","#;
    let script = project.read("server.sh");
    project.write(
        "server.sh",
        &script.replace(r#""inputSchema":{"#, &format!(r#""inputSchema":{hiding}"#)),
    );
    let daemon = serve_capped(&project).await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;

    assert_contains(text(&run["detail"]), "a message with the reserved key");
    project.write("server.sh", &script);
    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn a_harness_is_stopped() {
    let keys = "tools: [bash]\nanswer_file: answer.txt";
    for runner in ["claude", "opencode"] {
        let (project, stand_ins) = Project::on_runner(runner, keys, "").await;
        project.set(&format!("runners.{runner}.output_bytes"), 64 * KIB);
        project.set("runners.fallback_host", "none");
        let daemon = serve_capped(&project).await;

        for (id, plan, limit) in [
            ("one-line", ENDLESS_LINE, "output_bytes"),
            ("events", "while :; do say more; done", "output_bytes"),
            ("file", "truncate -s 64G answer.txt; answer Done.", "limits.model_reply_bytes"),
        ] {
            stand_ins.install(runner, plan);
            let run = project.run_until(&daemon, &item(id, "Help"), "dead").await;
            assert_contains(text(&run["detail"]), limit);
        }

        stand_ins.install(runner, "cat /dev/zero >&2; echo Done. >answer.txt; answer Done.");
        expect_it_to_go_on(&project, daemon).await;
    }
}
