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

/// Where each of the log's records starts, and where the last one ends.
fn record_bounds(log: &[u8]) -> Vec<usize> {
    let mut bounds = vec![0];
    let mut at = 0;
    while log[at..][..8] == log[..8] {
        at += 16 + u32::from_le_bytes(log[at + 8..][..4].try_into().unwrap()) as usize;
        bounds.push(at);
    }
    bounds
}

/// Of three runs, the first is in `good.redb`. Returns the log, and where the second run starts in it.
async fn killed_after_three_runs() -> (Project, Vec<u8>, usize) {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    project.point_cli_at(&daemon);
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    project.cli(&["store", "backup", "good.redb"]).await.success();
    for id in ["second-run", "third-run"] {
        project.run_until(&daemon, &item(id, "Help"), "completed").await;
    }
    daemon.kill().await;
    project.set("api.listen", "127.0.0.1:0");
    let log = std::fs::read(project.path(WAL)).unwrap();
    let named = log.windows(10).position(|window| window == b"second-run").unwrap();
    let start = record_bounds(&log).into_iter().rfind(|start| *start < named).unwrap();
    (project, log, start)
}

fn flip_a_bit(project: &Project, log: &[u8], at: usize) -> Vec<u8> {
    let mut damaged = log.to_vec();
    damaged[at] ^= 1;
    std::fs::write(project.path(WAL), &damaged).unwrap();
    damaged
}

#[tokio::test]
async fn a_flipped_bit_in_the_log_stops_everything_until_the_commits_behind_it_are_given_up() {
    let (project, log, start) = killed_after_three_runs().await;
    let before = store_bytes(&project);
    let expected = format!("its log is damaged at byte {start},");

    // In the record's lap, length, checksum and changes.
    for within in [0, 10, 12, 30] {
        let damaged = flip_a_bit(&project, &log, start + within);
        for verb in [&["serve"][..], &["runs", "list"], &["store", "check"], &["store", "compact"]]
        {
            assert_contains(&project.cli(verb).await.failure(1), &expected);
        }
        assert!(store_bytes(&project) == before);
        assert!(std::fs::read(project.path(WAL)).unwrap() == damaged);
    }

    let advice = project.cli(&["serve"]).await.failure(1);
    let way_out =
        advice.lines().find_map(|line| line.split_once("from the damage on: ")).unwrap().1;
    finish(tokio::process::Command::new("sh").args(["-c", way_out]), b"").await.success();
    assert_contains(&project.cli(&["store", "check"]).await.success(), "1 run(s)");
    let daemon = project.serve().await;
    project.run_until(&daemon, &item("t-4", "More"), "completed").await;
}

#[tokio::test]
async fn a_backup_replaces_a_store_whose_log_is_damaged_and_the_log_is_kept() {
    let (project, log, start) = killed_after_three_runs().await;
    let damaged = flip_a_bit(&project, &log, start + 30);
    assert_contains(&project.cli(&["store", "check"]).await.failure(1), "store restore FILE");

    let said = project.cli(&["store", "restore", "good.redb"]).await.success();

    assert_eq!(project.serve().await.api.runs("").await.len(), 1);
    let aside = said.lines().find_map(|line| line.strip_prefix("the old store is now ")).unwrap();
    let its_log = format!("{aside}-wal");
    assert!(std::fs::read(&its_log).unwrap() == damaged);
    assert_contains(&project.cli(&["store", "restore", aside]).await.failure(1), &its_log);
}

#[tokio::test]
async fn a_torn_last_record_is_skipped() {
    let (project, mut log, _) = killed_after_three_runs().await;
    let [.., start, end] = record_bounds(&log)[..] else { panic!("the log is empty") };
    log[start.midpoint(end)..end].fill(0);
    std::fs::write(project.path(WAL), log).unwrap();

    assert_contains(&project.cli(&["store", "check"]).await.success(), "3 run(s)");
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
