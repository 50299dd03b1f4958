//! What servers answer: models, HTTP tools, MCP servers and the receivers of outputs.

use super::*;

fn endless_json(start: &str) -> Reply {
    Reply::endless(200, start, "x").header("content-type", "application/json")
}

fn endless_events(start: &str, more: &str) -> Reply {
    Reply::endless(200, start, more).header("content-type", "text/event-stream")
}

#[tokio::test]
async fn a_models_reply_fails_its_own_item() {
    const TOO_LONG: &str = "limits.model_reply_bytes";
    let project = Project::embedded().await;
    project.set("limits.model_reply_bytes", 64 * KIB);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    let daemon = serve_capped(&project).await;
    let token = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "more "}}]}));
    let deep_event = format!("data: {}\n\n", nested(16 * KIB));

    for (id, reply, cause) in [
        ("whole", endless_json(r#"{"choices": [{"message": {"content": ""#), TOO_LONG),
        ("tokens", endless_events("", &token), TOO_LONG),
        ("one-line", endless_events("data: ", "x"), TOO_LONG),
        ("one-event", endless_events("", "data: x\n"), TOO_LONG),
        ("keep-alives", endless_events("", ": still here\n\n"), TOO_LONG),
        ("deep", Reply::new(200, nested(16 * KIB)), "limits.json_depth"),
        ("deep-event", endless_events("", &deep_event), "limits.json_depth"),
        ("error", Reply::endless(500, "", "x"), "500"),
    ] {
        // A probe succeeds.
        let script =
            move |chat: &Chat| if chat.input() == id { reply.clone() } else { answer("OK") };
        project.model.reply_with(script);
        let run = project.run_until(&daemon, &item(id, id), "dead").await;
        assert_contains(text(&run["detail"]), cause);
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn the_model_is_told_of_an_http_tools_endless_answer() {
    let project = Project::embedded().await;
    let daemon = serve_capped(&project).await;
    let to_itself = Reply::new(307, "").header("location", "/lookup");

    for (id, tool, reply, cause) in [
        ("read-only", "lookup", endless_json(""), "limits.tool_result_bytes"),
        ("once", "refund", endless_json(""), "limits.tool_result_bytes"),
        ("error", "lookup", Reply::endless(500, "", "x"), "HTTP 500"),
        ("redirects", "lookup", to_itself, "HTTP 307"),
    ] {
        project.tools.reply_with(move |_| reply.clone());
        assert_contains(&result_of(&project, &daemon, id, tool).await, cause);
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn the_model_is_told_of_an_mcp_servers_endless_answer() {
    let project = Project::embedded().await;
    project.set("limits.tool_result_bytes", MIB);
    use_mcp_server(&project, json!({"url": "$TOOLS/mcp"}));
    let daemon = serve_capped(&project).await;

    for (id, flood) in [("whole", endless_json("\"")), ("event", endless_events("data: ", "x"))] {
        project.tools.reply_with(move |request| {
            let asked = serde_json::from_slice::<Value>(&request.body).unwrap_or_default();
            let result = match asked["method"].as_str() {
                None => return Reply::new(405, ""),
                Some("tools/call") => return flood.clone(),
                Some(_) if asked["id"].is_null() => return Reply::new(202, ""),
                Some("initialize") => mcp_introduction(),
                Some("tools/list") => mcp_tools(),
                Some(_) => json!({}),
            };
            Reply::json(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}))
        });
        let result = result_of(&project, &daemon, id, "flood").await;
        assert_contains(&result, "limits.tool_result_bytes");
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn of_a_receivers_endless_answer_only_the_status_counts() {
    let project = Project::embedded().await;
    crate::routes::set_routes(&project, &["{name: crm, url: $TOOLS/in}"]);
    project.tools.reply_with(|_| endless_json(""));
    let daemon = serve_capped(&project).await;

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(crate::routes::states(&run), ["crm=delivered"]);
    expect_it_to_go_on(&project, daemon).await;
}
