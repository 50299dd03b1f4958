//! What one daemon has stored, every other knows.

use reqwest::Method;

use super::*;

#[tokio::test]
async fn hides_and_the_cache_outlive_their_daemon_with_nul_bytes_whole() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.agent("triage", "cache: {enabled: true}", "You sort tickets.");
    let [mut first, second] = fleet_of(&project).await;
    first.api.put("/v1/hides/h%00", "a\0b").await.expect(201);
    second.api.put("/v1/hides/h%00", "a\0c").await.expect(409);
    let asking = |id| json!({"id": id, "hide_id": "h\0"});

    project.submit(&first, &asking("t\0one")).await;
    let miss = first.api.wait_for_run("t%00one", "completed").await;
    first.stop().await;
    project.submit(&second, &asking("t\0two")).await;
    let hit = second.api.wait_for_run("t%00two", "completed").await;

    assert_eq!([&miss["output"], &hit["output"]], ["Re: a\0b"; 2]);
    assert_eq!([&miss["cached"], &hit["cached"]], [false, true]);
    assert_eq!(project.model.server.count(), 1);
}

#[tokio::test]
async fn an_item_that_reaches_every_daemon_at_once_makes_one_run() {
    const ITEMS: usize = 20;
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    let daemons: [_; 3] = fleet_of(&project).await;

    for id in (0..ITEMS).map(|number| format!("t-{number}")) {
        let item = item(&id, &id);
        join_all(daemons.iter().map(|daemon| project.submit(daemon, &item))).await;
    }

    wait_for_sum(&daemons.each_ref(), "items_duplicate_total", &[], 2 * ITEMS).await;
    wait_for_sum(&daemons.each_ref(), "runs_finished_total", &[], ITEMS).await;
    assert_eq!(daemons[0].api.runs("").await.len(), ITEMS);
    assert_eq!(project.model.server.count(), ITEMS);
}

#[tokio::test]
async fn a_follow_up_joins_a_run_on_another_daemon() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.model.script([call("lookup", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let mut driver = project.serve().await;
    let run = project.run_until(&driver, &follow_up("c", "t-1", "One"), "running").await;
    project.tools.wait_for_requests(1).await;
    let other = project.serve().await;

    // Frozen, it cannot be the one that admits the follow-up.
    driver.freeze().await;
    project.run_until(&other, &follow_up("c", "t-2", "Two"), "running").await;
    let message = json!({"id": "m", "text": "Three"});
    other.api.post_json(&run_path(&run, "/messages"), &message).await.expect(202);
    driver.signal(Signal::CONT);
    tool.release();
    driver.wait_for_log("completed").await;
    driver.stop().await;
    project.run_until(&other, &follow_up("c", "t-3", "Four"), "completed").await;

    assert_eq!(project.model.last_chat().said_by("user"), ["One", "Two\n\nThree", "Four"]);
    assert_eq!(other.api.runs("").await.len(), 2);
}

#[tokio::test]
async fn legs_that_reach_different_daemons_at_once_form_one_group() {
    const GROUPS: usize = 10;
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.curing("triage", "tickets", "replies", "collect_size: 3");
    let daemons: [_; 3] = fleet_of(&project).await;

    for group in 0..GROUPS {
        let send = async |(leg, daemon)| {
            let id = format!("{group}-{leg}");
            let leg = json!({"id": id, "correlation_id": group, "hide": {"text": id}});
            project.submit(daemon, &leg).await;
        };
        join_all(daemons.iter().enumerate().map(send)).await;
    }

    wait_for_sum(&daemons.each_ref(), "runs_finished_total", &[], GROUPS).await;
    let runs = daemons[0].api.runs("").await;
    assert_eq!((runs.len(), project.model.server.count()), (GROUPS, GROUPS));
    for run in runs {
        let mut legs: Vec<_> = run["item_ids"].as_array().unwrap().iter().map(text).collect();
        legs.sort();
        assert_eq!(legs, [0, 1, 2].map(|leg| format!("{}-{leg}", text(&run["correlation_id"]))));
    }
}

#[tokio::test]
async fn a_group_times_out_after_the_daemon_that_opened_it_has_gone() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.curing("triage", "tickets", "replies", "collect_size: 2\ncollect_timeout_seconds: 1");
    let [mut opener, other] = fleet_of(&project).await;

    project.submit(&opener, &item("alone", "Help")).await;
    eventually("the group to open", async || opener.api.runs("").await.pop()).await;
    opener.stop().await;

    assert_eq!(other.api.wait_for_run("alone", "dead").await["reason"], "collect_timeout");
}

#[tokio::test]
async fn a_schedule_fires_once_for_the_whole_fleet() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.agent("report", "schedule: '* * * * * *'", "You report.");
    let daemons: [_; 3] = fleet_of(&project).await;

    project.model.wait_for_calls(project.model.server.count() + 3).await;

    let chats = project.model.chats();
    let distinct: std::collections::BTreeSet<_> = chats.iter().map(Chat::input).collect();
    assert_eq!(distinct.len(), chats.len());
    // A second firing for the same instant would pass for a duplicate.
    for daemon in &daemons {
        assert_lacks(&daemon.log(), "duplicate dropped");
    }
}

#[tokio::test]
async fn a_daemon_with_other_curings_answers_for_a_run_and_streams_its_events() {
    let project = Project::embedded().await;
    let elsewhere = Project::embedded().await;
    let database = project.on_postgres(ENDLESS_LEASE).await;
    elsewhere.use_store(&database.url, ENDLESS_LEASE);
    let model = project.model.hold(|_| true);
    let (driver, bystander) = tokio::join!(project.serve(), elsewhere.serve());
    project.submit(&driver, &item("t-1", "Help")).await;
    let run = bystander.api.wait_for_run("t-1", "running").await;
    let request = bystander.api.request(Method::GET, &run_path(&run, "/events"));
    let mut stream = request.header("accept", "text/event-stream").send().await.unwrap();
    let start = within_deadline("an event", stream.chunk()).await.unwrap().unwrap();

    model.release();

    let rest = within_deadline("the stream to end", stream.bytes()).await.unwrap();
    let streamed = String::from_utf8([start, rest].concat()).unwrap();
    let events = streamed.lines().filter_map(|line| line.strip_prefix("data:"));
    let events: Vec<Value> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
    assert_eq!(events, driver.api.events(&run).await);
    assert_eq!(bystander.api.get(&run_path(&run, "")).await.json()["output"], "Re: Help");
    let context = bystander.api.get(&run_path(&run, "/context")).await.expect(200).json();
    assert_eq!(context["messages"], project.model.last_chat().0["messages"]);
    assert_eq!(elsewhere.model.server.count(), 0);
}
