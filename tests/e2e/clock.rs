//! The wall clock steps, or the daemon is frozen. libfaketime moves the daemon's clock alone.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

pub fn set_clock(project: &Project, offset: &str) {
    project.write("clock.new", offset);
    std::fs::rename(project.path("clock.new"), project.path("clock")).unwrap();
}

async fn serve_on_own_clock(project: &Project) -> Daemon {
    serve_at(project, "+0").await
}

pub async fn serve_at(project: &Project, offset: &str) -> Daemon {
    need("faketime");
    set_clock(project, offset);
    let clock = project.path("clock");
    let environment = [
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
    ];
    project.serve_with(&environment).await
}

/// In hours, how far apart the first and the last event of a run are.
async fn hours_spanned(daemon: &Daemon, run: &serde_json::Value) -> i64 {
    let events = daemon.api.events(run).await;
    let at = |event: &serde_json::Value| event["at"].as_f64().unwrap();
    ((at(events.last().unwrap()) - at(&events[0])) / 3_600_000.0).round() as i64
}

#[tokio::test]
async fn an_hour_ahead_is_no_working_time() {
    let project = Project::embedded().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.script([call("lookup", json!({})), answer("Done.")]);
    let model = project.model.hold(|_| true);
    let daemon = serve_on_own_clock(&project).await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;

    set_clock(&project, "+1h");
    model.release();

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!((&run["attempts"], hours_spanned(&daemon, &run).await), (&json!(0), 1));
}

#[tokio::test]
async fn an_hour_back_holds_no_retry_of_a_run_or_a_delivery() {
    let project = Project::embedded().await;
    let curing = "name: triage\nagent: triage\nqueue: $PROJECT-tickets\nretry_delay: 2s";
    project.write("triage.curing.yaml", &format!("{curing}\noutput: {{url: $TOOLS/in}}"));
    project.model.fail_after(call("lookup", json!({})), "Fail");
    project.tools.reply_with(|_| Reply::new(500, ""));
    let daemon = serve_on_own_clock(&project).await;
    project.submit(&daemon, &item("t-1", "Fail")).await;
    project.submit(&daemon, &item("t-2", "Deliver")).await;
    daemon.wait_for_log("retry scheduled").await;
    daemon.wait_for_log("delivery failed").await;

    set_clock(&project, "-1h");
    project.model.script([answer("Done.")]);
    project.tools.reply_with(|_| Reply::new(200, ""));

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!(hours_spanned(&daemon, &run).await, -1);
}

#[tokio::test]
async fn a_year_ahead_gives_up_no_delivery() {
    let project = Project::embedded().await;
    crate::routes::set_routes(&project, &["{url: $TOOLS/in}"]);
    project.tools.reply_with(|_| Reply::new(500, ""));
    let daemon = serve_on_own_clock(&project).await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    daemon.wait_for_log("delivery failed").await;

    set_clock(&project, "+1y");

    let so_far = daemon.logged("delivery failed").len();
    let failures = daemon.wait_for_logs("delivery failed", so_far + 2).await;
    assert!(failures.iter().all(|line| line["given_up"] == false));
}

#[tokio::test]
async fn an_answer_that_came_during_a_freeze_is_read() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let project = Project::embedded().await;
    project.only_tool("refund", "timeout: 3s\nhttp: {method: POST, url: $TOOLS/refund}");
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;

    daemon.freeze().await;
    tool.release();
    // The freeze has to outlast the timeout.
    tokio::time::sleep(TIMEOUT).await;
    daemon.signal(Signal::CONT);

    assert_eq!(tool_events(&daemon.api.wait_for_run("t-1", "completed").await), ["refund:ok"]);
}

#[tokio::test]
async fn an_hour_back_makes_no_earlier_success_count_against_an_unpaid_item() {
    let project = Project::embedded().await;
    let daemon = serve_on_own_clock(&project).await;
    project.run_until(&daemon, &item("t-1", "Cheap"), "completed").await;
    project.model.reply_with(|chat| match chat.input() {
        "Costly" => Reply::new(402, ""),
        _ => answer("Fine."),
    });

    set_clock(&project, "-1h");
    project.submit(&daemon, &item("t-2", "Costly")).await;

    daemon.wait_for_logs("the provider lacks the credit for a request", 2).await;
    assert_eq!(daemon.logged("attempt failed").len(), 0);
}
