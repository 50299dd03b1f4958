//! `currier store migrate`.

use super::*;

const MIGRATE: &[&str] = &["store", "migrate", "--json"];

/// Several commits' worth, and no two chunks alike.
fn large_hide() -> Vec<u8> {
    (0..5_000_000_u32).map(|position| (position % 251) as u8).collect()
}

/// Leaves a completed run with its output undelivered, a dead run, and a run that is half done.
async fn fill_redb(project: &Project) {
    crate::routes::set_routes(project, &["{url: $TOOLS/in}"]);
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let _receiver = project.tools.hold(|request| request.tool() == "in");
    let _model = project.model.hold(|chat| chat.input() == "Half\0" && chat.round() == 1);
    let mut daemon = project.serve().await;
    daemon.api.put("/v1/hides/large", large_hide()).await.expect(201);
    project.run_until(&daemon, &follow_up("c", "done", "Whole"), "completed").await;
    project.run_until(&daemon, &json!({"id": "dead", "hide_id": "late"}), "dead").await;
    project.submit(&daemon, &item("half", "Half\0")).await;
    project.model.wait_for_calls(4).await;
    daemon.kill().await;
}

#[tokio::test]
async fn everything_moves_and_carries_on_though_the_first_try_is_cut_short() {
    let project = Project::embedded().await;
    fill_redb(&project).await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;

    let mut first_try = project.command(MIGRATE);
    first_try.env("CURRIER_CRASH_AT", "after:commit:stage#1");
    assert_eq!(finish(&mut first_try, b"").await.code, None);
    assert_contains(&project.cli(&["serve"]).await.failure(1), "has not finished");
    let sums = project.cli(MIGRATE).await.json_lines();

    let rows = |table| &sums.iter().find(|sum| sum["table"] == table).unwrap()["rows"];
    assert_eq!([rows("runs"), rows("items"), rows("conversations")], [3, 3, 1]);
    let daemon = project.serve().await;
    assert!(daemon.api.get("/v1/hides/large").await.expect(200).body == large_hide());
    daemon.api.wait_for_run("half", "completed").await;
    assert_eq!(project.model.rounds_about("Half\0"), [0, 1, 1]);
    assert_eq!(project.tools.requests_to("refund").len(), 2);
    let is_delivered = async || {
        let run = daemon.api.wait_for_run("done", "completed").await;
        (run["deliveries"][0]["state"] == "delivered").then_some(())
    };
    eventually("the old output to be delivered", is_delivered).await;

    project.submit(&daemon, &follow_up("c", "done", "Whole")).await;
    let is_dropped =
        async || daemon.logged("duplicate dropped").into_iter().find(|line| line["item"] == "done");
    eventually("the duplicate to be dropped", is_dropped).await;
    project.run_until(&daemon, &follow_up("c", "next", "More"), "completed").await;
    assert_eq!(project.model.last_chat().said_by("user"), ["Whole", "More"]);
    daemon.api.put("/v1/hides/late", "Late").await.expect(201);
    let redrive = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    daemon.api.post_json(&redrive, &json!({})).await.expect(200);
    daemon.api.wait_for_run("dead", "completed").await;
}

#[tokio::test]
async fn a_database_that_is_in_use_or_holds_runs_is_left_alone() {
    let project = Project::embedded().await;
    project.serve().await.stop().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_contains(&project.cli(MIGRATE).await.failure(1), "stop them first");
    daemon.stop().await;
    assert_contains(&project.cli(MIGRATE).await.failure(1), "already holds");

    assert_eq!(project.serve().await.api.runs("").await.len(), 1);
}

#[tokio::test]
async fn the_source_can_be_a_bare_file_name_with_its_log_beside_it() {
    let project = Project::embedded().await;
    project.set("store.path", "old.redb");
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    daemon.kill().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;

    project.cli(&["store", "migrate", "--from", "old.redb"]).await.success();

    assert_eq!(project.serve().await.api.runs("").await.len(), 1);
}

const OLD_FILE: &str = "state/currier.redb";
const MOVED: &str = "`store migrate` moved it to PostgreSQL";

/// Leaves a run that has yet to make its `once` call.
async fn owing_a_refund() -> Project {
    let project = Project::embedded().await;
    project.model.script([call("refund", json!({})), answer("Done.")]);
    project
        .cli(&["submit", &project.queue_name("tickets"), "--id", "t-1", "--text", "Help"])
        .await
        .success();
    project
}

fn use_the_old_file(project: &Project) {
    project.set("store", json!({"path": OLD_FILE}));
}

#[tokio::test]
async fn the_old_file_is_refused_until_the_migration_is_undone() {
    let project = owing_a_refund().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    project.cli(MIGRATE).await.success();

    let _another = project.on_postgres(ENDLESS_LEASE).await;
    assert_contains(&project.cli(MIGRATE).await.failure(1), MOVED);
    use_the_old_file(&project);
    for verb in [
        &["serve"][..],
        &["runs", "list"],
        &["submit", &project.queue_name("tickets"), "--text", "More"],
        &["store", "check"],
        &["store", "backup", "copy.redb"],
        &["store", "restore", OLD_FILE],
    ] {
        assert_contains(&project.cli(verb).await.failure(1), MOVED);
    }
    assert_eq!(project.tools.count(), 0);

    project.cli(&["store", "restore", "--undo-migration", OLD_FILE]).await.success();
    project.serve().await.api.wait_for_run("t-1", "completed").await;
}

#[tokio::test]
async fn a_kill_around_the_mark_leaves_one_store_at_most_to_serve() {
    for (point, is_marked) in
        [("before:commit:migrated#1", false), ("after:commit:migrated#1", true)]
    {
        let project = owing_a_refund().await;
        let other = project.on_postgres(ENDLESS_LEASE).await;
        let kill_at = async |point| {
            let mut migrate = project.command(MIGRATE);
            assert_eq!(finish(migrate.env("CURRIER_CRASH_AT", point), b"").await.code, None);
        };
        kill_at("before:commit:migrated#1").await;
        let database = project.on_postgres(ENDLESS_LEASE).await;

        kill_at(point).await;

        for verb in [&["serve"][..], &["submit", &project.queue_name("tickets"), "--text", "More"]]
        {
            assert_contains(&project.cli(verb).await.failure(1), "has not finished");
        }
        use_the_old_file(&project);
        assert_eq!(project.cli(&["runs", "list"]).await.stderr.contains(MOVED), is_marked);
        if is_marked {
            project.use_store(&other.url, ENDLESS_LEASE);
            assert_contains(&project.cli(MIGRATE).await.failure(1), MOVED);
        }
        project.use_store(&database.url, ENDLESS_LEASE);
        project.cli(MIGRATE).await.success();
        project.serve().await.api.wait_for_run("t-1", "completed").await;
        use_the_old_file(&project);
        assert_contains(&project.cli(&["serve"]).await.failure(1), MOVED);
        assert_eq!(project.tools.requests_to("refund").len(), 1);
    }
}
