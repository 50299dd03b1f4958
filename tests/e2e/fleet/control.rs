//! An operator's order holds for the fleet, whichever daemon takes it.

use super::*;

#[tokio::test]
async fn a_call_is_approved_through_another_daemon_after_its_own_has_died() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.only_tool("refund", "http: {method: POST, url: $TOOLS/refund}\napproval: true");
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let mut asker = project.serve().await;
    let run = project.run_until(&asker, &item("t-1", "Help"), "parked").await;
    asker.kill().await;
    let daemons: [_; 2] = fleet_of(&project).await;

    let verdict = json!({"call_id": run["pending_calls"][0]["call_id"]});
    let path = run_path(&run, "/approve");
    let answers = join_all(daemons.iter().map(|each| each.api.post_json(&path, &verdict))).await;

    let mut statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 409]);
    assert_eq!(tool_events(&daemons[0].api.wait_for_run("t-1", "completed").await), ["refund:ok"]);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_cancel_and_a_pause_reach_the_other_daemon() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    let _stuck = project.model.hold(|_| true);
    let driver = project.serve().await;
    let run = project.run_until(&driver, &item("t-1", "Help"), "running").await;
    project.model.wait_for_calls(1).await;
    let other = project.serve().await;
    let tickets = project.queue_name("tickets");

    other.api.post(&run_path(&run, "/cancel"), "").await.expect(200);
    other.api.wait_for_run("t-1", "cancelled").await;

    other.api.post(&format!("/v1/queues/{tickets}/pause"), "").await.expect(200);
    driver.wait_for_log("queue paused").await;
}

#[tokio::test]
async fn a_finished_run_expires_from_the_database_and_a_dead_one_stays() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.set("retention", json!({"runs": "2s", "hides": "2s", "dedup": "2s"}));
    project.write("triage.curing.yaml", "name: triage\nagent: triage\nqueue: $PROJECT-tickets");
    let [daemon, _other] = fleet_of(&project).await;
    project.run_until(&daemon, &json!({"id": "t-1", "hide_id": "absent"}), "dead").await;

    project.submit(&daemon, &item("t-2", "Help")).await;
    project.model.wait_for_calls(1).await;

    let expired = async || daemon.api.runs("item_id=t-2").await.is_empty().then_some(());
    eventually("the run to expire", expired).await;
    assert_eq!(daemon.api.runs("status=dead").await.len(), 1);
}

#[tokio::test]
async fn an_order_has_no_other_run_read_again() {
    let project = Project::embedded().await;
    let database = project.on_postgres(ENDLESS_LEASE).await;
    let _stuck = project.model.hold(|_| true);
    let driver = project.serve().await;
    let run = project.run_until(&driver, &item("t-1", "Help"), "running").await;
    project.run_until(&driver, &item("bystander", "Help"), "running").await;
    project.model.wait_for_calls(2).await;
    // A daemon that read this journal would set its run aside.
    database
        .execute("update currier.journal set lines = 'x' where position('bystander' in lines) > 0")
        .await;
    let other = project.serve().await;

    other.api.post(&run_path(&run, "/cancel"), "").await.expect(200);
    other.api.post(&format!("/v1/queues/{}/pause", project.queue_name("tickets")), "").await;

    driver.wait_for_log("cancelled").await;
    driver.wait_for_log("queue paused").await;
    assert_eq!(driver.logged("run set aside").len(), 0);
}
