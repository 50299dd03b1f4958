//! The example in `config/fix-issues`, across a kill.

use super::*;

const FILES: &str = r#"echo 'add() { echo $(($1 - $2)); }' > math.sh
    printf '#!/bin/sh\n. ./math.sh\n[ "$(add 2 3)" = 5 ] || { echo "2 + 3 is not 5"; exit 1; }\n' > run-tests
    chmod +x run-tests"#;

/// It is killed, then gives a wrong fix, and then hears from the tests.
const PLAN: &str = r#"case $n in
    1) echo 'Fixed add.' > NEWS; edit NEWS; hang ;;
    2) sed -i 's/ - / * /' math.sh; answer Multiply ;;
    *) grep -q 'is not 5' "$notes.prompt"; sed -i 's/ \* / + /' math.sh; answer 'Make add add' ;;
esac"#;

#[tokio::test]
async fn an_issue_comes_in_and_a_tested_patch_goes_out() {
    let source = Source::with(FILES).await;
    let project = Project::with_example("fix-issues").await;
    let stand_ins = StandIns::new();
    stand_ins.install("claude", PLAN);
    let start = async || {
        let mut command = project.command(&["serve", "--config", "example/currier.yaml"]);
        command.env("PATH", format!("{}:/usr/bin:/bin", stand_ins.path("").display()));
        command.env("REPOSITORY", source.path()).env("ANTHROPIC_API_KEY", "not-a-real-key");
        Daemon::start(&mut command).await
    };
    let mut daemon = start().await;
    daemon.api.wait_for_readyz(200).await;
    daemon.api.enqueue("issues", &item("42", "add() subtracts")).await.expect(202);
    stand_ins.wait_for_process_ids(1).await;

    daemon.kill().await;
    let daemon = start().await;

    let run = daemon.api.wait_for_run("42", "completed").await;
    daemon.api.wait_for_metric("outbox_pending", &[], 0).await;
    assert_eq!(run["changed_files"], json!(["NEWS", "math.sh"]));
    assert_eq!(project.read("example/patches/42.txt"), "Make add add");
    let patch = project.read("example/patches/42.patch");
    assert_eq!(source.after(&patch, "./run-tests; cat NEWS").await, "Fixed add.");
    assert_eq!(source.sh("git status --short").await, "");
}
