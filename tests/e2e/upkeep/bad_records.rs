//! A record that does not decode holds up its own run, and nothing else.

use redb::{Database as RedbFile, ReadableTable, TableDefinition};

use super::*;

const SET_ASIDE: &str = "run set aside";

/// Makes the `admitted` event of each item whose id starts with `bad` one that no version knows.
async fn spoil_journals(project: &Project, database: Option<&Database>) {
    if let Some(database) = database {
        let sql = r#"update currier.journal
            set lines = convert_to(replace(convert_from(lines, 'UTF8'), '"admitted"', '"unheard"'), 'UTF8')
            where position('"id":"bad' in lines) > 0"#;
        return database.execute(sql).await;
    }
    let file = RedbFile::open(project.path(STORE)).unwrap();
    let transaction = file.begin_write().unwrap();
    let journal = TableDefinition::<u64, (u64, u32, &[u8])>::new("journal");
    let mut journal = transaction.open_table(journal).unwrap();
    let mut spoilt = Vec::new();
    for row in journal.iter().unwrap() {
        let (position, append) = row.unwrap();
        let (previous, before, lines) = append.value();
        let lines = str::from_utf8(lines).unwrap();
        if lines.contains(r#""id":"bad"#) {
            let lines = lines.replace(r#""admitted""#, r#""unheard""#);
            spoilt.push((position.value(), previous, before, lines));
        }
    }
    for (position, previous, before, lines) in spoilt {
        journal.insert(position, (previous, before, lines.as_bytes())).unwrap();
    }
    drop(journal);
    transaction.commit().unwrap();
}

async fn all_else_goes_on(project: Project, database: Option<Database>) {
    route_nowhere(&project, "");
    project.only_tool("pay", "approval: {deadline: 5s}\nhttp: {method: POST, url: $TOOLS/pay}");
    project.model.reply_with(|chat| match (chat.input(), chat.round()) {
        ("Pay", 0) => call("pay", json!({})),
        _ => answer("Done."),
    });
    let _slow = project.model.hold(|chat| chat.input() == "Slow");
    project.set("drain_timeout", "10ms");
    let mut daemon = project.serve().await;
    let done = project.run_until(&daemon, &item("bad-done", "Help"), "completed").await;
    let dead =
        project.run_until(&daemon, &json!({"id": "bad-dead", "hide_id": "no"}), "dead").await;
    let cut = project.run_until(&daemon, &follow_up("c", "bad-cut", "Slow"), "running").await;
    let parked = project.run_until(&daemon, &item("bad-parked", "Pay"), "parked").await;
    daemon.stop().await;
    spoil_journals(&project, database.as_ref()).await;

    let daemon = project.serve().await;

    // One is resumed, and the other's deadline passes.
    let lines = daemon.wait_for_logs(SET_ASIDE, 2).await;
    assert!(lines.iter().any(|line| line["run"] == cut["run_id"] && line["item"] == "bad-cut"));
    let runs = daemon.api.runs("").await;
    assert_eq!(runs.len(), 4);
    assert!(runs.iter().all(|run| text(&run["set_aside"]).contains("unreadable")));
    daemon.api.get(&run_path(&done, "/events")).await.expect_problem(500);
    daemon.api.wait_for_metric("runs_set_aside", &[], 3).await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    let refused = project.run_until(&daemon, &follow_up("c", "t-2", "More"), "dead").await;
    assert_contains(text(&refused["detail"]), "unreadable");

    project.point_cli_at(&daemon);
    assert_contains(&project.cli(&["queues", "list"]).await.stderr, text(&cut["run_id"]));
    for run in [&cut, &parked, &dead] {
        project.cli(&["runs", "cancel", text(&run["run_id"])]).await.success();
        daemon.api.wait_for_run(text(&run["item_id"]), "cancelled").await;
    }
    daemon.api.wait_for_metric("runs_set_aside", &[], 0).await;
    project.run_until(&daemon, &follow_up("c", "t-3", "Again"), "completed").await;
}

#[tokio::test]
async fn bad_journals_on_redb() {
    all_else_goes_on(Project::embedded().await, None).await;
}

#[tokio::test]
async fn bad_journals_on_postgres() {
    let project = Project::embedded().await;
    let database = project.on_postgres("10s").await;
    all_else_goes_on(project, Some(database)).await;
}

#[tokio::test]
async fn a_run_that_was_killed_is_cancelled_with_a_bad_journal_or_plan() {
    for spoiling in [
        "update currier.journal set lines = 'x' where seq = 1",
        "delete from currier.journal",
        "update currier.plans set plan = 'x'",
    ] {
        let project = Project::embedded().await;
        let database = project.on_postgres("10s").await;
        project.agent("triage", "hooks: {pre_run: {program: /bin/sleep, args: ['1000']}}", "Old.");
        let mut daemon = project.serve().await;
        let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
        daemon.kill().await;
        database.end_leases().await;
        database.execute(spoiling).await;
        project.agent("triage", "", "New.");

        let daemon = project.serve().await;
        daemon.wait_for_log(SET_ASIDE).await;
        daemon.api.post(&run_path(&run, "/cancel"), "").await;

        daemon.api.wait_for_run("t-1", "cancelled").await;
    }
}

#[tokio::test]
async fn a_hide_with_a_missing_chunk_sets_its_run_aside() {
    let project = Project::embedded().await;
    let database = project.on_postgres("10s").await;
    let daemon = project.serve().await;
    daemon.api.put("/v1/hides/torn", "Help").await.expect(201);
    database.execute("delete from currier.chunks").await;

    project.submit(&daemon, &json!({"id": "t-1", "hide_id": "torn"})).await;

    assert_contains(text(&daemon.wait_for_log(SET_ASIDE).await["cause"]), "missing a chunk");
    project.run_until(&daemon, &item("t-2", "Other"), "completed").await;
    let run = daemon.api.runs("item_id=t-1").await.remove(0);
    daemon.api.post(&run_path(&run, "/cancel"), "").await;
    daemon.api.wait_for_run("t-1", "cancelled").await;
    daemon.api.wait_for_metric("runs_set_aside", &[], 0).await;
}

async fn retention_goes_past_them(project: &Project) {
    keep_for(project, "1s");
    let mut daemon = project.serve().await;

    wait_for_pass(&daemon).await;

    assert_eq!(daemon.logged("retention gave up this pass; run `currier store check`").len(), 0);
    assert_contains(&checked(&daemon).await["faults"].to_string(), "unreadable");
    daemon.stop().await;
}

#[tokio::test]
async fn a_bad_row_of_a_hide_or_an_item_does_not_stop_retention_on_postgres() {
    let project = Project::embedded().await;
    let database = project.on_postgres("10s").await;
    let mut daemon = project.serve().await;
    daemon.api.put("/v1/hides/a", "Help").await.expect(201);
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    daemon.stop().await;

    database
        .execute("update currier.hides set info = '{'; update currier.items set known = '{'")
        .await;

    retention_goes_past_them(&project).await;
}

#[tokio::test]
async fn nor_on_redb_where_storing_the_hide_again_mends_it() {
    let project = Project::embedded().await;
    project.serve().await.stop().await;
    let file = RedbFile::open(project.path(STORE)).unwrap();
    let transaction = file.begin_write().unwrap();
    let hides = TableDefinition::<&str, &[u8]>::new("hides");
    transaction.open_table(hides).unwrap().insert("a", &b"{"[..]).unwrap();
    transaction.commit().unwrap();
    drop(file);

    retention_goes_past_them(&project).await;

    keep_for(&project, "1h");
    let daemon = project.serve().await;
    project.submit(&daemon, &json!({"id": "t-1", "hide_id": "a"})).await;
    daemon.wait_for_log(SET_ASIDE).await;
    daemon.api.put("/v1/hides/a", "Help").await.expect(201);
    project.run_until(&daemon, &json!({"id": "t-2", "hide_id": "a"}), "completed").await;
}

/// Makes the head of every run, and every entry of the outbox, undecodable.
async fn spoil_heads_and_entries(project: &Project, database: Option<&Database>) {
    if let Some(database) = database {
        let sql = "update currier.runs set head = '{'; update currier.outbox set entry = '{'";
        return database.execute(sql).await;
    }
    let file = RedbFile::open(project.path(STORE)).unwrap();
    let transaction = file.begin_write().unwrap();
    let mut runs = transaction.open_table(TableDefinition::<u128, &[u8]>::new("runs")).unwrap();
    let ids: Vec<_> = runs.iter().unwrap().map(|row| row.unwrap().0.value()).collect();
    for id in ids {
        runs.insert(id, &b"{"[..]).unwrap();
    }
    let outbox = TableDefinition::<&str, (&[u8], &[u8])>::new("outbox");
    let mut outbox = transaction.open_table(outbox).unwrap();
    let first = outbox.first().unwrap();
    let (id, body) =
        first.map(|(id, row)| (id.value().to_owned(), row.value().1.to_vec())).unwrap();
    outbox.insert(&*id, (&b"{"[..], &*body)).unwrap();
    drop((runs, outbox));
    transaction.commit().unwrap();
}

async fn heads_are_rebuilt_and_entries_redelivered(project: Project, database: Option<Database>) {
    crate::routes::set_routes(&project, &["{url: $TOOLS/in}"]);
    project.set("drain_timeout", "10ms");
    let model = project.model.hold(|chat| chat.input() == "Slow");
    let receiver = project.tools.hold(|_| true);
    let mut daemon = project.serve().await;
    let owed = project.run_until(&daemon, &item("owed", "Help"), "completed").await;
    project.run_until(&daemon, &item("slow", "Slow"), "running").await;
    project.tools.wait_for_requests(1).await;
    daemon.stop().await;
    spoil_heads_and_entries(&project, database.as_ref()).await;
    drop((model, receiver));

    let daemon = project.serve().await;

    assert_contains(text(&daemon.wait_for_log("delivery failed").await["cause"]), "unreadable");
    daemon.api.wait_for_run("slow", "completed").await;
    project.tools.wait_for_requests(2).await;
    assert_eq!(daemon.api.runs("item_id=owed").await[0]["deliveries"][0]["state"], "failed");
    daemon.api.wait_for_metric("outbox_failed", &[], 1).await;
    assert_contains(&checked(&daemon).await["faults"].to_string(), "delivery run_");

    daemon.api.post(&run_path(&owed, "/redeliver"), "").await.expect(200);
    project.tools.wait_for_requests(3).await;
    let requests = project.tools.requests();
    assert_eq!(requests[2].body, requests[0].body);
    assert_eq!(checked(&daemon).await["faults"], json!([]));
}

#[tokio::test]
async fn bad_heads_and_entries_on_redb() {
    heads_are_rebuilt_and_entries_redelivered(Project::embedded().await, None).await;
}

#[tokio::test]
async fn bad_heads_and_entries_on_postgres() {
    let project = Project::embedded().await;
    let database = project.on_postgres("10s").await;
    heads_are_rebuilt_and_entries_redelivered(project, Some(database)).await;
}

#[tokio::test]
async fn a_conversation_gets_past_a_completed_run_whose_journal_is_bad() {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    let bad = project.run_until(&daemon, &follow_up("c", "bad-first", "Hi"), "completed").await;
    daemon.stop().await;
    spoil_journals(&project, None).await;
    let daemon = project.serve().await;

    let held = project.run_until(&daemon, &follow_up("c", "t-2", "More"), "queued").await;
    assert_contains(text(&daemon.wait_for_log(SET_ASIDE).await["cause"]), text(&bad["run_id"]));
    daemon.api.post(&run_path(&held, "/cancel"), "").await.expect(200);

    project.run_until(&daemon, &follow_up("c", "t-3", "Again"), "completed").await;
}
