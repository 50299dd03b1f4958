//! What comes again by accident is dropped, and what is sent again on purpose runs.

use rustix::process::Signal;

use super::*;

/// <https://github.com/Bogdanp/dramatiq/issues/148>
///
/// The daemon acknowledges long before it has an output, so here the proxy loses that.
#[tokio::test]
async fn report_10_a_stop_between_the_confirm_and_the_ack_makes_no_second_run() {
    for signal in [Signal::TERM, Signal::KILL] {
        let project = project().await;
        let proxy = project.proxy_broker().await;
        let mut daemon = project.serve().await;
        send_and_lose_the_ack(&project, &proxy, "twice").await;
        daemon.wait_for_log("completed").await;
        daemon.api.wait_for_metric("outbox_pending", &[], 0).await;

        daemon.signal(signal);
        assert_eq!(daemon.wait_for_exit().await.success(), signal == Signal::TERM);

        let daemon = project.serve().await;
        assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "twice");
        assert_eq!(check(&project, &[&daemon], &["twice"]).await, 1);
    }
}

#[tokio::test]
async fn report_10_a_kill_before_the_confirm_is_recorded_repeats_the_same_output() {
    let project = project().await;
    let proxy = project.proxy_broker().await;
    let mut daemon = project.serve_with(&[("CURRIER_CRASH_AT", "after:publish#1")]).await;

    send_and_lose_the_ack(&project, &proxy, "twice").await;
    daemon.wait_for_exit().await;

    let daemon = project.serve().await;
    assert_eq!(daemon.wait_for_log("duplicate dropped").await["item"], "twice");
    assert_eq!(check(&project, &[&daemon], &["twice"]).await, 2);
}

/// <https://github.com/MassTransit/MassTransit/issues/3998>
#[tokio::test]
async fn report_11_a_dead_letter_runs_again_and_a_completed_item_does_not() {
    let project = project().await;
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.fail_after(call("refund", json!({"ticket": "unlucky"})), "unlucky");
    let daemon = project.serve().await;
    project.tickets().send(&ticket("unlucky")).await;
    let letter = project.dead_letters().take().await;
    project.model.reply_with(refund_and_answer);

    project.tickets().publish(&letter).await;

    let run = daemon.api.wait_for_run("unlucky", "completed").await;
    assert_eq!(run["run_id"], letter.header("x-currier-run").unwrap());

    project.tickets().send(&ticket("unlucky")).await;
    project.tickets().publish(&letter).await;

    daemon.wait_for_logs("duplicate dropped", 2).await;
    // Only the call that failed is made again.
    assert_eq!(check_rounds(&project, &[&daemon], &["unlucky"], &[vec![0, 1, 1]]).await, 1);
}
