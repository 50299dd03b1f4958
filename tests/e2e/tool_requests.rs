//! What an HTTP tool is sent, and what the model is told about its reply.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::{Value, json};

use crate::support::*;

/// Has the model call `tool` once, and returns the result that it was given.
async fn result_of(project: &Project, tool: &str, arguments: Value) -> String {
    project.model.script([call(tool, arguments), answer("Done.")]);
    let run = project.cli(&["run", "triage", "--text", "Help"]).await;
    assert_eq!(run.success(), "Done.");
    project.model.last_chat().said_by("tool")[0].to_owned()
}

#[tokio::test]
async fn arguments_are_escaped_for_where_they_land() {
    let project = Project::embedded().await;
    project.only_tool(
        "find",
        r#"http:
  method: POST
  url: "$TOOLS/find/{{.value}}?inline={{value}}"
  query: {listed: "{{value}}"}
  headers: {X-Value: "{{value}}"}
  body: {note: "about {{value}}"}"#,
    );
    let value = r#"a/../b?c=d&e#f "g" \ 100% +{{h}}"#;

    let result = result_of(&project, "find", json!({"value": value})).await;

    assert_eq!(result, "find done");
    let request = &project.tools.requests()[0];
    let url = Url::parse(&format!("{}{}", project.tools.url, request.uri)).unwrap();
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
    let segments: Vec<_> = url.path_segments().unwrap().map(decode).collect();
    assert_eq!(segments, ["find", value]);
    let query: Vec<_> = url.query_pairs().collect();
    assert_eq!(query, [("inline".into(), value.into()), ("listed".into(), value.into())]);
    assert_eq!(request.header("x-value"), value);
    assert_eq!(request.json(), json!({"note": format!("about {value}")}));
}

#[tokio::test]
async fn a_body_keeps_types_and_digits_and_leaves_out_what_is_omitted() {
    let project = Project::embedded().await;
    project.only_tool(
        "order",
        r#"http:
  method: POST
  url: "$TOOLS/order/{{account}}"
  body: {qty: "{{qty}}", dry_run: false, note: "{{note}}", lines: [{to: "{{account}}", at: "{{price}}"}]}"#,
    );
    let arguments =
        r#"{"qty": 2, "account": 25000000000000000001, "price": 0.10000000000000000001}"#;

    result_of(&project, "order", arguments.parse().unwrap()).await;

    let request = &project.tools.requests()[0];
    assert_eq!(request.uri, "/order/25000000000000000001");
    assert_eq!(
        request.body,
        r#"{"qty":2,"dry_run":false,"lines":[{"to":25000000000000000001,"at":0.10000000000000000001}]}"#
    );
}

#[tokio::test]
async fn digits_are_kept_from_the_payload_through_an_approval_and_a_kill_to_the_output() {
    const NUMBERS: &str = r#"{"id":25000000000000000001,"rate":1.10000000000000000001}"#;
    let numbers: Value = NUMBERS.parse().unwrap();
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "skills: [crm]", "Pay {{id}} at {{rate}}.");
    project.only_tool("pay", "http: {method: POST, url: $TOOLS/pay}\napproval: true");
    project.model.script([call("pay", numbers.clone()), answer(NUMBERS)]);
    let mut daemon = project.serve().await;
    project.tickets().send(&json!({"id": "t-1", "hide": {"text": "Go"}, "payload": numbers})).await;
    daemon.api.wait_for_run("t-1", "parked").await;
    daemon.kill().await;

    let daemon = project.serve().await;
    let run = daemon.api.wait_for_run("t-1", "parked").await;
    let asked = &run["pending_calls"][0];
    let verdict = json!({"call_id": asked["call_id"]});
    daemon.api.post_json(&run_path(&run, "/approve"), &verdict).await.expect(200);

    let output = project.replies().take().await;
    assert_eq!(asked["arguments"].to_string(), NUMBERS);
    assert_eq!(project.tools.requests()[0].body, NUMBERS);
    assert_eq!(output.json()["payload"].to_string(), NUMBERS);
    assert_eq!(output.answer(), NUMBERS);
    let prompt = "Pay 25000000000000000001 at 1.10000000000000000001.";
    assert_eq!(project.model.last_chat().said_by("system"), [prompt]);
}

#[tokio::test]
async fn an_argument_that_cannot_be_escaped_is_an_error_and_nothing_is_sent() {
    let project = Project::embedded().await;
    project.only_tool(
        "find",
        r#"http: {url: "$TOOLS/find/{{segment}}/details", headers: {X-Note: "{{note}}"}}"#,
    );

    for arguments in [
        json!({"segment": "..", "note": "fine"}),
        json!({"segment": ".", "note": "fine"}),
        json!({"segment": "fine", "note": "one\r\nX-Other: two"}),
    ] {
        let result = result_of(&project, "find", arguments).await;
        assert!(result.starts_with("error:"), "{result}");
    }
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn an_argument_cannot_change_the_host() {
    let project = Project::embedded().await;
    let other = Fake::start().await;
    project.only_tool("find", r#"http: {url: "$TOOLS/{{path}}"}"#);
    let authority = other.url.trim_start_matches("http://");

    for path in [format!("/{authority}/"), format!("@{authority}/"), other.url.clone()] {
        result_of(&project, "find", json!({"path": path})).await;
    }

    assert_eq!(project.tools.count(), 3);
    assert_eq!(other.count(), 0);
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let project = Project::embedded().await;
    let other = Fake::start().await;
    let redirect = Reply::new(307, "").header("location", &other.url);
    project.tools.reply_with(move |_| redirect.clone());

    let result = result_of(&project, "lookup", json!({})).await;

    assert!(result.starts_with("error:"), "{result}");
    assert_eq!(other.count(), 0);
}

#[tokio::test]
async fn a_failed_call_is_reported_to_the_model_and_the_run_goes_on() {
    let project = Project::embedded().await;
    project.tools.reply_with(|_| Reply::new(404, "no such order"));

    let result = result_of(&project, "lookup", json!({})).await;

    assert!(result.starts_with("error:"), "{result}");
    assert_contains(&result, "no such order");
}

#[tokio::test]
async fn a_tool_that_was_not_offered_is_not_called() {
    let project = Project::embedded().await;
    project.agent("triage", "", "You have no tools.");

    let result = result_of(&project, "refund", json!({})).await;

    assert!(result.starts_with("error:"), "{result}");
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn an_empty_argument_cannot_turn_a_write_into_one_on_the_collection() {
    let project = Project::embedded().await;
    project.only_tool("remove", r#"http: {method: DELETE, url: "$TOOLS/orders/{{id}}"}"#);

    for arguments in [json!({"id": ""}), json!({})] {
        assert_contains(&result_of(&project, "remove", arguments).await, "path is empty");
    }

    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_redirect_after_a_once_call_is_never_called_a_failure() {
    for (status, told) in [(303, "succeeded"), (302, "unknown"), (524, "unknown")] {
        let project = Project::embedded().await;
        project.tools.reply_with(move |_| Reply::new(status, "").header("location", "/refund/1"));

        assert_contains(&result_of(&project, "refund", json!({})).await, told);

        assert_eq!(project.tools.count(), 1);
    }
}

#[tokio::test]
async fn a_form_is_encoded_and_the_run_chooses_the_account() {
    let project = Project::embedded().await;
    let http = r#"http: {url: "$TOOLS/{{run.payload.org}}/refunds", form: {cents: "{{cents}}", metadata: {item: "{{run.item_id}}", run: "{{run.id}}"}}}"#;
    project.only_tool("refund", http);
    project.model.script([
        call("refund", json!({"cents": 900, "run": {"payload": {"org": "other"}}})),
        answer("Done."),
    ]);
    let daemon = project.serve().await;
    let of_acme = json!({"id": "t-1", "hide": {"text": "Help"}, "payload": {"org": "acme"}});

    let run = project.run_until(&daemon, &of_acme, "completed").await;
    let of_nobody = project.run_until(&daemon, &item("t-2", "Help"), "dead").await;

    let [sent] = &project.tools.requests()[..] else { panic!("not one call") };
    assert_eq!(
        (sent.uri.path(), sent.header("content-type")),
        ("/acme/refunds", "application/x-www-form-urlencoded")
    );
    assert_eq!(
        sent.body,
        format!("cents=900&metadata%5Bitem%5D=t-1&metadata%5Brun%5D={}", text(&run["run_id"]))
    );
    assert_contains(text(&of_nobody["detail"]), "needs `run.payload.org`");
    assert_eq!(of_nobody["model_calls"], 0);
}

#[tokio::test]
async fn a_tool_that_declares_run_keeps_it() {
    let project = Project::embedded().await;
    project.only_tool(
        "show",
        "parameters: {type: object, properties: {run: {}}}\nhttp: {url: '$TOOLS/runs/{{run.id}}'}",
    );
    project.model.script([call("show", json!({"run": {"id": 7}})), answer("Done.")]);

    project.run_once("Help").await;

    assert_eq!(project.tools.requests()[0].uri.path(), "/runs/7");
}

#[tokio::test]
async fn a_cached_answer_serves_only_those_for_whom_the_tools_would_read_the_same() {
    let project = Project::embedded().await;
    project.only_tool("balance", "http: {url: '$TOOLS/{{run.payload.org}}'}");
    project.agent("triage", "skills: [crm]\ncache: {ttl: 1h}", "You tell balances.");
    let daemon = project.serve().await;

    for (id, org, is_cached) in
        [("t-1", "acme", false), ("t-2", "other", false), ("t-3", "acme", true)]
    {
        let ticket =
            json!({"id": id, "hide": {"text": "Help"}, "payload": {"org": org, "ticket": id}});
        assert_eq!(project.run_until(&daemon, &ticket, "completed").await["cached"], is_cached);
    }
}

#[tokio::test]
async fn no_call_is_made_for_a_run_that_another_accounts_item_has_joined() {
    let project = Project::embedded().await;
    project.only_tool("refund", "http: {method: POST, url: '$TOOLS/{{run.payload.org}}'}");
    project.model.reply_with(|chat| match chat.said_by("user").concat().matches("Help").count() {
        1 => answer("With what?"),
        _ => call("refund", json!({})),
    });
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    let of = |org: &str| json!({"id": org, "conversation_id": "7", "hide": {"text": "Help"}, "payload": {"org": org}});
    project.run_until(&daemon, &of("alice"), "running").await;
    project.submit(&daemon, &of("bob")).await;
    daemon.wait_for_log("joined").await;

    model.release();

    assert_contains(
        text(&daemon.api.wait_for_run("alice", "dead").await["detail"]),
        "the item bob",
    );
    assert_eq!(project.tools.count(), 0);
}
