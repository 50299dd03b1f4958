//! A harness in a checkout, and `prepare`.

use super::*;
use crate::runners::receipts;

pub async fn on_runner(runner: &str, keys: &str, plan: &str) -> (Project, StandIns) {
    let (mut project, stand_ins) = Project::on_runner(runner, keys, plan).await;
    project.search_path.as_mut().unwrap().push(":/usr/bin:/bin");
    (project, stand_ins)
}

#[tokio::test]
async fn its_inputs_its_answer_and_hidden_settings_are_no_changes() {
    let files = "echo a > file; echo ours > brief.md; mkdir .opencode; echo a > .opencode/a; echo {} > opencode.json";
    let source = Source::with(files).await;
    let keys = format!("{}\ntools: [edit]\nanswer_file: answer", source.key());
    let plan = "echo b >> file; edit \"$PWD/file\"; echo $(cat brief.md .git/hide.txt) $(ls -d *.json) > answer; answer Done.";
    for (runner, answer) in [("claude", "ours Help opencode.json"), ("opencode", "ours Help")] {
        let (project, _stand_ins) = on_runner(runner, &keys, plan).await;
        let daemon = project.serve().await;

        let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

        assert_eq!((said(&run), &run["changed_files"]), (answer, &json!(["file"])));
        let events = daemon.api.events(&run).await;
        assert_eq!(events.iter().find(|event| event["tool"] == "edit").unwrap()["path"], "file");
    }
}

#[tokio::test]
async fn after_a_kill_it_goes_on_with_its_edits_or_else_starts_afresh() {
    let source = Source::with("echo a > file").await;
    let keys = format!("{}\ntools: [bash]", source.key());
    let plan = r#"echo $n >> file; use_shell; [ $n = 2 ] || hang; answer "$(echo $(cat file))""#;
    for (loses_folder, files) in [(false, "a 1 2"), (true, "a 2")] {
        let (project, stand_ins) = on_runner("claude", &keys, plan).await;
        let mut daemon = project.serve().await;
        let run = project.run_until(&daemon, &item("t-1", "Help"), "running").await;
        stand_ins.wait_for_process_ids(1).await;
        daemon.kill().await;
        if loses_folder {
            // As a restart of the machine, or a spell on another host, leaves it.
            std::fs::write(folder_of(&project, &run).join("source.git/checkout-id"), "other")
                .unwrap();
        }

        let daemon = project.serve().await;
        let run = daemon.api.wait_for_run("t-1", "completed").await;

        assert_eq!(said(&run), files);
        assert_eq!(stand_ins.option("claude", 2, "resume").is_none(), loses_folder);
        assert_eq!(source.after(&diff(&daemon, &run).await, "echo $(cat file)").await, files);
    }
}

#[tokio::test]
async fn prepare_runs_before_each_runner_and_its_failure_launches_nothing() {
    let keys = "prepare: 'pwd >> \"$HOME/prepared\"; echo No lock file.; test $(wc -l < \"$HOME/prepared\") = 2'";
    let (project, stand_ins) = on_runner("claude", keys, "answer Done.").await;
    let home = TempDir::new().unwrap();
    let daemon = project.serve_with(&[("HOME", home.path().to_str().unwrap())]).await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(
        (receipts(&run), stand_ins.launches("claude")),
        (vec!["claude:failed:host".into()], 0)
    );
    let folders = [folder_of(&project, &run).join("work"), project.path("state/work")];
    let prepared = std::fs::read_to_string(home.path().join("prepared")).unwrap();
    assert_eq!(prepared.lines().map(PathBuf::from).collect::<Vec<_>>(), folders);
    let events = daemon.api.events(&run).await;
    assert!(events.iter().any(|event| event["error"] == "No lock file."));
}

#[tokio::test]
async fn in_the_built_in_loop_a_failed_prepare_is_a_dead_letter_that_can_be_redriven() {
    let project = with_shell("prepare: '! cat ../../currier.yaml && test -e ready'").await;
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "true"), "dead").await;
    assert_eq!((receipts(&run), project.model.chats().len()), (vec!["host:failed:none".into()], 0));

    project.write("state/work/ready", "");
    let path = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    daemon.api.post_json(&path, &json!({"all": true})).await.expect(200);

    daemon.api.wait_for_run("t-1", "completed").await;
}

#[tokio::test]
async fn a_grant_names_commands_in_each_harnesss_own_way() {
    let keys = "tools: [read, 'Bash(git diff:*)', 'bash(make test)']";
    let (project, stand_ins) = on_runner("claude", keys, "answer Done.").await;
    project.run_once("Help").await;
    let option = |name| stand_ins.option("claude", 1, name).unwrap();
    assert_eq!(
        [option("tools"), option("allowedTools")],
        ["Bash,Read", "Bash(git diff:*),Bash(make test),Read"]
    );

    let (project, stand_ins) = on_runner("opencode", keys, "answer Done.").await;
    project.run_once("Help").await;
    let rules = r#"{"*":"deny","read":"allow","bash":{"git diff":"allow","git diff *":"allow","make test":"allow"}}"#;
    assert_contains(&stand_ins.given("opencode", 1, "env"), rules);
}

#[tokio::test]
async fn an_answer_that_the_goal_keeps_refusing_is_invalid_and_falls_back() {
    for rounds in ["tool_rounds: 2", "tool_rounds: 2\non_max_rounds: finalize"] {
        let keys = format!("{rounds}\ngoal: {{command: grep -q Sorted}}");
        let (project, stand_ins) = on_runner("claude", &keys, "answer Unsure.").await;
        project.model.script([answer("Sorted.")]);

        let run = project.run_once("Help").await;

        assert_eq!(
            (receipts(&run), stand_ins.launches("claude")),
            (vec!["claude:invalid:host".into()], 2)
        );
        assert_eq!((said(&run), &run["stop_reason"]), ("Sorted.", &json!("completed")));
    }
}

#[tokio::test]
async fn with_no_provider_an_agent_that_names_no_runner_runs_on_the_fallback_host() {
    let (project, _stand_ins) = on_runner("claude", "", "answer Done.").await;
    project.agent("triage", "tools: [read]", "You sort tickets.");
    project.set("providers", json!({}));
    project.set("runners.fallback_host", "claude");

    let run = project.run_once("Help").await;

    assert_eq!(
        (said(&run), &run["route"]["ran"], receipts(&run).len()),
        ("Done.", &json!("claude"), 0)
    );
}

#[tokio::test]
async fn a_redrive_keeps_the_mended_work_of_its_first_launch() {
    let source = Source::with("echo a > file").await;
    let plan = "[ $n = 2 ] || { echo b >> file; head -c 70000 /dev/zero > big; }; answer Done.";
    let (project, _stand_ins) = on_runner("claude", &source.key(), plan).await;
    project.set("limits.hide_bytes", 65536);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;

    std::fs::remove_file(folder_of(&project, &run).join("work/big")).unwrap();
    let path = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    daemon.api.post_json(&path, &json!({"all": true})).await.expect(200);

    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["changed_files"], json!(["file"]));
}
