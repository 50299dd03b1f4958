//! Configured limits, and 429s. Times are lower bounds only, which a slow machine cannot break.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::*;

#[tokio::test]
async fn max_concurrency_is_shared_by_all_runs() {
    let project = with_one_attempt().await;
    set(&project, "max_concurrency", 2);
    let held = project.model.hold(|_| true);
    let daemon = project.serve().await;

    submit_many(&project, &daemon, 4).await;

    project.model.wait_for_calls(2).await;
    assert_eq!(
        wait_for_waiting(&daemon, 2).await[0]["waiting_for_provider"],
        "at its configured limit"
    );
    assert_eq!(project.model.server.count(), 2);
    held.release();
    wait_for_runs(&daemon, "completed", 4).await;
}

async fn time_to_send_four(project: &Project) -> Duration {
    let daemon = project.serve().await;
    let start = SystemTime::now();
    submit_many(project, &daemon, 4).await;
    wait_for_runs(&daemon, "completed", 4).await;
    project.model.server.requests()[3].arrived.duration_since(start).unwrap()
}

#[tokio::test]
async fn requests_per_minute_spaces_requests_out() {
    let project = with_one_attempt().await;
    set(&project, "requests_per_minute", 60);
    assert!(time_to_send_four(&project).await >= Duration::from_secs(3));
}

#[tokio::test]
async fn so_it_does_on_responses() {
    let project = on_model("responses", "gpt-5.5").await;
    set(&project, "requests_per_minute", 60);
    assert!(time_to_send_four(&project).await >= Duration::from_secs(3));
}

#[tokio::test]
async fn tokens_per_minute_counts_what_replies_really_used() {
    let project = with_one_attempt().await;
    set(&project, "tokens_per_minute", 600_000);
    set(&project, "max_concurrency", 1);
    let usage = json!({"prompt_tokens": 9000, "completion_tokens": 1000});
    project.model.script([completion(json!({"content": "Fine."}), "stop", usage)]);
    assert!(time_to_send_four(&project).await >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_429_pauses_every_run_for_as_long_as_it_says() {
    let in_header = Reply::new(429, "").header("retry-after", "3");
    let in_body = error(429, json!({"message": "Please try again in 3s."}));
    let case = async |refusal: Reply| {
        let project = with_one_attempt().await;
        let once = Mutex::new(Some(refusal));
        project.model.reply_with(move |_| once.lock().unwrap().take().unwrap_or(answer("Fine.")));
        let daemon = project.serve().await;
        project.submit(&daemon, &item("first", "Help")).await;
        daemon.wait_for_log("provider throttled").await;

        submit_many(&project, &daemon, 2).await;

        wait_for_runs(&daemon, "completed", 3).await;
        let requests = project.model.server.requests();
        assert_eq!(requests.len(), 4);
        assert!(requests[1].arrived >= requests[0].arrived + Duration::from_secs(3));
    };
    tokio::join!(case(in_header), case(in_body));
}
