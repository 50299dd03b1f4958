//! Routes whose templates make what they send.

use lapin::types::AMQPValue;

use super::*;

const INVOICE: &str = r#"{"amount": 12.50, "lines": [{"sku": "a\"b"}]}"#;
const BODY: &str = r#"body: {invoice: {total: "{{ answer.amount }}", lines: "{{ answer.lines }}", note: "For {{ payload.org }}"}, dry_run: false}"#;
const SENT: &str =
    r#"{"invoice":{"total":12.50,"lines":[{"sku":"a\"b"}],"note":"For acme"},"dry_run":false}"#;

fn invoice() -> Value {
    json!({"id": "t-1", "hide": {"text": INVOICE}, "payload": {"org": "acme"}})
}

#[tokio::test]
async fn a_body_keeps_its_types_and_its_secret_stays_out_of_the_store() {
    const KEY: &str = "key-0123456789";
    let with_key = r#"{url: $TOOLS/keyed, body: {key: "{{file:key}}", id: "{{ item_id }}"}}"#;
    let project = with_routes(&[&format!("{{url: $TOOLS/in, {BODY}}}"), with_key]).await;
    project.write("key", KEY);
    let mut daemon = project.serve().await;

    let run = settle(&project, &daemon, &invoice()).await;

    assert_eq!(states(&run), ["http=delivered", "http#2=delivered"]);
    let sent = &project.tools.requests_to("in")[0];
    assert_eq!(
        (sent.header("content-type"), &sent.body[..]),
        ("application/json", SENT.as_bytes())
    );
    assert_eq!(project.tools.requests_to("keyed")[0].json(), json!({"key": KEY, "id": "t-1"}));
    daemon.kill().await;
    for file in ["state/currier.redb", "state/currier.redb-wal"] {
        assert_lacks(&String::from_utf8_lossy(&std::fs::read(project.path(file)).unwrap()), KEY);
    }
}

#[tokio::test]
async fn a_queue_gets_the_body_alone_with_its_headers() {
    let project = Project::on_rabbitmq().await;
    let headers =
        r#"headers: {org: "{{ payload.org }}", lines: "{{ answer.lines | length }}", test: false}"#;
    set_routes(&project, &[&format!("{{queue: $PROJECT-replies, {BODY}, {headers}}}")]);
    let _daemon = project.serve().await;

    project.tickets().send(&invoice()).await;

    let message = project.replies().take().await;
    assert_eq!(message.body, SENT.as_bytes());
    let headers = message.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["org"], AMQPValue::LongString("acme".into()));
    assert_eq!(
        [&headers["lines"], &headers["test"]],
        [&AMQPValue::LongLongInt(1), &AMQPValue::Boolean(false)]
    );
}

#[tokio::test]
async fn text_is_a_template_for_a_file_a_url_and_a_notification() {
    let text = r#"text: "{{ payload.org }} owes {{ answer.amount }}""#;
    let routes = ["path: out/a.txt", "url: $TOOLS/in", "backend: team"]
        .map(|to| format!("{{{to}, {text}}}"));
    let project = with_routes(&routes.each_ref().map(String::as_str)).await;
    project.set("notify.team", json!({"type": "webhook", "url": "$TOOLS/page"}));
    let daemon = project.serve().await;

    settle(&project, &daemon, &invoice()).await;

    assert_eq!(project.read("out/a.txt"), "acme owes 12.50");
    assert_eq!(project.tools.requests_to("in")[0].body, "acme owes 12.50");
    assert_eq!(project.tools.requests_to("page")[0].json()["text"], "acme owes 12.50");
}

#[tokio::test]
async fn only_a_field_that_the_schema_makes_optional_is_left_out() {
    let route =
        r#"{url: $TOOLS/in, body: {total: "{{ answer.amount }}", note: "{{ answer.note }}"}}"#;
    let project =
        with_routes(&[route, r#"{url: $TOOLS/other, body: {n: "{{ answer.nope }}"}}"#]).await;
    let schema = "output_schema: {type: object, properties: {amount: {}, lines: {}, note: {}}}";
    project.agent("triage", schema, "You read invoices.");
    let daemon = project.serve().await;

    let run = settle(&project, &daemon, &invoice()).await;

    assert_eq!(states(&run), ["http=delivered", "http#2=failed"]);
    assert_eq!(project.tools.requests_to("in")[0].body, r#"{"total":12.50}"#);
}

#[tokio::test]
async fn a_failed_template_and_a_refused_body_are_repaired_by_a_reload_on_both_stores() {
    for is_on_postgres in [false, true] {
        let broken = [
            r#"{name: a, url: $TOOLS/a, body: {total: "{{ answer.total }}"}}"#,
            r#"{name: b, url: $TOOLS/b, body: {wrong: true}, give_up_after: 0s}"#,
            r#"{name: c, path: out/c, text: "{{ answer.total }}"}"#,
        ];
        let project = with_routes(&broken).await;
        let _database = if is_on_postgres { Some(project.on_postgres("1h").await) } else { None };
        project
            .tools
            .reply_with(|request| Reply::new(if request.body == SENT { 200 } else { 400 }, ""));
        let daemon = project.serve().await;
        project.submit(&daemon, &invoice()).await;
        let run = wait_for_states(&daemon, "t-1", &["a=failed", "b=failed", "c=failed"]).await;
        assert_contains(text(&run["deliveries"][0]["error"]), "`answer.total` is not defined");

        let posts = ["a", "b"].map(|name| format!("{{name: {name}, url: $TOOLS/{name}, {BODY}}}"));
        set_routes(
            &project,
            &[&posts[0], &posts[1], r#"{name: c, path: out/c, text: "{{ org }}"}"#],
        );
        daemon.api.post("/v1/reload", "").await.expect(200);
        daemon.api.post(&run_path(&run, "/redeliver"), "").await.expect(200);

        wait_for_states(&daemon, "t-1", &["a=delivered", "b=delivered", "c=delivered"]).await;
        assert_eq!((project.read("out/c"), project.model.chats().len()), ("acme".into(), 1));
    }
}

#[tokio::test]
async fn a_shape_that_its_route_cannot_send_is_refused() {
    for (route, fault) in [
        ("{path: out/a, body: {}}", "`body` is for"),
        ("{queue: q, text: a}", "`text` is for"),
        ("{url: $TOOLS/in, text: a, body: {}}", "only one of"),
        ("{url: $TOOLS/in, format: json, text: a}", "only one of"),
        ("{queue: q, body: {key: '{{env:PATH}}'}}", "cannot hold a secret"),
        ("{queue: q, headers: {x-currier-run: a}}", "currier's own"),
        ("{path: out/a, headers: {a: b}}", "`headers` is for"),
    ] {
        assert_contains(&with_routes(&[route]).await.cli(&["validate"]).await.failure(2), fault);
    }
}

#[tokio::test]
async fn a_null_in_a_urls_path_fails_the_delivery() {
    let project =
        with_routes(&["{url: '$TOOLS/{{ org }}/cases'}", "{url: '$TOOLS/in/?org={{ org }}'}"])
            .await;
    let daemon = project.serve().await;
    let ticket = json!({"id": "t-1", "hide": {"text": "Help"}, "payload": {"org": null}});

    assert_eq!(
        states(&settle(&project, &daemon, &ticket).await),
        ["http=failed", "http#2=delivered"]
    );
}
