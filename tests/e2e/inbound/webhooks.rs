//! Webhooks' schemes, and `item` on their routes.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::json;

use super::script;
use crate::support::*;

const SECRET: &str = "whsec_c2lnbmluZyBrZXkgb2YgdGhlIHRlc3Rz";

type Headers = BTreeMap<String, String>;

async fn signed(scheme: &str, body: &str) -> Headers {
    let name = if ["github", "shopify"].contains(&scheme) { "sign.mjs" } else { "sign.py" };
    serde_json::from_str(&script(name, [scheme, SECRET, body]).await).unwrap()
}

async fn post(daemon: &Daemon, scheme: &str, headers: &Headers, body: &str) -> Response {
    let mut request = daemon.api.request(Method::POST, &format!("/webhooks/{scheme}"));
    for (name, value) in headers {
        request = request.header(name, value);
    }
    Response::to(request.body(body.to_owned())).await
}

#[tokio::test]
async fn each_scheme_takes_its_makers_signature_and_finds_the_id_and_type() {
    let form = ("Content-Type", "application/x-www-form-urlencoded");
    let cases: [(_, _, &[_]); 6] = [
        (
            "github",
            "payload=%7B%22text%22%3A%22Gr%C3%BC%C3%9Fe%22%7D",
            &[form, ("X-GitHub-Delivery", "e-1"), ("X-GitHub-Event", "made")],
        ),
        ("stripe", r#"{"id": "e-1", "type": "made", "text": "Grüße"}"#, &[]),
        ("slack", r#"{"event_id": "e-1", "event": {"type": "made"}, "text": "Grüße"}"#, &[]),
        (
            "shopify",
            r#"{"text": "Grüße"}"#,
            &[("X-Shopify-Webhook-Id", "e-1"), ("X-Shopify-Topic", "made")],
        ),
        ("gitlab", r#"{"object_kind": "made", "text": "Grüße"}"#, &[("X-Gitlab-Event", "A Hook")]),
        ("standard", r#"{"type": "made", "text": "Grüße"}"#, &[]),
    ];
    let project = Project::embedded().await;
    for (scheme, ..) in cases {
        let item = json!({"text": "{{ body.text }}"});
        let route = json!({"event_type": "made", "queue": "$PROJECT-tickets", "item": item});
        let webhook = json!({"scheme": scheme, "secret": SECRET, "routes": [route]});
        project.set(&format!("webhooks.{scheme}"), webhook);
    }
    let daemon = project.serve().await;

    for (scheme, body, more) in cases {
        let mut headers = signed(scheme, body).await;
        headers.extend(more.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        post(&daemon, scheme, &headers, &body.replace("Gr", "Fr")).await.expect_problem(401);
        for _ in 0..2 {
            post(&daemon, scheme, &headers, body).await.expect(202);
        }
        let run = daemon.api.wait_for_run(&format!("{scheme}:e-1"), "completed").await;
        assert_eq!(run["output"], "Re: Grüße");
    }
    let handshake = r#"{"type": "url_verification", "challenge": "c"}"#;
    post(&daemon, "slack", &Headers::new(), handshake).await.expect_problem(401);
    let answer = post(&daemon, "slack", &signed("slack", handshake).await, handshake).await;
    assert_eq!(answer.expect(200).json(), json!({"challenge": "c"}));
    daemon.api.wait_for_metric("items_duplicate_total", &[], 6).await;
    assert_eq!(daemon.api.runs("").await.len(), 6);
}

#[tokio::test]
async fn an_event_is_rejected_or_kept_until_its_route_can_map_it() {
    let project = Project::on_rabbitmq().await;
    let route_with = |text: &str| {
        let item = json!({"when": "body.action == 'opened'", "text": text});
        project.webhook(json!([{"queue": "$PROJECT-tickets", "item": item}]));
    };
    route_with("{{ body.titel }}");
    let mut daemon = project.serve().await;
    let opened = r#"{"action": "opened", "title": "Help"}"#;

    Response::to(daemon.api.webhook("issues", "1", r#"{"action": "closed"}"#)).await.expect(204);
    Response::to(daemon.api.webhook("issues", "2", opened)).await.expect(202);

    assert_eq!(daemon.api.metric("items_filtered_total", &[]).await, Some(1.0));
    let letter = project.dead_letters().take().await;
    assert_eq!(letter.body, opened.as_bytes());
    assert_contains(&letter.detail(), "`body.titel` is not defined");
    assert_lacks(&letter.header("x-currier-webhook").unwrap(), "sha256=");

    daemon.stop().await;
    route_with("{{ headers['X-GitHub-Event'] }}: {{ body.title }}");
    let daemon = project.serve().await;
    project.tickets().publish(&letter).await;
    let run = daemon.api.wait_for_run("github:2", "completed").await;
    assert_eq!(run["output"], "Re: issues: Help");
    assert_eq!(daemon.api.runs("").await.len(), 1);
}
