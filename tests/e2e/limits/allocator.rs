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

/// What counts against a cap such as systemd's `LimitDATA`.
fn writable_bytes(daemon: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    size.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

#[tokio::test]
async fn an_idle_daemon_gives_back_what_a_large_item_took() {
    const ITEM_BYTES: usize = 15 * MIB;
    let project = Project::embedded().await;
    project.model.script([answer("Done.")]);
    let daemon = serve_capped(&project).await;
    project.run_until(&daemon, &item("small", "Help"), "completed").await;
    let before = writable_bytes(&daemon);

    let mut large = item("large", "Help");
    large["padding"] = "x".repeat(ITEM_BYTES).into();
    project.run_until(&daemon, &large, "completed").await;

    let is_back = async || (writable_bytes(&daemon) < before + ITEM_BYTES).then_some(());
    eventually("the memory to go back", is_back).await;
}
