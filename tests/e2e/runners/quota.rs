//! Where an operator sees that a quota is spent.

use serde_json::json;

use super::*;

const CLAUDE: &[(&str, &str)] = &[("runner", "claude")];

async fn with_quota(runs: u32, window: &str) -> (Project, StandIns) {
    let (project, stand_ins) = Project::on_runner("claude", "", "answer Done.").await;
    project.set("runners.claude.quota", json!({"runs": runs, "window": window}));
    (project, stand_ins)
}

async fn doctors_finding(project: &Project) -> Value {
    let findings = project.cli(&["doctor", "--json"]).await.json_lines();
    findings.into_iter().find(|finding| finding["subject"] == "quota claude").unwrap()
}

async fn assert_is_reported(project: &Project) {
    let unused = doctors_finding(project).await;
    assert_contains(text(&unused["detail"]), "2 of 2 run(s) remain");
    let mut daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let renewal = async || daemon.api.metric("runner_quota_renewal_time_seconds", CLAUDE).await;
    assert_eq!(renewal().await, Some(0.0));

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    assert_eq!(daemon.api.metric("runner_quota_remaining", CLAUDE).await, Some(1.0));
    assert_eq!(doctors_finding(project).await["warning"], Value::Null);
    assert_eq!(daemon.logged("quota spent").len(), 0);

    project.run_until(&daemon, &item("t-2", "Help"), "completed").await;
    for id in ["t-3", "t-4", "t-5"] {
        project.run_until(&daemon, &item(id, "Help"), "waiting").await;
    }

    let [line] = &daemon.logged("quota spent")[..] else { panic!("{}", daemon.log()) };
    let quota =
        json!({"runner": "claude", "runs": 2, "remaining": 0, "renews_at": line["renews_at"]});
    assert!(quota.as_object().unwrap().iter().all(|(key, value)| line[key] == *value), "{line}");
    assert_eq!(daemon.api.get("/v1/queues").await.json()["quotas"], json!([quota]));
    let renews_at: jiff::Timestamp = text(&line["renews_at"]).parse().unwrap();
    assert!((3000..=3600).contains(&jiff::Timestamp::now().duration_until(renews_at).as_secs()));
    assert_eq!(renewal().await, Some(renews_at.as_millisecond() as f64 / 1000.0));
    assert_eq!(daemon.api.metric("runner_quota_remaining", CLAUDE).await, Some(0.0));
    let spent = doctors_finding(project).await;
    assert_eq!(spent["warning"], true);
    assert_contains(text(&spent["detail"]), "0 of 2 run(s) remain");
    assert_contains(text(&spent["detail"]), &format!("renews at {renews_at:.0}"));
    daemon.stop().await;
    assert_eq!(doctors_finding(project).await, spent);
}

#[tokio::test]
async fn a_spent_quota_is_logged_once_and_is_in_the_metrics_and_doctor() {
    let (project, _stand_ins) = with_quota(2, "1h").await;

    assert_is_reported(&project).await;
}

#[tokio::test]
async fn so_it_is_on_postgres() {
    let (project, _stand_ins) = with_quota(2, "1h").await;
    let _database = project.on_postgres("1h").await;

    assert_is_reported(&project).await;
}

#[tokio::test]
async fn doctor_warns_if_a_kill_keeps_it_from_reading_what_remains() {
    let (project, _stand_ins) = with_quota(2, "1h").await;
    let mut daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    daemon.kill().await;

    let finding = doctors_finding(&project).await;

    assert_eq!(finding["warning"], true);
    assert_contains(text(&finding["detail"]), "what remains is not known");
}

#[tokio::test]
async fn a_renewal_is_logged_with_the_next_windows_first_run() {
    let (project, _stand_ins) = with_quota(2, "1h").await;
    let daemon = crate::clock::serve_at(&project, "+0").await;
    for id in ["t-1", "t-2"] {
        project.run_until(&daemon, &item(id, "Help"), "completed").await;
    }

    crate::clock::set_clock(&project, "+2h");
    project.run_until(&daemon, &item("t-3", "Help"), "completed").await;

    assert_eq!(daemon.wait_for_log("quota renewed").await["remaining"], 1);
}

#[tokio::test]
async fn each_window_that_is_spent_gets_a_line() {
    let (project, _stand_ins) = with_quota(1, "1s").await;
    let daemon = project.serve().await;

    for id in ["t-1", "t-2"] {
        project.run_until(&daemon, &item(id, "Help"), "completed").await;
    }

    assert_eq!(daemon.logged("quota spent").len(), 2);
    daemon.api.wait_for_metric("runner_quota_remaining", CLAUDE, 1).await;
}

#[tokio::test]
async fn the_console_shows_what_remains_and_when_it_renews() {
    let (project, _stand_ins) = with_quota(1, "90m").await;
    let daemon = project.serve().await;
    let browser = Browser::open(&format!("http://{}/", daemon.api.address)).await;
    browser.wait_for("#quotas", "1 of 1 run").await;

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    let concern = browser.wait_for("#attention", "The quota of claude is spent").await;
    assert_contains(&concern, "0 of 1 run left; it renews in 1h ");
    browser.wait_for("#quotas", "0 of 1 run").await;
    assert_eq!(browser.complaints().await, Vec::<Value>::new());
}
