use serde_json::Value;

use super::serve;
use crate::support::*;

async fn overview(project: &Project) -> Value {
    let queues = project.cli(&["queues", "list", "--json"]).await.json_lines();
    queues.into_iter().find(|queue| queue["name"] == project.queue_name("tickets")).unwrap()
}

#[tokio::test]
async fn a_pause_leaves_items_in_the_broker_and_outlasts_a_kill() {
    let project = Project::on_rabbitmq().await;
    let tickets = project.tickets();
    let slow = project.model.hold(|_| true);
    let mut daemon = serve(&project).await;
    tickets.send(&item("t-1", "Begun")).await;
    project.model.wait_for_calls(1).await;

    project.cli(&["queues", "pause", &tickets.name]).await.success();
    eventually("no consumer", async || (tickets.consumers().await == Some(0)).then_some(())).await;
    tickets.send(&item("t-2", "Held")).await;
    slow.release();

    assert_eq!(project.replies().take().await.answer(), "Re: Begun");
    daemon.kill().await;
    let daemon = serve(&project).await;
    daemon.api.wait_for_metric("queue_paused", &[("queue", &tickets.name)], 1).await;
    let held = async || Some(overview(&project).await).filter(|queue| queue["depth"] == 1);
    assert_eq!(eventually("the depth", held).await["paused"], true);
    assert_eq!(daemon.api.runs("").await.len(), 1);

    project.cli(&["queues", "resume", &tickets.name]).await.success();
    daemon.api.wait_for_run("t-2", "completed").await;
    assert_eq!(overview(&project).await["paused"], false);
}

#[tokio::test]
async fn a_paused_embedded_queue_accepts_items_and_starts_none() {
    let project = Project::embedded().await;
    project.agent("other", "", "You do something else.");
    project.curing("other", "side", "done", "");
    let daemon = serve(&project).await;
    let tickets = project.queue_name("tickets");
    project.cli(&["queues", "pause", &tickets]).await.success();

    project.submit(&daemon, &item("t-1", "Held")).await;
    daemon.api.enqueue(&project.queue_name("side"), &item("s-1", "Free")).await.expect(202);

    daemon.api.wait_for_run("s-1", "completed").await;
    assert_eq!(project.model.rounds_about("Held"), [0; 0]);
    project.cli(&["queues", "resume", &tickets]).await.success();
    daemon.api.wait_for_run("t-1", "completed").await;
    assert_contains(&project.cli(&["queues", "pause", "nowhere"]).await.failure(1), "nowhere");
}

#[tokio::test]
async fn a_paused_queue_starts_no_call_for_a_run_that_has_a_slot() {
    for waits_for_its_provider in [true, false] {
        let project = Project::embedded().await;
        project.model.script([Reply::new(401, "")]);
        let reply = project.model.hold(move |_| !waits_for_its_provider);
        let daemon = serve(&project).await;
        let status = if waits_for_its_provider { "waiting" } else { "running" };
        project.run_until(&daemon, &item("t-1", "Help"), status).await;
        project.model.wait_for_calls(1).await;
        let tickets = project.queue_name("tickets");

        project.cli(&["queues", "pause", &tickets]).await.success();
        project.model.script([call("refund", serde_json::json!({})), answer("Done.")]);
        reply.release();

        daemon.api.wait_for_run("t-1", "queued").await;
        assert_eq!((project.model.rounds_about("Help"), project.tools.count()), (vec![0], 0));
        project.cli(&["queues", "resume", &tickets]).await.success();
        assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["attempts"], 0);
        assert_eq!(project.tools.count(), 1);
    }
}

#[tokio::test]
async fn a_pause_holds_for_the_runs_of_a_queue_whose_curing_is_gone() {
    let project = Project::embedded().await;
    project.model.script([call("refund", serde_json::json!({})), answer("Done.")]);
    let reply = project.model.hold(|_| true);
    let mut daemon = serve(&project).await;
    project.run_until(&daemon, &item("t-1", "Help"), "running").await;
    project.model.wait_for_calls(1).await;
    let tickets = project.queue_name("tickets");
    project.cli(&["queues", "pause", &tickets]).await.success();
    reply.release();
    daemon.api.wait_for_run("t-1", "queued").await;
    daemon.stop().await;
    project.curing("triage", "letters", "replies", "");

    let daemon = serve(&project).await;

    assert_eq!(daemon.wait_for_log("queue paused").await["queue"], tickets);
    assert_eq!(project.tools.count(), 0);
    project.cli(&["queues", "resume", &tickets]).await.success();
    daemon.api.wait_for_run("t-1", "completed").await;
    project.curing("triage", "tickets", "replies", "");
    project.cli(&["reload"]).await.success();
    project.run_until(&daemon, &item("t-2", "Again"), "completed").await;
}
