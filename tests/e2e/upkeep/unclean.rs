//! The store after a kill, when its last commits are only in the write-ahead log.

use super::*;

const WAL: &str = "state/currier.redb-wal";
const RECOVERED: &str = "recovered the store after an unclean stop";

async fn killed_after_one_run() -> Project {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    daemon.kill().await;
    project
}

/// `benches/run` times this on a store of some GiB.
#[tokio::test]
async fn report_13_a_kill_during_writes_is_mended_without_reading_the_whole_file() {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    let large = "0123456789".repeat(4_000_000);
    daemon.api.put("/v1/hides/large", large.clone()).await.expect(201);
    for number in 0..20 {
        project.submit(&daemon, &item(&format!("t-{number}"), "Help")).await;
    }
    daemon.kill().await;

    let mut daemon = project.serve().await;

    assert_eq!(daemon.logged(RECOVERED).len(), 1);
    assert_lacks(&daemon.log(), "checking the store");
    assert!(daemon.api.get("/v1/hides/large").await.text() == large);
    for number in 0..20 {
        daemon.api.wait_for_run(&format!("t-{number}"), "completed").await;
    }
    daemon.stop().await;
    assert!(!project.path(WAL).exists());
    assert_lacks(&project.serve().await.log(), RECOVERED);
}

#[tokio::test]
async fn a_store_without_its_log_is_refused_untouched() {
    let project = killed_after_one_run().await;
    std::fs::rename(project.path(WAL), project.path("elsewhere")).unwrap();
    let before = store_bytes(&project);

    for verb in [&["serve"][..], &["runs", "list"], &["store", "check"], &["store", "compact"]] {
        assert_contains(&project.cli(verb).await.failure(1), "currier.redb-wal");
    }

    assert!(store_bytes(&project) == before);
    std::fs::rename(project.path("elsewhere"), project.path(WAL)).unwrap();
    assert_contains(&project.cli(&["store", "check"]).await.success(), "1 run(s)");
}

#[tokio::test]
async fn an_empty_file_stands_in_for_a_lost_log_and_is_not_written_to() {
    let project = killed_after_one_run().await;
    project.write(WAL, "");
    std::fs::hard_link(project.path(WAL), project.path("stand-in")).unwrap();

    let daemon = project.serve().await;
    project.run_until(&daemon, &item("t-2", "More"), "completed").await;

    assert_eq!(project.read("stand-in"), "");
}

#[tokio::test]
async fn a_full_disk_stops_the_daemon_and_blames_no_item() {
    let project = Project::embedded().await;
    project.set("store.min_free", "64KiB");
    let model = project.model.hold(|_| true);
    project.model.reply_with(|_| answer(&"x".repeat(12 << 20)));
    std::fs::create_dir_all(project.path("state")).unwrap();
    let mut container = tokio::process::Command::new("unshare");
    // The small disk goes with the namespace, so the store is copied out of it.
    let script = r#"mount -t tmpfs -o size=8m none state && "$0" serve; status=$?
        cp -a state kept; exit $status"#;
    container.args(["--map-root-user", "--mount", "sh", "-c", script, BINARY]);
    let mut daemon =
        Daemon::start(container.current_dir(project.path("")).kill_on_drop(true)).await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;

    model.release();

    assert_eq!(daemon.wait_for_exit().await.code(), Some(1));
    assert_contains(&daemon.log(), "No space left on device");
    project.set("store.path", "kept/currier.redb");
    project.model.reply_with(|_| answer("Fine."));
    let run = project.serve().await.api.wait_for_run("t-1", "completed").await;
    assert_eq!((&run["output"], &run["attempts"]), (&json!("Fine."), &json!(0)));
}

#[tokio::test]
async fn a_link_to_the_store_leads_to_its_log() {
    let project = killed_after_one_run().await;
    std::os::unix::fs::symlink(project.path(STORE), project.path("link.redb")).unwrap();
    project.set("store.path", "link.redb");

    assert_contains(&project.cli(&["store", "check"]).await.success(), "1 run(s)");
    project.cli(&["store", "backup", "copy.redb"]).await.success();
    project.serve().await.kill().await;
    project.cli(&["store", "restore", "copy.redb"]).await.success();
    assert!(project.path("link.redb").is_symlink());
}

#[tokio::test]
async fn a_restore_keeps_a_killed_store_whole_and_can_bring_it_back() {
    let project = killed_after_one_run().await;
    project.cli(&["store", "backup", "copy.redb"]).await.success();
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-2", "More"), "completed").await;
    daemon.kill().await;

    let said = project.cli(&["store", "restore", "copy.redb"]).await.success();

    assert_contains(&project.cli(&["store", "check"]).await.success(), "1 run(s)");
    let aside = said.lines().find_map(|line| line.strip_prefix("the old store is now ")).unwrap();
    assert_contains(
        &project.cli(&["store", "restore", aside]).await.success(),
        "restored 2 run(s)",
    );
}

#[tokio::test]
async fn a_store_that_is_mounted_by_itself_needs_no_log() {
    let project = Project::embedded().await;
    std::fs::create_dir_all(project.path("state")).unwrap();
    project.write("volume.redb", "");
    project.write(STORE, "");
    let mut container = tokio::process::Command::new("unshare");
    let script = r#"mount --bind volume.redb state/currier.redb && exec "$0" serve"#;
    container.args(["--map-root-user", "--mount", "sh", "-c", script, BINARY]);
    let mut daemon =
        Daemon::start(container.current_dir(project.path("")).kill_on_drop(true)).await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    daemon.kill().await;

    std::fs::remove_dir_all(project.path("state")).unwrap();
    project.set("store.path", "volume.redb");
    assert_contains(&project.cli(&["store", "check"]).await.success(), "1 run(s)");
}

#[tokio::test]
async fn no_route_may_write_over_the_store() {
    let project = Project::embedded().await;
    for file in [STORE, WAL] {
        route_nowhere(&project, &format!("output: {{path: {}}}", project.path(file).display()));
        assert_contains(&project.cli(&["validate"]).await.failure(2), "one of the store's files");
    }
}
