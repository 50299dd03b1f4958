//! Fan-out and fan-in.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

const PAIR: &str = "collect_size: 2";
const HASTY_PAIR: &str = "collect_size: 2\ncollect_timeout_seconds: 1";
/// Long enough for a `HASTY_PAIR` to time out, if its clock ran.
const OUTAGE: Duration = Duration::from_millis(3500);

fn leg(group: &str, id: &str, text: &str) -> Value {
    json!({"id": id, "correlation_id": group, "hide": {"text": text}})
}

fn gather(project: &Project, keys: &str) {
    project.curing("triage", "tickets", "replies", keys);
}

async fn gathering(keys: &str) -> (Project, Daemon) {
    let project = Project::embedded().await;
    gather(&project, keys);
    let daemon = project.serve().await;
    (project, daemon)
}

#[tokio::test]
async fn routes_share_one_hide_and_their_legs_join() {
    let project = Project::on_rabbitmq().await;
    project.write(
        "triage.curing.yaml",
        "name: triage\nagent: triage\nqueue: $PROJECT-tickets\n\
         output: [{queue: $PROJECT-fast}, {queue: $PROJECT-slow}]",
    );
    for name in ["fast", "slow"] {
        project.agent(name, "", name);
        project.curing(name, name, "join", "");
    }
    project.agent("join", "", "join");
    project.curing("join", "join", "replies", PAIR);
    let slow = project.model.hold(|chat| chat.said_by("system") == ["slow"]);
    let daemon = project.serve().await;

    project.tickets().send(&item("t-1", "Help")).await;
    let waiting = eventually("a group", async || daemon.api.runs("status=waiting").await.pop());
    assert_eq!(waiting.await["group"], json!({"key": "t-1", "size": 2}));
    slow.release();

    let output = project.replies().take().await;
    assert_eq!(
        output.answer(),
        "Re: --- ANALYSIS 1 (from: fast) ---\nRe: Re: Help\n\n\
         --- ANALYSIS 2 (from: slow) ---\nRe: Re: Help"
    );
    assert_eq!(output.json()["correlation_id"], "t-1");
    assert_eq!(output.json()["source"]["item_ids"].as_array().unwrap().len(), 2);
    let mut hides = Vec::new();
    for name in ["fast", "slow"] {
        let runs = daemon.api.runs(&format!("queue={}", project.queue_name(name))).await;
        hides.push(text(&runs[0]["hide_id"]).to_owned());
    }
    assert_eq!(hides[0], hides[1]);
    assert_eq!(daemon.api.get(&format!("/v1/hides/{}", hides[0])).await.text(), "Re: Help");
}

#[tokio::test]
async fn a_duplicate_leg_counts_once_even_across_a_kill() {
    let (project, mut daemon) = gathering(PAIR).await;
    project.run_until(&daemon, &leg("g", "a", "red"), "waiting").await;
    daemon.kill().await;
    let daemon = project.serve().await;

    project.submit(&daemon, &leg("g", "a", "red")).await;
    daemon.wait_for_log("duplicate dropped").await;
    let run = project.run_until(&daemon, &leg("g", "b", "blue"), "completed").await;

    assert_eq!(run["item_ids"], json!(["a", "b"]));
    assert_eq!(project.model.chats().len(), 1);
}

#[tokio::test]
async fn a_full_group_makes_way_for_the_next() {
    let (project, daemon) = gathering(PAIR).await;

    for id in ["a", "b", "c", "d"] {
        project.submit(&daemon, &leg("g", id, id)).await;
    }

    for ids in [["a", "b"], ["c", "d"]] {
        assert_eq!(daemon.api.wait_for_run(ids[0], "completed").await["item_ids"], json!(ids));
    }
}

#[tokio::test]
async fn collect_by_picks_the_key_and_group_key_outranks_it() {
    let (project, daemon) = gathering("collect_size: 2\ncollect_by: curing_name").await;
    let from = |id, curing| json!({"id": id, "curing_name": curing, "payload": {"n": id}});
    let mut keyed = from("c", "docs");
    keyed["group_key"] = "code".into();

    for item in [from("a", "code"), from("b", "docs"), keyed] {
        project.submit(&daemon, &item).await;
    }

    let run = daemon.api.wait_for_run("a", "completed").await;
    assert_eq!(run["item_ids"], json!(["a", "c"]));
    assert_contains(text(&run["output"]), "(from: docs) ---\n{\"n\":\"c\"}");
    assert_eq!(daemon.api.wait_for_run("b", "waiting").await["group"]["key"], "docs");
}

#[tokio::test]
async fn legs_with_the_same_text_are_all_shown() {
    let (project, daemon) = gathering("collect_size: 2\ncollect_by: hide_id").await;

    project.submit(&daemon, &item("a", "Fine.")).await;
    project.run_until(&daemon, &item("b", "Fine."), "completed").await;

    let both = "--- ANALYSIS 1 (from: a) ---\nFine.\n\n--- ANALYSIS 2 (from: b) ---\nFine.";
    assert_eq!(project.model.last_chat().input(), both);
}

#[tokio::test]
async fn large_members_are_paged_and_seen_whole() {
    let (project, daemon) = gathering("collect_size: 2\npage_size_bytes: 100").await;
    project.model.reply_with(take_notes);
    let first = pages_of(&["red", "green"]);
    let second = pages_of(&["blue", "grey"]);

    project.submit(&daemon, &leg("g", "a", &first)).await;
    project.run_until(&daemon, &leg("g", "b", &second), "completed").await;

    let chats = project.model.chats();
    let seen: String =
        chats.iter().filter_map(|chat| Some(Page::find(chat.newest())?.text)).collect();
    let all =
        format!("--- ANALYSIS 1 (from: a) ---\n{first}\n\n--- ANALYSIS 2 (from: b) ---\n{second}");
    assert_eq!(seen, all);
}

#[tokio::test]
async fn a_member_without_its_hide_fails_the_group_until_the_hide_is_stored() {
    let (project, daemon) = gathering(PAIR).await;
    project.submit(&daemon, &leg("g", "a", "red")).await;

    let absent = json!({"id": "b", "correlation_id": "g", "hide_id": "later"});
    assert_eq!(project.run_until(&daemon, &absent, "dead").await["reason"], "hide_unresolved");
    daemon.api.put("/v1/hides/later", "blue").await.expect(201);
    project.run_until(&daemon, &absent, "completed").await;

    assert_contains(project.model.last_chat().input(), "(from: b) ---\nblue");
}

#[tokio::test]
async fn a_group_times_out_takes_a_late_leg_and_is_redriven() {
    let project = Project::on_rabbitmq().await;
    gather(&project, "collect_size: 3\ncollect_timeout_seconds: 1");
    let daemon = project.serve().await;
    let tickets = project.tickets();
    let letters = project.dead_letters();

    tickets.send(&leg("g", "a", "red")).await;
    let first = letters.take().await;
    assert_eq!((first.reason(), first.json()), ("collect_timeout".into(), leg("g", "a", "red")));
    assert_eq!(first.detail(), "only 1 of 3 members of the group g arrived in time: a");

    tickets.send(&leg("g", "b", "green")).await;
    let late = letters.take().await;
    assert_eq!((late.reason(), late.json()), ("collect_timeout".into(), leg("g", "b", "green")));
    assert_eq!(late.header("x-currier-run"), first.header("x-currier-run"));

    // The group is still short, so its restarted clock runs out too.
    tickets.publish(&late).await;
    for letter in [letters.take().await, letters.take().await] {
        assert_eq!(letter.header("x-currier-death").unwrap(), "2");
        assert_contains(&letter.detail(), "2 of 3 members of the group g arrived in time: a, b");
    }
    let events = daemon.api.events(&daemon.api.wait_for_run("a", "dead").await).await;
    let last =
        |kind| events.iter().rfind(|event| event["type"] == kind).unwrap()["at"].as_u64().unwrap();
    assert!(last("dead_lettered") >= last("redriven") + 1000, "{events:#?}");

    tickets.send(&leg("g", "c", "blue")).await;
    tickets.publish(&letters.take().await).await;
    let output = project.replies().take().await.json();
    assert_eq!(output["source"]["item_ids"], json!(["a", "b", "c"]));
    assert_eq!(daemon.api.runs("").await.len(), 1);
}

#[tokio::test]
async fn submit_does_not_wait_for_a_dead_group() {
    let (project, daemon) = gathering(HASTY_PAIR).await;
    project.point_cli_at(&daemon);
    project.run_until(&daemon, &leg("g", "a", "red"), "dead").await;
    project.write("late.jsonl", &leg("g", "b", "blue").to_string());

    let arguments = ["submit", &project.queue_name("tickets"), "--jsonl", "late.jsonl", "--wait"];

    assert_contains(
        &project.cli(&arguments).await.failure(1),
        "late.jsonl:1: dead collect_timeout",
    );
    assert_eq!(project.cli(&arguments).await.code, Some(0), "sending it again is a redrive");
}

#[tokio::test]
async fn the_clock_starts_at_admission_and_stops_with_the_daemon() {
    let (project, mut daemon) = gathering("collect_size: 2\ncollect_timeout_seconds: 2").await;
    let mut old = leg("g", "a", "red");
    old["enqueued_at"] = 1.into();
    project.run_until(&daemon, &old, "waiting").await;

    daemon.kill().await;
    tokio::time::sleep(OUTAGE).await;
    let daemon = project.serve().await;

    let run = daemon.api.wait_for_run("a", "dead").await;
    let time = |field| text(&run[field]).parse::<Timestamp>().unwrap();
    let lived = time("updated_at").duration_since(time("admitted_at")).unsigned_abs();
    assert!(lived >= OUTAGE + Duration::from_secs(2), "it died after {lived:?}");
}

/// Opens a group while something is down, and shows that it times out only after `repair`.
async fn outlives_an_outage(daemon: &Daemon, repair: impl AsyncFnOnce()) {
    Response::to(daemon.api.webhook("push", "1", "red")).await.expect(202);
    daemon.api.wait_for_run("github:1", "waiting").await;

    tokio::time::sleep(OUTAGE).await;

    assert_eq!(daemon.api.runs("item_id=github:1").await[0]["status"], "waiting");
    repair().await;
    assert_eq!(daemon.api.wait_for_run("github:1", "dead").await["reason"], "collect_timeout");
}

#[tokio::test]
async fn the_clock_stops_while_the_broker_is_down() {
    let project = Project::on_rabbitmq().await;
    gather(&project, HASTY_PAIR);
    project.webhook(json!([{"queue": "$PROJECT-tickets"}]));
    let link = project.proxy_broker().await;
    let daemon = project.serve().await;

    link.cut();
    daemon.api.wait_for_readyz(503).await;

    outlives_an_outage(&daemon, async || link.restore()).await;
}

#[tokio::test]
async fn the_clock_stops_while_a_circuit_is_open() {
    let project = Project::embedded().await;
    project.agent("join", "", "join");
    project.curing("join", "join", "replies", HASTY_PAIR);
    project.webhook(json!([{"queue": "$PROJECT-join"}]));
    project.model.script([Reply::new(401, "")]);
    let daemon = project.serve().await;

    project.submit(&daemon, &item("t-1", "Help")).await;
    daemon.api.wait_for_metric("provider_circuit_open", &[], 1).await;

    outlives_an_outage(&daemon, async || project.model.script([answer("Fine.")])).await;
}

#[tokio::test]
async fn the_clock_stops_while_a_queue_is_paused() {
    let project = Project::embedded().await;
    project.agent("join", "", "join");
    project.curing("join", "join", "replies", HASTY_PAIR);
    project.webhook(json!([{"queue": "$PROJECT-join"}]));
    let daemon = project.serve().await;
    let tickets = format!("/v1/queues/{}", project.queue_name("tickets"));

    daemon.api.post(&format!("{tickets}/pause"), "").await.expect(200);

    let resume = async || {
        daemon.api.post(&format!("{tickets}/resume"), "").await.expect(200);
    };
    outlives_an_outage(&daemon, resume).await;
}

#[tokio::test]
async fn waiting_groups_hold_no_slot_and_do_not_block_intake() {
    let project = Project::on_rabbitmq().await;
    gather(&project, "collect_size: 2\ncollect_timeout_seconds: 0");
    project.set(&format!("queues.{}.concurrency", project.tickets().name), 1);
    let mut daemon = project.serve().await;
    for group in (0..10).map(|number| format!("g{number}")) {
        project.tickets().send(&leg(&group, &group, "red")).await;
    }
    daemon.api.wait_for_metric("runs", &[("status", "waiting")], 10).await;
    daemon.stop().await;
    let daemon = project.serve().await;

    project.tickets().send(&leg("g9", "last", "blue")).await;

    assert_eq!(project.replies().take().await.json()["source"]["item_ids"], json!(["g9", "last"]));
    assert_eq!(daemon.api.runs("status=waiting").await.len(), 9);
}

#[tokio::test]
async fn a_prefix_is_one_real_queue_and_a_group_key() {
    let project = Project::on_rabbitmq().await;
    project.write(
        "triage.curing.yaml",
        "name: triage\nagent: triage\nqueue: $PROJECT-tickets\n\
         output:\n  queue: $PROJECT-join/{{team}}\n",
    );
    project.agent("join", "", "join");
    project.write(
        "join.curing.yaml",
        "name: join\nagent: join\nqueue_prefix: $PROJECT-join\ncollect_size: 2\n\
         output: {queue: $PROJECT-replies}",
    );
    let daemon = project.serve().await;

    for (id, team) in [("a", "red"), ("b", "blue"), ("c", "red")] {
        let item =
            json!({"id": id, "hide": {"text": format!("<{id}>")}, "payload": {"team": team}});
        project.tickets().send(&item).await;
    }

    let joined = project.replies().take().await.answer();
    assert_eq!(["<a>", "<b>", "<c>"].map(|part| joined.contains(part)), [true, false, true]);
    let waiting =
        eventually("a group", async || daemon.api.runs("status=waiting").await.pop()).await;
    assert_eq!(waiting["queue"], project.queue_name("join"));
    assert_eq!(waiting["group"]["key"], "blue");
    assert_eq!(project.queue("join/red").depth().await, None);
}

#[tokio::test]
async fn a_leg_counts_once_however_often_it_ends_and_one_id_fits_one_group() {
    let project = Project::embedded().await;
    project.curing("triage", "tickets", "replies", "collect_size: 2");
    let daemon = project.serve().await;
    let member = |id: &str, key| json!({"id": id, "hide": {"text": id}, "group_key": key});
    let ids =
        [(1, "1.f0"), (1, "2.0"), (2, "1.0")].map(|(run, rest)| format!("run_{run:032x}.{rest}"));

    for id in &ids[..2] {
        project.run_until(&daemon, &member(id, "a"), "waiting").await;
    }
    let full = project.run_until(&daemon, &member(&ids[2], "a"), "completed").await;
    let elsewhere = project.run_until(&daemon, &member(&ids[2], "b"), "dead").await;

    assert_eq!(full["item_ids"], json!(ids));
    assert_eq!(elsewhere["reason"], "id_conflict");
}
