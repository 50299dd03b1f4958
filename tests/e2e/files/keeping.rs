//! What the store and its upkeep know of files.

use super::*;
use crate::upkeep::{checked, keep_for, route_nowhere, wait_for_pass};

#[tokio::test]
async fn a_duplicate_has_the_same_files_and_so_has_a_cached_answer() {
    let project = project_on("openai").await;
    project.agent("triage", "cache: {ttl: 1h}", "You read.");
    let daemon = project.serve().await;
    daemon.api.put("/v1/hides/own", PNG.clone()).await.expect(201);
    let by_id = |id: &str| json!({"id": id, "hide": {"files": [{"name": "a", "hide_id": "own"}]}});
    // Of the same type and size, so that only its bytes differ.
    let other = [&PNG[..PNG.len() - 1], b"x"].concat();
    project.run_until(&daemon, &with_files("t-1", &[("a", &PNG)]), "completed").await;

    project.submit(&daemon, &by_id("t-1")).await;
    daemon.wait_for_log("duplicate dropped").await;
    let conflict = project.run_until(&daemon, &with_files("t-1", &[("a", &other)]), "dead").await;
    assert_eq!(conflict["reason"], "id_conflict");

    assert_eq!(project.run_until(&daemon, &by_id("t-2"), "completed").await["cached"], true);
    let run = project.run_until(&daemon, &with_files("t-3", &[("a", &other)]), "completed").await;
    assert_eq!(run["cached"], false);
}

#[tokio::test]
async fn an_unfinished_runs_files_outlast_retention_a_backup_and_a_migration() {
    let project = project_on("openai").await;
    route_nowhere(&project, "");
    keep_for(&project, "1ms");
    let message =
        mail("March", &[("a.png", "image/png", &PNG), ("a.pdf", "application/pdf", &INVOICE)]);
    let held = project.model.server.hold(|_| true);
    let mut daemon = project.serve().await;
    project.submit(&daemon, &with_files("t-1", &[("m.eml", &message)])).await;
    project.model.wait_for_calls(1).await;

    wait_for_pass(&daemon).await;

    // The message, its two attachments, two texts, and those put together.
    assert_eq!(checked(&daemon).await, json!({"runs": 1, "hides": 6, "faults": []}));
    let backup = daemon.api.get("/v1/store/backup").await.expect(200).body;
    daemon.kill().await;
    held.release();
    write_file(&project, "copy.redb", &backup);
    project.cli(&["store", "restore", "copy.redb"]).await.success();
    let _database = project.on_postgres("1h").await;
    project.cli(&["store", "migrate"]).await.success();
    let daemon = project.serve().await;
    let nothing = json!({"runs": 0, "hides": 0, "faults": []});
    eventually("all to expire", async || (checked(&daemon).await == nothing).then_some(())).await;
    assert_eq!(project.model.taken().last().map(files_in), Some(vec![PNG.clone()]));
    assert_eq!(project.model.server.count(), 2);
}

#[tokio::test]
async fn a_check_finds_that_an_unfinished_runs_file_is_gone() {
    let project = project_on("openai").await;
    let database = project.on_postgres("1h").await;
    let _held = project.model.server.hold(|_| true);
    let daemon = project.serve().await;
    project.submit(&daemon, &with_files("t-1", &[("a", &PNG)])).await;
    project.model.wait_for_calls(1).await;

    database.execute("delete from currier.hides").await;

    assert_contains(&checked(&daemon).await["faults"].to_string(), "one of its files is missing");
}
