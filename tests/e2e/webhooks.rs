//! Signed intake over HTTP.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

async fn with_webhook(project: Project) -> Project {
    project.webhook(json!([{"queue": "$PROJECT-tickets"}]));
    project
}

async fn send(daemon: &Daemon, delivery: &str, body: &str) -> Response {
    Response::to(daemon.api.webhook("issues", delivery, body)).await
}

#[tokio::test]
async fn only_a_signed_body_is_taken_and_it_needs_no_token() {
    let project = with_webhook(Project::embedded().await).await;
    project.set("api.token", "operator-token");
    let daemon = project.serve().await;
    let post = async |signature: &str| {
        let request = daemon.api.request(Method::POST, "/webhooks/github").body("Hello, World!");
        Response::to(request.header("X-Hub-Signature-256", signature)).await
    };
    // The example in GitHub's manual.
    let right = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

    let other_secret = signature("other", "Hello, World!");
    let other_body = signature(WEBHOOK_SECRET, "");
    for wrong in ["", "sha256=", "sha256=zz", &right[..39], &other_secret, &other_body] {
        post(wrong).await.expect_problem(401);
    }
    daemon.api.post("/webhooks/github", "Hello, World!").await.expect_problem(401);
    daemon.api.post("/webhooks/gitlab", "").await.expect_problem(404);

    // With no delivery id, each is an event of its own.
    let api = daemon.api.with_token("operator-token");
    for signature in [right, &right["sha256=".len()..]] {
        let accepted = post(signature).await.expect(202).json();
        let run = api.wait_for_run(text(&accepted["routes"][0]["id"]), "completed").await;
        assert_eq!(run["output"], "Re: Hello, World!");
    }
    assert_eq!(api.runs("").await.len(), 2);
    assert_lacks(&daemon.log(), WEBHOOK_SECRET);
}

#[tokio::test]
async fn an_empty_secret_refuses_everything() {
    let project = with_webhook(Project::embedded().await).await;
    project.set("webhooks.github.secret", "");
    let daemon = project.serve().await;

    let request = daemon.api.request(Method::POST, "/webhooks/github").body("x");

    Response::to(request.header("X-Hub-Signature-256", signature("", "x")))
        .await
        .expect_problem(401);
}

#[tokio::test]
async fn the_source_and_event_type_pick_the_routes() {
    let project = Project::embedded().await;
    project.agent("audit", "", "{{source}} sent {{event_type}} as {{delivery_id}}.");
    project.curing("audit", "audit", "replies", "");
    project.webhook(json!([
        {"event_type": "issues", "queue": "$PROJECT-tickets"},
        {"event_type": "issues", "queue": "$PROJECT-audit"},
        {"event_type": "push", "queue": "$PROJECT-tickets"},
    ]));
    let shop = json!({
        "source": "till", "path": "/hooks/shop", "secret": "shop-secret",
        "signature_header": "X-Signature", "delivery_header": "X-Id",
        "routes": [{"queue": "$PROJECT-audit"}],
    });
    project.set("webhooks.shop", shop);
    let daemon = project.serve().await;

    Response::to(daemon.api.webhook("star", "0", "Nice")).await.expect(204);
    let push = Response::to(daemon.api.webhook("push", "1", "Code")).await.expect(202).json();
    let issue = send(&daemon, "2", "Help").await.expect(202).json();
    let request = daemon.api.request(Method::POST, "/hooks/shop?event_type=sale").body("Sold");
    let request =
        request.header("X-Signature", signature("shop-secret", "Sold")).header("X-Id", "3");
    Response::to(request).await.expect(202);

    let leg =
        |id, curing, queue| json!({"id": id, "curing": curing, "queue": project.queue_name(queue)});
    assert_eq!(push["routes"], json!([leg("github:1", "triage", "tickets")]));
    assert_eq!(
        issue["routes"],
        json!([leg("github:2", "triage", "tickets"), leg("github:2", "audit", "audit")])
    );
    daemon.api.wait_for_metric("runs", &[("status", "completed")], 4).await;
    for run in daemon.api.runs("item_id=github:2").await {
        assert_eq!(
            (&run["hide_id"], &run["correlation_id"]),
            (&issue["hide_id"], &issue["hide_id"])
        );
    }
    let prompts: String = project.model.chats().iter().map(Chat::everything).collect();
    assert_contains(&prompts, "github sent issues as 2.");
    assert_contains(&prompts, "till sent sale as 3.");
}

#[tokio::test]
async fn a_delivery_id_makes_one_run_even_after_a_restart() {
    let project = with_webhook(Project::embedded().await).await;
    let mut daemon = project.serve().await;
    let first = send(&daemon, "1", "Help").await.expect(202).json();
    daemon.api.wait_for_run("github:1", "completed").await;
    daemon.stop().await;
    let daemon = project.serve().await;

    assert_eq!(send(&daemon, "1", "Help").await.expect(202).json(), first);
    daemon.wait_for_log("duplicate dropped").await;
    send(&daemon, "1", "Other").await.expect(202);
    let same_body = send(&daemon, "2", "Help").await.expect(202).json();

    assert_eq!(daemon.api.wait_for_run("github:1", "dead").await["reason"], "id_conflict");
    daemon.api.wait_for_run("github:2", "completed").await;
    assert_ne!(same_body["hide_id"], first["hide_id"]);
    assert_eq!(project.model.chats().len(), 2);
}

#[tokio::test]
async fn a_full_queue_turns_the_whole_event_away() {
    let project = Project::on_rabbitmq().await;
    project.agent("audit", "", "audit");
    project.curing("audit", "audit", "replies", "");
    project.webhook(json!([{"queue": "$PROJECT-audit"}, {"queue": "$PROJECT-tickets"}]));
    let limits = json!({"concurrency": 1, "max_depth": 3});
    project.set(&format!("queues.{}", project.tickets().name), limits);
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    for id in ["a", "b", "c", "d", "e", "f"] {
        project.tickets().send(&item(id, "Help")).await;
    }
    project.model.wait_for_calls(1).await;
    let paused = async || (project.tickets().consumers().await == Some(0)).then_some(());
    eventually("intake to pause", paused).await;

    let refusal = send(&daemon, "1", "Help").await.expect_problem(503);

    assert_eq!(refusal.headers["retry-after"], "5");
    assert_contains(&refusal.text(), "max_depth");
    model.release();
    daemon.api.wait_for_metric("runs", &[("status", "completed")], 6).await;
    assert_eq!(daemon.api.runs("item_id=github:1").await.len(), 0);
    send(&daemon, "1", "Help").await.expect(202);
    daemon.api.wait_for_metric("runs", &[("status", "completed")], 8).await;
}

#[tokio::test]
async fn a_burst_does_not_overfill_a_queue() {
    let project = with_webhook(Project::embedded().await).await;
    let limits = json!({"concurrency": 1, "max_depth": 4});
    project.set(&format!("queues.{}", project.queue_name("tickets")), limits);
    let _model = project.model.hold(|_| true);
    let daemon = project.serve().await;

    let status = async |id: u32| send(&daemon, &id.to_string(), "Help").await.status;
    let statuses = futures_util::future::join_all((0..20).map(status)).await;

    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert!((1..=5).contains(&count(202)) && count(202) + count(503) == 20, "{statuses:?}");
}

#[tokio::test]
async fn what_got_a_202_survives_a_kill_with_the_broker_down() {
    let project = with_webhook(Project::on_rabbitmq().await).await;
    let link = project.proxy_broker().await;
    link.cut();
    let model = project.model.hold(|_| true);
    let mut daemon = project.start().await;

    send(&daemon, "1", "Help").await.expect(202);
    daemon.kill().await;

    link.restore();
    model.release();
    let _daemon = project.serve().await;
    assert_eq!(project.replies().take().await.answer(), "Re: Help");
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_by_name() {
    let project = with_webhook(Project::embedded().await).await;
    project.set("webhooks.github.max_body_bytes", 4);
    let daemon = project.serve().await;

    assert_contains(
        &send(&daemon, "1", "Hello").await.expect_problem(413).text(),
        "max_body_bytes",
    );
    assert_contains(
        &send(&daemon, &"1".repeat(256), "Help").await.expect_problem(413).text(),
        "id_bytes",
    );

    let longest = send(&daemon, &"1".repeat(255), "Help").await.expect(202).json();
    daemon.api.wait_for_run(text(&longest["routes"][0]["id"]), "completed").await;
}

#[tokio::test]
async fn a_faulty_webhook_does_not_load() {
    let project = Project::embedded().await;
    let to_tickets = json!({"queue": "$PROJECT-tickets"});
    for (key, value, fault) in [
        ("routes", json!([{"queue": "$PROJECT-ticket"}]), "no curing reads"),
        ("routes", json!([to_tickets, to_tickets]), "give each a `name`"),
        ("path", json!("/v1/runs"), "belongs to the API"),
        ("path", json!("/hooks/{name}"), "must be a path"),
    ] {
        project.webhook(json!([]));
        project.set(&format!("webhooks.github.{key}"), value);

        assert_contains(&project.cli(&["validate"]).await.failure(2), fault);
    }
}
