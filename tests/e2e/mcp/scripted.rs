//! A server over HTTP whose answers the test decides.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{define, obey_the_input, order};
use crate::support::*;

fn result(id: &Value, result: Value) -> Reply {
    Reply::json(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

pub fn text_result(id: &Value, text: &str) -> Reply {
    result(id, json!({"content": [{"type": "text", "text": text}]}))
}

/// `call` gets the id and the parameters of each `tools/call`.
pub fn serve(request: &Request, call: impl Fn(&Value, &Value) -> Reply) -> Reply {
    let Ok(message) = serde_json::from_slice::<Value>(&request.body) else {
        return Reply::new(405, "");
    };
    let id = &message["id"];
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    match text(&message["method"]) {
        "initialize" => {
            let about = json!({"name": "scripted", "version": "1"});
            let tools = json!({"tools": {}});
            result(
                id,
                json!({"protocolVersion": "2025-06-18", "capabilities": tools, "serverInfo": about}),
            )
        }
        "tools/list" => result(id, json!({"tools": (["act", "git.diff", "git.push"].map(tool))})),
        "ping" => result(id, json!({})),
        "tools/call" => call(id, &message["params"]),
        _ => Reply::new(202, ""),
    }
}

async fn with_server(path: &str) -> Project {
    let project = Project::embedded().await;
    define(&project, json!({"url": format!("$TOOLS{path}")}), &["act"]);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.reply_with(obey_the_input);
    project
}

#[tokio::test]
async fn a_429_at_any_step_is_waited_out_and_the_call_is_carried_out_once() {
    let project = with_server("/mcp").await;
    let steps = ["initialize", "notifications/initialized", "tools/list", "ping", "tools/call"];
    let refused = AtomicUsize::new(0);
    project.tools.reply_with(move |request| {
        let next = steps.get(refused.load(Ordering::Relaxed));
        if next.is_some_and(|step| !request.body.is_empty() && request.json()["method"] == *step) {
            refused.fetch_add(1, Ordering::Relaxed);
            return Reply::new(429, "Slow down.").header("retry-after", "0");
        }
        serve(request, |id, _| text_result(id, "Done."))
    });
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &order("t-1", "act", json!({})), "completed").await;

    assert_eq!((tool_events(&run), &run["attempts"]), (vec!["act:ok".to_owned()], &json!(0)));
    let labels = [("service", "real"), ("cause", "throttled")];
    assert_eq!(daemon.api.metric("tool_refusals_total", &labels).await, Some(5.0));
    let posts = project.tools.requests().into_iter().filter(|request| !request.body.is_empty());
    let methods: Vec<_> = posts.map(|request| request.json()["method"].clone()).collect();
    assert_eq!(methods[methods.len() - 4..], ["ping", "ping", "tools/call", "tools/call"]);
}

#[tokio::test]
async fn what_a_server_says_reaches_the_model_through_a_redirect() {
    let project = with_server("/old").await;
    let elsewhere = Fake::start().await;
    let other_origin = elsewhere.url.clone();
    project.tools.reply_with(move |request| {
        if request.tool() == "old" {
            return Reply::new(307, "").header("location", "/mcp");
        }
        serve(request, |id, parameters| match text(&parameters["arguments"]["as"]) {
            "error" => {
                let error = json!({"code": -32602, "message": "No.", "data": {"field": "qty"}});
                Reply::json(&json!({"jsonrpc": "2.0", "id": id, "error": error}))
            }
            "video" => result(id, json!({"content": [{"type": "video"}]})),
            "forbidden" => Reply::new(403, "Too little scope."),
            "moved" => Reply::new(307, "").header("location", &other_origin),
            _ => Reply::new(503, ""),
        })
    });
    let daemon = project.serve().await;

    for (kind, outcome, said) in [
        ("error", "act:error", "No.\n{\"field\":\"qty\"}"),
        ("video", "act:ok", "\"video\" is not shown"),
        ("forbidden", "act:error", "Too little scope."),
        ("moved", "act:error", "another origin"),
        ("gateway", "act:unknown", "HTTP 503"),
    ] {
        let item = order(kind, "act", json!({"as": kind}));
        let run = project.run_until(&daemon, &item, "completed").await;
        assert_eq!(tool_events(&run), [outcome]);
        assert_contains(text(&run["output"]), said);
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn a_pattern_offers_what_it_matches_and_nothing_else() {
    let project = with_server("/mcp").await;
    let skill = r#"{name: crm, tools: [{mcp: {server: real, tools: [act, "git.d*"]}}]}"#;
    project.write("crm.skill.yaml", skill);
    project
        .tools
        .reply_with(|request| serve(request, |id, call| text_result(id, text(&call["name"]))));
    let tries = ["git_diff", "git_push", "real/git.d*"].map(|name| (name, json!({})));
    project.model.script([calls(&tries), answer("Done.")]);

    let results = project.tool_results("Help").await;

    assert_eq!(project.model.last_chat().offered_tools(), ["act", "git_diff"]);
    assert_eq!(results[0], "git.diff");
    assert!(results[1..].iter().all(|result| result.contains("is not available")), "{results:?}");
}
