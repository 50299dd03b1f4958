//! Runs and deliveries passing from one daemon to another.

use super::*;

/// Returns once the one daemon is in the middle of a `once` call, which `tools` holds.
async fn start_a_refund(project: &Project) -> Daemon {
    project.only_tool("refund", "on_unknown: park\nhttp: {method: POST, url: $TOOLS/refund}");
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;
    daemon
}

#[tokio::test]
async fn a_dead_daemons_run_resumes_from_its_checkpoint_and_any_daemon_resolves_it() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(SHORT_LEASE).await;
    let _tool = project.tools.hold(|_| true);
    let mut dead = start_a_refund(&project).await;
    let heir = project.serve().await;

    dead.kill().await;

    assert_eq!(heir.wait_for_log("resumed").await["checkpoint"], "awaiting_tools");
    let run = heir.api.wait_for_run("t-1", "parked").await;
    let third = project.serve().await;
    let call_id = &run["pending_calls"][0]["call_id"];
    let verdict = json!({"call_id": call_id, "outcome": "happened", "result": "It went out."});
    assert!(third.api.post_json(&run_path(&run, "/resolve"), &verdict).await.status < 300);
    assert_eq!(heir.api.wait_for_run("t-1", "completed").await["attempts"], 0);
    assert_eq!(project.model.last_chat().said_by("tool"), ["It went out."]);
    assert_eq!((project.tools.count(), project.model.rounds_about("Help")), (1, vec![0, 1]));
}

#[tokio::test]
async fn a_daemon_that_froze_past_its_lease_records_nothing_and_repeats_nothing() {
    let project = Project::embedded().await;
    let database = project.on_postgres(SHORT_LEASE).await;
    let tool = project.tools.hold(|_| true);
    let mut sleeper = start_a_refund(&project).await;
    let mut heir = project.serve().await;

    sleeper.freeze().await;
    tool.release();
    let run = heir.api.wait_for_run("t-1", "parked").await;
    let journal = heir.api.events(&run).await;
    heir.stop().await;
    sleeper.signal(Signal::CONT);

    // The daemon still takes new work, and its drain waits for whatever the old run's driver does.
    project.model.script([answer("Fine.")]);
    let has_rejoined = async || database.finds("select from currier.owners").await.then_some(());
    eventually("a new lease", has_rejoined).await;
    sleeper.api.wait_for_readyz(200).await;
    project.run_until(&sleeper, &item("t-2", "More"), "completed").await;
    sleeper.stop().await;
    assert_eq!(project.serve().await.api.events(&run).await, journal);
    assert_eq!((project.tools.count(), project.model.rounds_about("Help")), (1, vec![0]));
}

#[tokio::test]
async fn a_draining_daemon_hands_a_run_over_before_it_has_stopped() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.set("drain_timeout", "1h");
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let quick = project.model.hold(|chat| chat.input() == "Quick");
    let slow = project.model.hold(|chat| chat.input() == "Slow");
    let mut leaver = project.serve().await;
    project.submit(&leaver, &item("quick", "Quick")).await;
    project.submit(&leaver, &item("slow", "Slow")).await;
    project.model.wait_for_calls(2).await;
    let heir = project.serve().await;

    leaver.signal(Signal::TERM);
    leaver.api.wait_for_readyz(503).await;
    quick.release();

    assert_eq!(heir.wait_for_log("completed").await["item"], "quick");
    assert_eq!(leaver.exit_status(), None);
    slow.release();
    assert!(leaver.wait_for_exit().await.success());
    heir.api.wait_for_run("slow", "completed").await;
    assert_eq!(["Quick", "Slow"].map(|input| project.model.rounds_about(input)), [[0, 1]; 2]);
    assert_eq!(project.tools.count(), 2);
}

#[tokio::test]
async fn an_idle_daemon_takes_what_a_busy_one_has_not_started() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    set_concurrency(&project, 1);
    let slow = project.model.hold(|chat| chat.input() == "Slow");
    let busy = project.serve().await;
    project.run_until(&busy, &item("slow", "Slow"), "running").await;
    project.run_until(&busy, &item("behind", "Behind"), "queued").await;

    let mut idle = project.serve().await;

    assert_eq!(idle.wait_for_log("completed").await["item"], "behind");
    idle.stop().await;
    slow.release();
    // With one slot, this comes after the busy daemon's own ticket for the run that it lost.
    project.run_until(&busy, &item("last", "Last"), "completed").await;
    assert_eq!(project.model.server.count(), 3);
}

#[tokio::test]
async fn a_dead_daemons_output_is_delivered_by_another() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(SHORT_LEASE).await;
    crate::routes::set_routes(&project, &["{url: $TOOLS/in, format: json}"]);
    let receiver = project.tools.hold(|_| true);
    let mut dead = project.serve().await;
    project.submit(&dead, &item("t-1", "Help")).await;
    project.tools.wait_for_requests(1).await;
    let heir = project.serve().await;

    dead.kill().await;
    receiver.release();

    project.tools.wait_for_requests(2).await;
    let is_delivered = async || {
        let run = heir.api.wait_for_run("t-1", "completed").await;
        (run["deliveries"][0]["state"] == "delivered").then_some(())
    };
    eventually("the delivery to be recorded", is_delivered).await;
    let copies = project.tools.requests();
    assert_eq!((&copies[0].body, &copies[0].headers), (&copies[1].body, &copies[1].headers));
}
