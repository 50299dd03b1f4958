//! Many curings, members and dead letters. The benchmarks say what they cost.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn after_a_reload_that_adds_many_curings_all_their_queues_exist() {
    let project = Project::on_rabbitmq().await;
    project.set("broker.queue_type", "classic");
    let mut daemon = project.serve().await;
    let mut names = Vec::new();
    for number in 0..30 {
        let [from, to] = ["in", "out"].map(|side| format!("{side}{number}"));
        project.agent(&from, "", "You sort tickets.");
        project.curing(&from, &from, &to, "");
        names.extend([format!("{from}-dlq"), from, to]);
    }

    daemon.api.post("/v1/reload", "").await.expect(200);

    for name in &names {
        assert_eq!(project.queue(name).depth().await, Some(0), "{name}");
    }
    daemon.api.wait_for_readyz(200).await;
    assert_eq!(daemon.logged("cannot declare the queue").len(), 0);
    daemon.stop().await;
    for name in &names {
        project.queue(name).delete().await;
    }
}

#[tokio::test]
async fn two_daemons_fill_a_large_group_with_each_member_and_its_payload_once() {
    const SIZE: usize = 60;
    let project = Project::embedded().await;
    let _database = project.on_postgres("1h").await;
    project.curing("triage", "tickets", "replies", &format!("collect_size: {SIZE}"));
    let daemons = [project.serve().await, project.serve().await];
    let member = |n| json!({"id": format!("m{n}"), "correlation_id": "g", "payload": {"n": n}});

    for number in 0..SIZE {
        project.submit(&daemons[number % 2], &member(number)).await;
        project.submit(&daemons[0], &member(number / 2)).await;
    }

    let run = daemons[0].api.wait_for_run("m0", "completed").await;
    assert_eq!(run["item_ids"].as_array().unwrap().len(), SIZE);
    for number in 0..SIZE {
        assert_eq!(text(&run["output"]).matches(&format!(r#"{{"n":{number}}}"#)).count(), 1);
    }
}

async fn dead_letters_page_and_are_redriven_in_order(project: Project) {
    // More than one batch of a redrive.
    const DEAD: usize = 140;
    let daemon = project.serve().await;
    let items: Vec<_> =
        (0..DEAD).map(|n| json!({"id": format!("t-{n}"), "hide_id": "late"})).collect();
    for some in items.chunks(20) {
        join_all(some.iter().map(|item| project.submit(&daemon, item))).await;
    }
    daemon.api.wait_for_metric("runs", &[("status", "dead")], DEAD as u32).await;

    let mut listed: Vec<Value> = Vec::new();
    let mut cursor = json!("");
    while let Some(after) = cursor.as_str() {
        let path = format!("/v1/dead-letters?limit=50&cursor={after}");
        let page = daemon.api.get(&path).await.expect(200).json();
        let letters = page["dead_letters"].as_array().unwrap();
        assert!(letters.len() <= 50);
        listed.extend_from_slice(letters);
        cursor = page["next"].clone();
    }
    assert_eq!(listed.len(), DEAD);
    assert!(listed.is_sorted_by(|a, b| text(&a["run_id"]) < text(&b["run_id"])));
    daemon.api.get("/v1/dead-letters?cursor=x").await.expect_problem(400);

    daemon.api.put("/v1/hides/late", "Help").await.expect(201);
    let path = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    let redriven = daemon.api.post_json(&path, &json!({})).await.expect(200).json();

    assert_eq!(redriven["dead_letters"], json!(listed));
    daemon.api.wait_for_metric("runs", &[("status", "completed")], DEAD as u32).await;
}

#[tokio::test]
async fn many_dead_letters_on_redb() {
    dead_letters_page_and_are_redriven_in_order(Project::embedded().await).await;
}

#[tokio::test]
async fn many_dead_letters_on_postgres() {
    let project = Project::embedded().await;
    let _database = project.on_postgres("1h").await;
    dead_letters_page_and_are_redriven_in_order(project).await;
}

#[tokio::test]
async fn each_reply_of_a_large_group_names_only_its_own_member() {
    const SIZE: usize = 101;
    let project = Project::on_rabbitmq().await;
    let curing = "name: triage\nagent: triage\nqueue: $PROJECT-tickets\noutput: {type: reply}";
    project.write("triage.curing.yaml", &format!("{curing}\ncollect_size: {SIZE}"));
    let replies = project.replies();
    replies.declare().await;
    let _daemon = project.serve().await;

    for number in 0..SIZE {
        let member =
            json!({"id": format!("m{number}"), "group_key": "g", "hide": {"text": "Part"}});
        let asking = |properties: lapin::BasicProperties| {
            properties.with_reply_to(replies.name.as_str().into())
        };
        project.tickets().publish(&Message::new(member.to_string()).with(asking)).await;
    }

    for _ in 0..SIZE {
        let reply = replies.take().await.json();
        assert_eq!(reply["source"]["item_ids"], json!([reply["correlation_id"]]));
    }
}
