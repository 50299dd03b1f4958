//! The allocator's set-up. If it were lost, the daemon would work as before, in more memory.

use super::*;

#[tokio::test]
async fn the_allocator_finds_its_options_and_accepts_each() {
    let project = Project::embedded().await;
    let mut command = project.command(&["--version"]);
    command.env("_RJEM_MALLOC_CONF", "confirm_conf:true,abort_conf:true");

    let finished = finish(&mut command, b"").await;

    assert_contains(&finished.stderr, "Set conf value: narenas:1");
    finished.success();
}

#[tokio::test]
async fn the_daemon_has_a_thread_that_gives_memory_back() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;

    let name_of = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("comm"));
    eventually("the allocator's thread", async || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap();
        threads.flatten().flat_map(name_of).find(|name| name == "jemalloc_bg_thd\n")
    })
    .await;
}
