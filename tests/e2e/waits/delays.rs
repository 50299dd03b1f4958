//! `after` on a route, and `not_before` on a curing.

use super::*;
use crate::clock::serve_at;
use crate::routes::{set_routes, states};

#[tokio::test]
async fn a_held_delivery_is_not_stuck_and_leaves_at_its_time() {
    let project = Project::embedded().await;
    let routes = ["{name: now, url: $TOOLS/now}", "{name: later, url: $TOOLS/later, after: 24h}"];
    set_routes(&project, &routes);
    let mut daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Thanks.")).await;
    let is_held = |run: &Value| states(run) == ["now=delivered", "later=held"];
    let held = async || daemon.api.runs("").await.pop().filter(is_held);

    let run = eventually("one delivery to be held", held).await;

    assert_eq!((waits(&run), hours_left(&run)), (vec!["after:later".to_owned()], 24.0));
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!(daemon.api.get("/v1/deliveries").await.json()["deliveries"], json!([]));
    daemon.kill().await;
    let _daemon = serve_at(&project, "+25h").await;
    project.tools.wait_for_requests(2).await;
    assert_eq!(project.tools.requests_to("later")[0].body, "Thanks.");
}

#[tokio::test]
async fn a_held_item_is_acknowledged_is_not_stuck_and_starts_at_its_time() {
    let project = Project::on_rabbitmq().await;
    project.curing("triage", "tickets", "replies", "not_before: '{{ payload.due }}'");
    let mut daemon = project.serve().await;
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    let due = |id, due: &str| json!({"id": id, "hide": {"text": id}, "payload": {"due": due}});

    let run = project.run_until(&daemon, &due("t-1", &tomorrow.to_string()), "waiting").await;
    let past = project.run_until(&daemon, &due("t-2", "2020-01-01"), "completed").await;
    let bad = project.run_until(&daemon, &due("t-3", "soon"), "dead").await;

    assert_eq!((waits(&run), hours_left(&run)), (vec!["not_before:".to_owned()], 24.0));
    assert_eq!((waits(&past).len(), text(&bad["reason"])), (0, "template_error"));
    assert_contains(text(&bad["detail"]), "not_before");
    daemon.api.wait_for_metric("oldest_run_age_seconds", &[], 0).await;
    assert_eq!(project.model.rounds_about("t-1").len(), 0);
    daemon.kill().await;
    serve_at(&project, "+25h").await.api.wait_for_run("t-1", "completed").await;
}

/// It holds an item whose `due` is now.
async fn serve_yesterday(project: &Project) -> Daemon {
    let keys = "not_before: \"{{ payload.due | default('') }}\"";
    project.curing("triage", "tickets", "replies", keys);
    serve_at(project, "-1d").await
}

#[tokio::test]
async fn a_held_item_follows_on_from_its_conversation_and_its_events_keep_their_numbers() {
    let project = Project::embedded().await;
    let mut earlier = serve_yesterday(&project).await;
    let mut held = follow_up("c", "held", "Second.");
    held["payload"] = json!({"due": jiff::Timestamp::now().to_string()});
    project.run_until(&earlier, &held, "waiting").await;
    project.run_until(&earlier, &follow_up("c", "first", "First."), "completed").await;
    earlier.stop().await;
    let daemon = project.serve().await;

    let run = daemon.api.wait_for_run("held", "completed").await;

    assert_eq!(project.model.last_chat().said_by("user"), ["First.", "Second."]);
    assert!((1..).zip(daemon.api.events(&run).await).all(|(seq, event)| event["seq"] == seq));
}

#[tokio::test]
async fn a_held_item_that_cannot_be_read_dies_alone() {
    let project = with_waits("").await;
    let mut earlier = serve_yesterday(&project).await;
    let mut held = documents::with_files("held", &[("z.bin", b"\xff\0\xfe")]);
    held["conversation_id"] = "c".into();
    held["payload"] = json!({"due": jiff::Timestamp::now().to_string()});
    project.run_until(&earlier, &held, "waiting").await;
    let sleeper = follow_up("c", "sleeper", &script(&[sleeping(5 * DAY)]));
    let sleeper = project.run_until(&earlier, &sleeper, "waiting").await;
    earlier.stop().await;
    let daemon = project.serve().await;

    assert_eq!(daemon.api.wait_for_run("held", "dead").await["reason"], "hide_unreadable");
    assert_eq!(record(&daemon, &sleeper).await["status"], "waiting");
}
