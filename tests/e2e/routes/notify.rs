//! The `notify` route. Every backend here has its `url` set to a fake.

use super::*;

const LOUD: &str = "@all <!channel> *now* & <https://a.test|b>, says a@b.test";
const HUSHED: &str = "@\u{2060}all <!channel> *now* & <https://a.test|b>, says a@b.test";
const TELEGRAM: &str = "{type: telegram, url: $TOOLS, token: '{{env:TOKEN}}', chat_id: 42}";
const SIGNAL: &str = "{type: signal, url: $TOOLS, from: +15550100, to: [+15550101, '+15550102']}";
const SLACK: &str = "{type: slack, url: $TOOLS/hook}";
const SLACK_APP: &str = "{type: slack, url: $TOOLS/post, token: '{{env:TOKEN}}', channel: C1}";
const TOKEN: &str = "7:made-up-token";

async fn serve(backend: &str, route: &str) -> (Project, Daemon) {
    let project = with_routes(&[route]).await;
    let settings =
        project.read("currier.yaml").replacen('{', &format!("{{notify: {{team: {backend}}}, "), 1);
    project.write("currier.yaml", &settings);
    let daemon = project.serve_with(&[("TOKEN", TOKEN)]).await;
    (project, daemon)
}

/// What the backend is sent for one answer.
async fn sent(backend: &str, answer: &str) -> Vec<Request> {
    let (project, daemon) = serve(backend, "{type: notify, backend: team}").await;
    let run = settle(&project, &daemon, &item("t-1", answer)).await;
    assert_eq!(states(&run), ["notify:team=delivered"]);
    project.tools.requests()
}

fn texts(requests: &[Request], field: &str) -> Vec<String> {
    requests.iter().map(|request| text(&request.json()[field]).to_owned()).collect()
}

#[tokio::test]
async fn telegram_gets_text_with_no_parse_mode() {
    let sent = &sent(TELEGRAM, LOUD).await[0];
    assert_eq!(sent.uri, "/bot7:made-up-token/sendMessage");
    assert_eq!(sent.header("content-type"), "application/json");
    assert_eq!(
        sent.json(),
        json!({"chat_id": "42", "text": HUSHED, "link_preview_options": {"is_disabled": true}})
    );
}

#[tokio::test]
async fn signal_gets_normal_text_for_people_or_a_group() {
    let group = "{type: signal, url: $TOOLS/, from: '+15550100', group_id: group.YQ==}";
    let one = "{type: signal, url: $TOOLS, from: +15550100, to: '+15550101'}";
    for (backend, to) in [
        (SIGNAL, json!(["+15550101", "+15550102"])),
        (group, json!(["group.YQ=="])),
        (one, json!(["+15550101"])),
    ] {
        let sent = &sent(backend, LOUD).await[0];
        assert_eq!(sent.uri, "/v2/send");
        assert_eq!(
            sent.json(),
            json!({"number": "+15550100", "recipients": to, "message": HUSHED, "text_mode": "normal"})
        );
    }
}

#[tokio::test]
async fn slack_gets_escaped_text_by_a_webhook_or_a_token() {
    let escaped =
        "@\u{2060}all &lt;!channel&gt; *now* &amp; &lt;https://a.test|b&gt;, says a@b.test";
    let mut body = json!({"text": escaped, "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false});
    let (hook, app) = tokio::join!(sent(SLACK, LOUD), sent(SLACK_APP, LOUD));

    assert_eq!(hook[0].json(), body);
    assert!(!hook[0].headers.contains_key("authorization"));
    body["channel"] = "C1".into();
    assert_eq!(app[0].json(), body);
    assert_eq!(app[0].header("authorization"), "Bearer 7:made-up-token");
}

#[tokio::test]
async fn a_webhook_gets_the_whole_answer_and_only_its_status_counts() {
    let backend =
        "{type: webhook, url: $TOOLS/in, token: '{{env:TOKEN}}', headers: {x-team: support}}";
    let (project, daemon) = serve(backend, "{notify: team, give_up_after: 0s}").await;
    project.tools.reply_with(|_| Reply::json(&json!({"ok": false})));
    let long = "x".repeat(9000);

    let run = settle(&project, &daemon, &item("t-1", &long)).await;

    let sent = &project.tools.requests()[0];
    let id = &run["deliveries"][0]["id"];
    assert_eq!(states(&run), ["notify:team=delivered"]);
    assert_eq!(
        sent.json(),
        json!({"id": id, "run_id": run["run_id"], "queue": run["queue"], "item_id": "t-1", "text": long})
    );
    let headers = ["idempotency-key", "authorization", "x-team"].map(|name| sent.header(name));
    assert_eq!(headers, [text(id), "Bearer 7:made-up-token", "support"]);
}

#[tokio::test]
async fn a_long_answer_is_split_by_each_services_measure_and_paced() {
    let group = TELEGRAM.replace("42", "-10042");
    let cases = [
        (TELEGRAM, "text", "😀", "😀", 2048, 1),
        (&group, "text", "x", "x", 4096, 3),
        (SIGNAL, "message", "é", "é", 1000, 1),
        (SLACK, "text", "&", "&amp;", 800, 1),
    ];
    let check = async |(backend, field, unit, spelt, fit, seconds): (
        &str,
        &str,
        &str,
        &str,
        usize,
        u64,
    )| {
        let sent = sent(backend, &unit.repeat(fit + 1)).await;
        assert_eq!(texts(&sent, field), [spelt.repeat(fit), spelt.into()], "{backend}");
        assert_apart(&sent, seconds);
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_429_pauses_the_whole_backend_for_as_long_as_it_asks() {
    let in_body =
        json!({"ok": false, "description": "Too Many Requests", "parameters": {"retry_after": 2}});
    let cases = [
        (TELEGRAM, Reply::new(429, in_body.to_string())),
        (SLACK, Reply::new(429, "").header("retry-after", "2")),
    ];
    let check = async |(backend, refusal): (&str, Reply)| {
        let (project, daemon) = serve(backend, "{backend: team}").await;
        refuse_once(&project.tools, refusal);
        project.submit(&daemon, &item("t-1", "One")).await;
        project.tools.wait_for_requests(1).await;

        settle(&project, &daemon, &item("t-2", "Two")).await;
        wait_for_states(&daemon, "t-1", &["notify:team=delivered"]).await;

        let sent = project.tools.requests();
        assert_apart(&sent[..2], 2);
        assert_apart(&sent, 1);
        let mut accepted = texts(&sent[1..], "text");
        accepted.sort();
        assert_eq!(accepted, ["One", "Two"]);
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_refusal_with_status_200_is_a_failure_that_shows_no_secret() {
    let (project, daemon) = serve(SLACK_APP, "{backend: team, give_up_after: 0s}").await;
    project.tools.reply_with(|_| {
        Reply::json(&json!({"ok": false, "error": format!("invalid_auth {TOKEN}")}))
    });

    let run = settle(&project, &daemon, &item("t-1", "Help")).await;

    assert_eq!(states(&run), ["notify:team=failed"]);
    assert_contains(text(&run["deliveries"][0]["error"]), "invalid_auth [secret]");
    daemon.wait_for_log("delivery failed").await;
    assert_lacks(&daemon.log(), TOKEN);
}

#[tokio::test]
async fn redeliver_goes_on_from_the_part_that_failed() {
    let (project, daemon) = serve(SIGNAL, "{backend: team, give_up_after: 0s}").await;
    project.tools.reply_with(|sent| {
        Reply::new(if sent.json()["message"] == "the end" { 400 } else { 201 }, "")
    });
    let line = "x".repeat(1995) + "\n";
    let run = settle(&project, &daemon, &item("t-1", &format!("{line}the end"))).await;

    project.tools.reply_with(|_| Reply::new(201, ""));
    daemon.api.post(&run_path(&run, "/redeliver"), "").await.expect(200);

    wait_for_states(&daemon, "t-1", &["notify:team=delivered"]).await;
    assert_eq!(texts(&project.tools.requests(), "message"), [&line, "the end", "the end"]);
}

#[tokio::test]
async fn a_services_reason_is_in_the_deliverys_error() {
    let refusals = [(SLACK, "channel_is_archived"), (SIGNAL, r#"{"error": "Unregistered user"}"#)];
    for ((backend, body), reason) in
        refusals.into_iter().zip(["channel_is_archived", "Unregistered user"])
    {
        let (project, daemon) = serve(backend, "{backend: team, give_up_after: 0s}").await;
        project.tools.reply_with(move |_| Reply::new(400, body));

        let run = settle(&project, &daemon, &item("t-1", "Help")).await;

        assert_contains(
            text(&run["deliveries"][0]["error"]),
            &format!("400 Bad Request: {reason}"),
        );
    }
}
