//! The `http` route.

use ring::hmac;

use super::*;

#[tokio::test]
async fn the_answer_is_posted_as_plain_text_under_the_deliverys_id() {
    let project = with_routes(&["{type: http, url: $TOOLS/in}"]).await;
    let daemon = project.serve().await;

    let run = settle(&project, &daemon, &item("t-1", "Café {{env:HOME}}")).await;

    let sent = &project.tools.requests()[0];
    assert_eq!((sent.method.as_str(), &*sent.body), ("POST", "Café {{env:HOME}}".as_bytes()));
    assert_eq!(sent.header("content-type"), "text/plain; charset=utf-8");
    assert_eq!(sent.header("idempotency-key"), run["deliveries"][0]["id"]);
    assert!(!sent.headers.contains_key("x-hub-signature-256"));
}

#[tokio::test]
async fn method_headers_json_and_a_signature() {
    let project = with_routes(&["{url: '$TOOLS/in/{{customer}}?q={{text}}', method: put, format: json, \
        secret: '{{env:KEY}}', headers: {authorization: 'Bearer {{env:KEY}}', x-item: '{{item_id}}'}}"])
    .await;
    let mut daemon = project.serve_with(&[("KEY", "made-up-secret")]).await;

    settle(&project, &daemon, &with_payload("t-1", "a&b", json!({"customer": "../x?"}))).await;

    let sent = &project.tools.requests()[0];
    assert_eq!(format!("{} {}", sent.method, sent.uri), "PUT /in/..%2Fx%3F?q=a%26b");
    let headers = ["content-type", "authorization", "x-item"].map(|name| sent.header(name));
    assert_eq!(headers, ["application/json", "Bearer made-up-secret", "t-1"]);
    assert_eq!(sent.json()["hide"]["text"], "a&b");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"made-up-secret"), &sent.body);
    assert_eq!(sent.header("x-hub-signature-256"), format!("sha256={}", hex::encode(signature)));
    daemon.stop().await;
    let store = std::fs::read(project.path("state/currier.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&store).contains("made-up-secret"));
}

#[tokio::test]
async fn a_retry_waits_as_asked_and_is_the_same_request() {
    let project = with_routes(&["{url: $TOOLS/in, format: json}"]).await;
    refuse_once(&project.tools, Reply::new(503, "later").header("retry-after", "1"));
    let daemon = project.serve().await;

    let run = settle(&project, &daemon, &item("t-1", "Help")).await;

    assert_eq!(states(&run), ["http=delivered"]);
    let sent = project.tools.requests();
    assert_apart(&sent, 1);
    assert_eq!((&sent[0].body, &sent[0].headers), (&sent[1].body, &sent[1].headers));
    for (route, failures) in [("http", 1.0), ("dead_letter", 0.0)] {
        assert_eq!(
            daemon.api.metric("delivery_failures_total", &[("route", route)]).await,
            Some(failures)
        );
    }
}

#[tokio::test]
async fn a_redirect_a_silence_and_an_unsafe_value_are_failures() {
    let project = with_routes(&[
        "{url: $TOOLS/moved, give_up_after: 0s}",
        "{url: $TOOLS/silent, timeout: 50ms, give_up_after: 0s}",
        "{url: $TOOLS/header, headers: {x-said: '{{text}}'}, give_up_after: 0s}",
        "{url: '$TOOLS/path/{{up}}/a', give_up_after: 0s}",
    ])
    .await;
    project.tools.reply_with(|_| Reply::new(307, "").header("location", "/elsewhere"));
    let _silence = project.tools.hold(|request| request.tool() == "silent");
    let daemon = project.serve().await;

    let run =
        settle(&project, &daemon, &with_payload("t-1", "a\r\nx-more: b", json!({"up": ".."})))
            .await;

    for (position, cause) in ["HTTP 307", "timed out", "line break", "`..`"].iter().enumerate() {
        assert_contains(text(&run["deliveries"][position]["error"]), cause);
    }
    assert!(project.tools.requests().iter().all(|sent| ["moved", "silent"].contains(&sent.tool())));
}

#[tokio::test]
async fn broken_routes_delay_no_other_and_no_run() {
    let project = with_routes(&[
        "{name: silent, url: $TOOLS/silent, timeout: 1h}",
        "{name: refusing, url: $TOOLS/refusing}",
        "{name: muted, backend: muted}",
        "{name: blocked, path: 'blocked/{{item_id}}'}",
        "{name: post, url: $TOOLS/fine}",
        "{name: chat, backend: fine}",
        "{name: file, path: 'out/{{item_id}}'}",
    ])
    .await;
    project.write("blocked", "A file, where a folder should be.");
    project.set("notify.muted", json!({"type": "webhook", "url": "$TOOLS/silent"}));
    project.set("notify.fine", json!({"type": "webhook", "url": "$TOOLS/fine"}));
    project
        .tools
        .reply_with(|sent| Reply::new(if sent.tool() == "refusing" { 500 } else { 200 }, ""));
    let _silence = project.tools.hold(|request| request.tool() == "silent");
    let daemon = project.serve().await;
    let broken = ["silent=pending", "refusing=pending", "muted=pending", "blocked=pending"];
    let expected = [&broken[..], &["post=delivered", "chat=delivered", "file=delivered"]].concat();

    for number in 0..20 {
        project.submit(&daemon, &item(&format!("t-{number}"), "Help")).await;
    }

    for number in 0..20 {
        let run = wait_for_states(&daemon, &format!("t-{number}"), &expected).await;
        assert_eq!(run["status"], "completed");
    }
}

#[tokio::test]
async fn a_receiver_that_hangs_holds_up_no_other() {
    let project = with_routes(&["{url: '$TOOLS/{{customer}}'}"]).await;
    let hanging = project.tools.hold(|request| request.tool() == "slow");
    let daemon = project.serve().await;
    for number in 0..20 {
        let item = with_payload(&format!("t-{number}"), "Help", json!({"customer": "slow"}));
        project.run_until(&daemon, &item, "completed").await;
    }
    project.tools.wait_for_requests(16).await;

    settle(&project, &daemon, &with_payload("last", "Help", json!({"customer": "quick"}))).await;

    assert_eq!(project.tools.requests_to("slow").len(), 16);
    hanging.release();
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!(project.tools.requests_to("slow").len(), 20);
}

#[tokio::test]
async fn a_delivery_that_hangs_holds_up_no_other_to_the_same_receiver() {
    let project = with_routes(&["{url: $TOOLS/in}"]).await;
    let _hanging = project.tools.hold(|request| &*request.body == b"Slow");
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Slow")).await;
    project.tools.wait_for_requests(1).await;

    settle(&project, &daemon, &item("t-2", "Help")).await;

    assert_eq!(daemon.logged("delivery failed").len(), 0);
}
