//! What an operator is shown: warnings, metrics, the tally and transcripts.

use serde_json::json;

use super::*;

#[tokio::test]
async fn validate_names_what_the_runner_cannot_honour() {
    let keys = "skills: [crm]\ntemperature: 0.2\ntools: [grep]\nanswer_file: a.txt";
    let (project, _stand_ins) = Project::on_runner("claude", keys, "").await;
    project.agent("other", "runner: opencode", "You wait.");

    let said = project.cli(&["validate"]).await.failure(0);

    for warning in [
        "claude cannot honour the tools of `skills`",
        "claude cannot honour `temperature`",
        "claude cannot honour the tool `grep`",
        "claude cannot write `answer_file`",
        "claude reports no quota",
        "does not enable opencode",
    ] {
        assert_contains(&said, warning);
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_errors() {
    let cases = [
        ("", json!({"fallback_host": "opencode"}), "does not enable opencode"),
        ("", json!({"opencode": {"config": {"key": "{{env:KEY}}"}}}), "takes no secret"),
        ("answer_file: ../a.txt", json!({}), "inside the run's folder"),
    ];
    for (keys, runners, error) in cases {
        let (project, _stand_ins) = Project::on_runner("claude", keys, "").await;
        project.set("runners", runners);
        assert_contains(&project.cli(&["validate"]).await.failure(2), error);
    }
}

#[tokio::test]
async fn launches_reach_the_events_the_metrics_the_tally_and_the_transcript() {
    let plan = "use_shell; case $n in 1) answer Done. ;; 2) reject 500 Broken ;; esac; exit 3";
    let (project, _stand_ins) = Project::on_runner("claude", "tools: [bash]", plan).await;
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let tally = async || project.cli(&["runs", "tally", "--json"]).await.json_lines().remove(0);
    assert_eq!(tally().await, json!({"total": 0, "by_runner": {}, "by_role": {}, "by_reason": {}}));

    let mut runs = Vec::new();
    for id in ["t-1", "t-2", "t-3"] {
        runs.push(project.run_until(&daemon, &item(id, "Help"), "completed").await);
    }

    assert_eq!(runs[0]["tools_used"], json!(["bash"]));
    let events = daemon.api.events(&runs[0]).await;
    assert!(events.iter().any(|one| one["type"] == "runner_progressed" && one["tool"] == "bash"));
    let api = &daemon.api;
    let claude = ("runner", "claude");
    api.wait_for_metric("model_tokens_total", &[("provider", "claude")], 13).await;
    api.wait_for_metric("runner_launches_total", &[claude, ("outcome", "failed")], 2).await;
    for (reason, count) in [("refused", 1), ("failed", 1), ("absent", 0)] {
        let labels = [claude, ("agent", "triage"), ("reason", reason)];
        api.wait_for_metric("runner_fallbacks_total", &labels, count).await;
    }
    let by_reason = json!({"failed": 1, "refused": 1});
    assert_eq!(
        tally().await,
        json!({"total": 2, "by_runner": {"claude": 2}, "by_role": {"triage": 2}, "by_reason": by_reason})
    );
    assert_contains(&project.cli(&["runs", "tally"]).await.success(), "2 receipt(s)");
    let stream = project.cli(&["runs", "transcript", text(&runs[1]["run_id"])]).await.json_lines();
    assert_eq!((stream.len(), &stream[1]["result"]), (2, &json!("Broken")));
}
