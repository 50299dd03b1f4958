//! Kernels that lack a part.

use super::*;

const OLDER: &str = "CURRIER_TEST_LANDLOCK";

async fn unenforced(daemon: &Daemon) -> Vec<String> {
    let logged = daemon.logged("a part of the sandbox is not enforced");
    let parts: Vec<_> = logged.iter().map(|line| text(&line["part"]).to_owned()).collect();
    for part in ["files", "memory", "truncation", "signals", "sockets", "network"] {
        let expected = f64::from(parts.iter().any(|logged| logged == part));
        let gauge = daemon.api.metric("sandbox_unenforced", &[("part", part)]).await;
        assert_eq!(gauge, Some(expected), "{part}");
    }
    parts
}

#[tokio::test]
async fn that_of_debian_12_keeps_the_store_whole_and_says_what_it_lacks() {
    let project = with_shell(json!({"sandbox": {"read": ["."]}})).await;
    let daemon = project.serve_with(&[(OLDER, "2")]).await;
    let commands = [
        "echo a > own && echo b > own && truncate -s 0 own",
        "cat ../currier.redb",
        "python3 -c 'import os; os.truncate(\"../currier.redb\", 0)'",
        "python3 -c 'import os; os.open(\"../../triage.agent.md\", os.O_TRUNC)'",
    ];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
    assert_eq!(unenforced(&daemon).await, ["signals", "sockets"]);
}

#[tokio::test]
async fn without_landlock_programs_run_unless_a_sandbox_is_explicit() {
    let project = with_shell(json!({})).await;
    let doctor = finish(project.command(&["doctor"]).env(OLDER, "0"), b"").await;
    assert_contains(&doctor.stdout, "warn  sandbox: `files` is not enforced: programs can read");
    let daemon = project.serve_with(&[(OLDER, "0")]).await;
    project.point_cli_at(&daemon);
    assert_contains(&project.cli(&["doctor"]).await.stdout, "`files` is not enforced");
    assert_eq!(shell(&project, &daemon, "echo Ran.").await, "Ran.");
    assert_eq!(unenforced(&daemon).await, ["files", "memory", "truncation", "signals", "sockets"]);

    let project = with_shell(json!({"sandbox": {"read": []}})).await;
    let refusal = finish(project.command(&["serve"]).env(OLDER, "0"), b"").await.failure(2);
    assert_contains(&refusal, "crm.skill.yaml:5: `sandbox`: cannot be enforced on this machine");
}
