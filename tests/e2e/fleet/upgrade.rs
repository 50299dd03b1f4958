//! A fleet in the middle of an upgrade. One daemon plays the next release.

use super::*;

async fn serve_newer(project: &Project) -> Daemon {
    project.serve_with(&[("CURRIER_TEST_RECORD_VERSION", "1000")]).await
}

#[tokio::test]
async fn an_older_daemon_leaves_newer_runs_messages_and_deliveries_to_newer_daemons() {
    let project = Project::embedded().await;
    let database = project.on_postgres(ENDLESS_LEASE).await;
    crate::routes::set_routes(&project, &["{url: $TOOLS/in}"]);
    let model = project.model.hold(|chat| chat.input() == "Slow");
    let receiver = project.tools.hold(|_| true);
    let mut newer = serve_newer(&project).await;
    project.run_until(&newer, &item("owed", "Owed"), "completed").await;
    let slow = project.run_until(&newer, &follow_up("c", "slow", "Slow"), "running").await;
    newer.kill().await;
    drop((model, receiver));
    database.end_leases().await;

    let mut older = project.serve().await;

    assert_eq!(older.wait_for_log("run left to newer daemons").await["run"], slow["run_id"]);
    older.wait_for_log("deliveries left to newer daemons").await;
    project.run_until(&older, &item("own", "Help"), "completed").await;
    let summary = older.api.get(&run_path(&slow, "")).await.expect(200).json();
    assert_contains(text(&summary["set_aside"]), "newer currier");
    older.api.post(&run_path(&slow, "/cancel"), "").await.expect_problem(503);
    project.submit(&older, &follow_up("c", "more", "More")).await;
    older.wait_for_log("a message is left to newer daemons").await;

    let newer = serve_newer(&project).await;

    assert_eq!(newer.api.wait_for_run("slow", "completed").await["attempts"], 0);
    newer.api.wait_for_run("more", "completed").await;
    older.stop().await;
    newer.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!(newer.api.runs("status=dead").await.len(), 0);
    assert_eq!(newer.api.metric("outbox_failed", &[]).await, Some(0.0));
}

#[tokio::test]
async fn daemons_are_replaced_one_at_a_time_while_items_run() {
    const EACH: usize = 8;
    let project = Project::on_rabbitmq().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let mut older: [_; 2] = fleet_of(&project).await;
    let mut newer = Vec::new();
    let send = async |stage: usize| {
        for number in stage * EACH..(stage + 1) * EACH {
            // Each is sent twice, so that older daemons meet repeats of newer runs.
            let ticket = item(&format!("t-{number}"), &format!("Ticket {number}"));
            project.tickets().send(&ticket).await;
            project.tickets().send(&ticket).await;
        }
    };

    for (stage, old) in older.iter_mut().enumerate() {
        send(2 * stage).await;
        newer.push(serve_newer(&project).await);
        send(2 * stage + 1).await;
        old.stop().await;
    }

    wait_for_sum(&[&newer[0], &newer[1]], "runs", &[("status", "completed")], 4 * EACH).await;
    assert_eq!(project.tools.count(), 4 * EACH);
    assert_eq!(newer[0].api.runs("").await.len(), 4 * EACH);
}

#[tokio::test]
async fn with_no_newer_daemon_left_a_repeat_of_its_item_is_dead_lettered() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    let mut newer = serve_newer(&project).await;
    project.run_until(&newer, &item("t-1", "Help"), "completed").await;
    newer.stop().await;
    let older = project.serve().await;

    let repeat = project.run_until(&older, &item("t-1", "Help"), "dead").await;

    assert_contains(text(&repeat["detail"]), "newer currier");
    project.run_until(&older, &item("t-2", "Help"), "completed").await;
}
