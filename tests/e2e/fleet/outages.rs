//! The database goes away, or the way to it does.

use std::time::{Duration, Instant};

use super::*;

#[tokio::test]
async fn a_daemon_keeps_its_results_through_an_outage_and_spends_no_attempt() {
    let (project, mut server) = tokio::join!(Project::on_rabbitmq(), OwnPostgres::start());
    project.use_store(&server.url, "20s");
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    let model = project.model.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Before")).await;
    project.model.wait_for_calls(1).await;

    server.crash().await;
    daemon.api.wait_for_readyz(503).await;
    project.tickets().send(&item("t-2", "During")).await;
    model.release();
    daemon.api.wait_for_metric("model_requests_total", &[], 1).await;

    assert_contains(&daemon.api.get("/readyz").await.text(), "the store is unavailable");
    daemon.api.get("/healthz").await.expect(200);
    daemon.api.put("/v1/hides/h", "Help").await.expect_problem(503);
    assert_eq!(daemon.api.metric("store_connected", &[]).await, Some(0.0));
    assert_eq!((daemon.logged("admitted").len(), project.replies().depth().await), (1, Some(0)));
    let latecomer = project.start().await;
    latecomer.api.get("/readyz").await.expect(503);

    server.restart().await;

    daemon.api.wait_for_readyz(200).await;
    latecomer.api.wait_for_readyz(200).await;
    for (id, input) in [("t-1", "Before"), ("t-2", "During")] {
        assert_eq!(latecomer.api.wait_for_run(id, "completed").await["attempts"], 0);
        assert_eq!(project.model.rounds_about(input), [0]);
        project.replies().take().await;
    }
}

#[tokio::test]
async fn nobody_takes_over_for_a_lease_after_reconnecting() {
    let project = Project::embedded().await;
    let database = Database::new().await;
    let proxy = Proxy::to(&database.url).await;
    project.use_store(&proxy.url, SHORT_LEASE);
    let model = project.model.hold(|_| true);
    let mut holder = project.serve().await;
    project.submit(&holder, &item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;
    let other = project.serve().await;

    proxy.go_silent();
    holder.kill().await;
    model.release();
    other.api.wait_for_readyz(503).await;
    let live = "select from currier.owners where expires_at > now()";
    eventually("the leases to run out", async || (!database.finds(live).await).then_some(())).await;
    let restored = Instant::now();
    proxy.restore();

    other.wait_for_log("resumed").await;
    assert!(restored.elapsed() >= Duration::from_secs(2), "the holder was given no time");
    assert_eq!(other.api.wait_for_run("t-1", "completed").await["attempts"], 0);
}

/// The start of a `once` call is the commit that can least afford a wrong guess.
async fn break_the_commit_of_a_start(cues: &'static [&'static str]) {
    let project = Project::embedded().await;
    let database = Database::new().await;
    let proxy = Proxy::to(&database.url).await;
    project.use_store(&proxy.url, "4s");
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let daemon = project.serve().await;
    proxy.hang_up_at(cues);

    project.submit(&daemon, &item("t-1", "Help")).await;

    daemon.wait_for_log("store unavailable").await;
    daemon.wait_for_log("completed").await;
    daemon.api.wait_for_readyz(200).await;
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    let events = daemon.api.events(&run).await;
    assert_eq!([count_of(&events, "started"), count_of(&events, "tool_started")], [1, 1]);
    assert_eq!(project.model.last_chat().said_by("tool"), ["refund done"]);
    assert_eq!((project.tools.count(), project.model.rounds_about("Help")), (1, vec![0, 1]));
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_not_made_again() {
    break_the_commit_of_a_start(&["tool_started", "COMMIT"]).await;
}

/// The first try stays open, with its locks, until the server times it out.
#[tokio::test]
async fn a_commit_that_never_arrived_is_made_again() {
    break_the_commit_of_a_start(&["tool_started"]).await;
}
