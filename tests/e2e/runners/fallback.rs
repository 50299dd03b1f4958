//! Where an item goes when its runner gives no usable answer, and the receipt for that.

use serde_json::json;

use super::*;

const AFTER_A_CHANGE: &str = "begin; use_shell; exit 3";

#[tokio::test]
async fn each_reason_hands_the_item_to_host_with_one_receipt_in_our_words() {
    let cases = [
        ("refused", "reject 401 THEIRS"),
        ("failed", "echo THEIRS >&2; exit 3"),
        ("failed", "begin; kill -9 $$"),
        ("unparsable", "echo THEIRS"),
        ("unparsable", "begin; say THEIRS"),
        ("invalid", "answer THEIRS"),
        ("invalid", "answer ' '"),
        ("absent", ""),
    ];
    for runner in BOTH {
        let (project, stand_ins) =
            Project::on_runner(runner, "output_schema: {type: array}", "").await;
        project.model.script([answer("[1]")]);
        let daemon = project.serve().await;
        for (index, (reason, plan)) in cases.into_iter().enumerate() {
            stand_ins.install(runner, plan);
            if reason == "absent" {
                std::fs::remove_file(stand_ins.path(runner)).unwrap();
            }

            let run =
                project.run_until(&daemon, &item(&format!("t-{index}"), "Help"), "completed").await;

            assert_eq!(receipts(&run), [format!("{runner}:{reason}:host")], "{plan}");
            let receipt = run["receipts"][0].as_object().unwrap();
            assert!(receipt.keys().eq(["at", "role", "asked", "reason", "detail", "ran"]));
            assert_eq!(receipt["role"], "triage");
            assert_eq!(run["route"], json!({"asked": runner, "ran": "host", "model": "fake"}));
            assert_eq!((&run["output"], &run["attempts"]), (&json!("[1]"), &json!(0)));
            assert_lacks(&run.to_string(), "THEIRS");
            assert_lacks(&project.model.last_chat().everything(), "earlier attempt");
        }
    }
}

#[tokio::test]
async fn an_agent_cannot_enable_a_runner() {
    let (project, stand_ins) = Project::on_runner("claude", "", "answer Ran.").await;
    project.set("runners", json!({}));

    assert_eq!(receipts(&project.run_once("Help").await), ["claude:absent:host"]);
    assert_eq!(stand_ins.launches("claude"), 0);
}

#[tokio::test]
async fn a_folder_that_cannot_be_prepared_is_the_runners_failure() {
    let (project, stand_ins) = Project::on_runner("claude", "", "answer Ran.").await;
    std::fs::create_dir_all(project.path("state/work")).unwrap();
    project.write("state/currier.runs", "in the way");
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(receipts(&run), ["claude:failed:host"]);
    assert_contains(text(&run["receipts"][0]["detail"]), "could not be prepared");
    assert_eq!(stand_ins.launches("claude"), 0);
}

#[tokio::test]
async fn fallback_host_takes_the_item_and_is_told_of_changes() {
    let (project, stand_ins) = Project::on_runner("claude", "tools: [bash]", AFTER_A_CHANGE).await;
    stand_ins.install("opencode", "answer Landed.");
    project.set("runners.opencode", json!({}));
    project.set("runners.fallback_host", "opencode");

    let run = project.run_once("Help").await;

    assert_eq!(receipts(&run), ["claude:failed:opencode"]);
    assert_eq!((&run["output"], &run["route"]["ran"]), (&json!("Landed."), &json!("opencode")));
    assert_contains(&stand_ins.given("opencode", 1, "system"), "with these tools: bash.");
    assert_eq!(stand_ins.given("opencode", 1, "prompt"), stand_ins.given("claude", 1, "prompt"));
    assert_eq!(project.model.server.count(), 0);
}

#[tokio::test]
async fn with_nowhere_to_land_the_item_fails_and_a_redrive_starts_afresh() {
    let plan = "[ $n = 1 ] || answer '[1]'; answer Prose.";
    let (project, stand_ins) =
        Project::on_runner("claude", "output_schema: {type: array}", plan).await;
    project.set("providers", json!({}));
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;
    assert_eq!(receipts(&run), ["claude:invalid:none"]);
    assert_eq!((&run["reason"], &run["route"]["ran"]), (&json!("invalid_output"), &json!("none")));

    let redrive = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    assert!(daemon.api.post_json(&redrive, &json!({})).await.status < 300);
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!((&run["output"], &run["route"]["ran"]), (&json!("[1]"), &json!("claude")));
    assert_eq!(stand_ins.option("claude", 2, "resume"), None);
    assert_eq!(stand_ins.given("claude", 2, "prompt"), stand_ins.given("claude", 1, "prompt"));
}

#[tokio::test]
async fn a_step_that_opencode_never_finished_may_have_changed_things() {
    let (project, _stand_ins) =
        Project::on_runner("opencode", "tools: [read, edit]", "begin; exit 3").await;

    project.run_once("Help").await;

    assert_contains(project.model.last_chat().said_by("system")[0], "with these tools: edit.");
}

#[tokio::test]
async fn on_unknown_park_holds_the_fallback_for_a_person() {
    let (project, stand_ins) =
        Project::on_runner("claude", "tools: [bash]\non_unknown: park", "exit 3").await;
    let daemon = project.serve().await;
    project.run_until(&daemon, &item("unchanged", "First"), "completed").await;
    stand_ins.install("claude", AFTER_A_CHANGE);

    let run = project.run_until(&daemon, &item("t-1", "Help"), "parked").await;
    assert_eq!(project.model.server.count(), 1);
    let call_id = &run["pending_calls"][0]["call_id"];
    let verdict = json!({"call_id": call_id, "outcome": "happened", "result": "It was refunded."});
    assert!(daemon.api.post_json(&run_path(&run, "/resolve"), &verdict).await.status < 300);

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(receipts(&run), ["claude:failed:host"]);
    assert_contains(project.model.last_chat().said_by("system")[0], "It was refunded.");
}

#[tokio::test]
async fn on_unknown_fail_lets_no_fallback_run() {
    let (project, _stand_ins) =
        Project::on_runner("claude", "tools: [bash]\non_unknown: fail", AFTER_A_CHANGE).await;

    let run = project.run_once("Help").await;

    assert_eq!(receipts(&run), ["claude:failed:none"]);
    assert_eq!(run["reason"], "outcome_unknown");
    assert_eq!(project.model.server.count(), 0);
}
