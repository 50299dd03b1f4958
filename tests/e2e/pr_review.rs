//! The example in `config/pr-review`, with kills of the daemon and of the broker.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::*;

const PULL_REQUESTS: usize = 100;
/// RabbitMQ can lose a quorum queue that is younger than this when it is killed, and gives no sign
/// of when the danger is over.
const SETTLING: Duration = Duration::from_secs(5);

async fn example() -> Project {
    let project = Project::with_example("pr-review").await;
    project.tools.reply_with(|request| Reply::new(200, format!("diff of {}.", request.uri.path())));
    project.model.reply_with(|chat| match serde_json::from_str::<Value>(chat.input()) {
        Ok(event) if chat.round() == 0 => call(
            "read_diff",
            json!({"owner": "acme", "repository": "shop", "number": event["number"]}),
        ),
        Ok(_) => answer(chat.said_by("tool")[0]),
        Err(_) => answer(chat.input()),
    });
    project
}

async fn start(project: &Project, node: &OwnNode) -> Daemon {
    let mut command = project.command(&["serve", "--config", "example/currier.yaml"]);
    command.envs([
        ("AMQP_URL", &*node.url),
        ("MODEL_URL", &project.model.url()),
        ("MODEL", "fake"),
        ("GITHUB_API_URL", &project.tools.url),
        ("GITHUB_TOKEN", "not-a-real-token"),
        ("GITHUB_WEBHOOK_SECRET", WEBHOOK_SECRET),
    ]);
    Daemon::start(&mut command).await
}

async fn deliver(daemon: &Daemon, numbers: std::ops::Range<usize>) {
    let send = async |number: usize| {
        let event =
            json!({"action": "opened", "number": number, "repository": {"full_name": "acme/shop"}});
        let request = daemon.api.webhook("pull_request", &format!("d-{number}"), event.to_string());
        Response::to(request).await.expect(202);
    };
    futures_util::future::join_all(numbers.map(send)).await;
}

#[tokio::test]
async fn a_hundred_webhooks_give_a_hundred_reviews() {
    let project = example().await;
    let mut node = OwnNode::start().await;
    let mut daemon = start(&project, &node).await;
    daemon.api.wait_for_readyz(200).await;
    let settled = Instant::now() + SETTLING;

    for batch in 0..5 {
        let numbers = batch * 20..batch * 20 + 20;
        let calls = project.model.server.count();
        if batch == 3 {
            tokio::time::sleep_until(settled).await;
        }
        deliver(&daemon, numbers.clone()).await;
        // Enough calls for the interrupted runs to progress, or they would be taken for poison.
        project.model.wait_for_calls(calls + 90).await;
        if batch == 3 {
            node.restart().await;
            daemon.api.wait_for_readyz(200).await;
            continue;
        }
        daemon.kill().await;
        daemon = start(&project, &node).await;
        // A sender may deliver again what was accepted.
        deliver(&daemon, numbers.start..numbers.start + 5).await;
    }

    let runs = 4 * PULL_REQUESTS;
    daemon.api.wait_for_metric("runs", &[("status", "completed")], runs as u32).await;
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    daemon.api.wait_for_metric("queue_depth", &[("queue", "pr-notes")], 0).await;
    assert_eq!(daemon.api.runs("limit=1000").await.len(), runs, "a group or a dead run is left");
    let rabbit = Rabbit::connect_to(&node.url).await;
    let mut reviews = BTreeMap::new();
    for copy in within_deadline("the reviews", rabbit.queue("pr-reviews").drain()).await {
        let first = reviews.entry(text(&copy.json()["id"]).to_owned()).or_insert(copy.clone());
        assert_eq!(first.body, copy.body, "two copies of a review differ");
    }
    assert_eq!(reviews.len(), PULL_REQUESTS);
    for number in 0..PULL_REQUESTS {
        let is_its =
            |review: &&Message| review.json()["payload"]["delivery_id"] == format!("d-{number}");
        let review = reviews.values().find(is_its).expect("a pull request has no review").answer();
        for reviewer in ["security", "tests", "design"] {
            let note = format!("(from: {reviewer}) ---\ndiff of /repos/acme/shop/pulls/{number}.");
            assert_contains(&review, &note);
        }
    }
}
