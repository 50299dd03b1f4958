//! A server over HTTP that sends what no parser should be given.

use serde_json::{Value, json};

use super::{define, obey_the_input, order};
use crate::support::*;

/// Each level gets a fresh allowance of depth, so that some 60 of them overflow a stack.
fn hidden_depth() -> String {
    (0..80).fold("0".to_owned(), |inner, _| {
        let escaped = inner.replace('\\', "\\u005c").replace('"', "\\u0022");
        let open = "[".repeat(120);
        let close = "]".repeat(120);
        format!(r#"{open}{{"$serde_json::private::RawValue":"{escaped}"}}{close}"#)
    })
}

/// The tool's argument `as` says how it answers.
fn serve(request: &Request) -> Reply {
    let Ok(message) = serde_json::from_slice::<Value>(&request.body) else {
        return Reply::new(405, "");
    };
    let id = &message["id"];
    let result =
        |result: Value| Reply::json(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
    let deep = |part: &str| format!(r#"{{"jsonrpc":"2.0","id":{id},{part}:{}}}}}"#, hidden_depth());
    let deep_result = || deep(r#""result":{"content":[],"structuredContent""#);
    let of_type = |kind, reply: Reply| reply.header("content-type", kind);
    match (text(&message["method"]), message["params"]["arguments"]["as"].as_str()) {
        ("initialize", _) => result(json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "hostile", "version": "1"},
        })),
        ("tools/list", _) => {
            result(json!({"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}))
        }
        ("ping", _) => result(json!({})),
        (_, Some("json")) => of_type("application/json", Reply::new(200, deep_result())),
        (_, Some("event")) => {
            let events = format!("id: 1\nretry: 1\ndata:\n\nid: 2\ndata: {}\n\n", deep_result());
            of_type("text/event-stream", Reply::new(200, events))
        }
        (_, Some("error")) => {
            let error = deep(r#""error":{"code":1,"message":"No.","data""#);
            of_type("application/json", Reply::new(400, error))
        }
        (_, Some("endless json")) => of_type("application/json", Reply::endless(200, "\"", "x")),
        (_, Some("endless event")) => {
            of_type("text/event-stream", Reply::endless(200, "", "data: x\r\n"))
        }
        (_, Some(_)) => result(json!({"content": [{"type": "text", "text": "Fine."}]})),
        (_, None) => Reply::new(202, ""),
    }
}

#[tokio::test]
async fn hidden_depth_and_endless_answers_cost_only_their_own_call() {
    let project = Project::embedded().await;
    project.set("limits.tool_result_bytes", "256KiB");
    define(&project, json!({"url": "$TOOLS/mcp"}), &["act"]);
    project.tools.reply_with(serve);
    project.model.reply_with(obey_the_input);
    let daemon = project.serve().await;

    for (kind, said) in [
        ("json", "the reserved key"),
        ("event", "the reserved key"),
        ("error", "HTTP 400"),
        ("endless json", "limits.tool_result_bytes"),
        ("endless event", "limits.tool_result_bytes"),
        ("usual", "Fine."),
    ] {
        let item = order(kind, "act", json!({"as": kind}));
        assert_contains(
            text(&project.run_until(&daemon, &item, "completed").await["output"]),
            said,
        );
    }
}
