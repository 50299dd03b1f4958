//! The broker's own limits, on a node where they are low. Its tests take turns.

use std::process::Child;
use std::sync::LazyLock;

use tokio::sync::{Mutex, MutexGuard};

use super::*;

const LARGEST_MESSAGE: usize = 128 * 1024;

struct Node {
    url: String,
    _script: Child,
}

/// A test that holds the lock has the node to itself.
static NODE: LazyLock<Mutex<Node>> = LazyLock::new(|| {
    let settings = format!(
        "[{{rabbit, [{{consumer_timeout, 2000}}, {{channel_tick_interval, 100}}, \
         {{max_message_size, {LARGEST_MESSAGE}}}]}}]."
    );
    std::fs::create_dir_all(lab("")).unwrap();
    std::fs::write(lab("advanced.config"), settings).unwrap();
    let (url, _script) = start_lasting_node(&["--lab", &lab("")]);
    Mutex::new(Node { url, _script })
});

fn lab(file: &str) -> String {
    format!("{}/strict-broker/{}/{file}", env!("CARGO_TARGET_TMPDIR"), std::process::id())
}

async fn on_the_strict_broker() -> (MutexGuard<'static, Node>, Project) {
    let node = NODE.lock().await;
    let project = project_on(&node.url).await;
    (node, project)
}

async fn set_memory_limit(share: &str) {
    let mut command = tokio::process::Command::new(lab("rabbitmqctl"));
    finish(command.args(["set_vm_memory_high_watermark", share]), b"").await.success();
}

/// <https://github.com/celery/celery/issues/6760>
#[tokio::test]
async fn report_01_a_turn_outlasts_the_consumer_timeout_three_times_over() {
    let (_node, project) = on_the_strict_broker().await;
    let log = || std::fs::read_to_string(lab("log")).unwrap();
    let earlier = log().len();
    set_concurrency(&project, "tickets", 1);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    let ids = ["long", "admitted", "in-the-broker"];
    for id in ids {
        project.tickets().send(&ticket(id)).await;
    }
    project.tools.wait_for_requests(1).await;

    // A consumer that does hold its delivery is the clock.
    let clock = project.queue("clock");
    clock.declare().await;
    clock.send(&ticket("tick")).await;
    for _ in 0..3 {
        clock.hoard().await;
    }
    tool.release();

    check(&project, &[&daemon], &ids).await;
    let log = log();
    let timeouts = log[earlier..].lines().filter(|line| line.contains("has timed out"));
    assert_eq!(timeouts.count(), 3, "not only the clock's:\n{}", &log[earlier..]);
    assert_lacks(&daemon.log(), "consumer lost");
}

/// <https://github.com/celery/celery/issues/2689>
#[tokio::test]
async fn report_08_an_alarm_shows_in_a_metric_and_holds_up_no_exit() {
    let (_node, project) = on_the_strict_broker().await;
    project.set("drain_timeout", "1s");
    let last_call = project.model.hold(|chat| chat.round() == 1);
    let mut daemon = project.serve().await;
    project.tickets().send(&ticket("blocked")).await;
    project.model.wait_for_calls(2).await;

    set_memory_limit("0.000001").await;
    last_call.release();

    daemon.api.wait_for_metric("broker_blocked", &[], 1).await;
    assert_contains(&daemon.api.get("/readyz").await.expect_problem(503).text(), "alarm");
    let run = daemon.api.wait_for_run("blocked", "completed").await;
    assert_eq!(run["deliveries"][0]["state"], "pending");
    daemon.stop().await;

    set_memory_limit("0.9").await;
    let daemon = project.serve().await;
    check(&project, &[&daemon], &["blocked"]).await;
}

/// <https://github.com/DDMAL/Rodan/issues/1319>
#[tokio::test]
async fn report_09_an_oversized_output_fails_alone_and_is_kept() {
    let (_node, project) = on_the_strict_broker().await;
    let huge = "x".repeat(LARGEST_MESSAGE * 3 / 2);
    crate::routes::set_routes(&project, &["{queue: $PROJECT-replies, give_up_after: 1s}"]);
    let huge_answer = answer(&huge);
    project.model.reply_with(move |chat| match chat.input() {
        "huge" => huge_answer.clone(),
        _ => refund_and_answer(chat),
    });
    let endings = project.model.hold(|chat| chat.input() == "huge" || chat.round() == 1);
    let daemon = project.serve().await;
    for id in ["before", "huge", "beside"] {
        project.tickets().send(&ticket(id)).await;
    }
    project.model.wait_for_calls(5).await;

    endings.release();

    daemon.api.wait_for_metric("outbox_failed", &[], 1).await;
    let run = daemon.api.wait_for_run("huge", "completed").await;
    assert_eq!(run["deliveries"][0]["state"], "failed");
    assert_contains(text(&run["deliveries"][0]["error"]), "is larger than");
    let kept = daemon.api.get(&format!("/v1/hides/{}", text(&run["output_hide_id"]))).await;
    assert!(kept.expect(200).text() == huge);
    assert_eq!((&run["attempts"], project.model.rounds_about("huge")), (&json!(0), vec![0]));
    project.tickets().send(&ticket("later")).await;
    check(&project, &[&daemon], &["before", "beside", "later"]).await;
    assert!(daemon.logged("delivery failed").iter().all(|line| line["item"] == "huge"));
}
