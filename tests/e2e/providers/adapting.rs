//! Refusals that name nothing, and how far what is learned from a refusal reaches.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

/// Whether each request so far has `field`.
fn sent(project: &Project, field: &str) -> Vec<bool> {
    project.model.chats().iter().map(|chat| chat.0.get(field).is_some()).collect()
}

async fn complete(project: &Project, daemon: &Daemon, count: u32) {
    for n in 0..count {
        let item = item(&format!("t-{n}"), "Help");
        assert_completed_at_no_attempt(&project.run_until(daemon, &item, "completed").await);
    }
}

#[tokio::test]
async fn what_we_added_is_left_out_as_a_last_resort_and_the_rest_is_kept() {
    let added = ["response_format", "reasoning_effort", "chat_template_kwargs"];
    for status in [400, 500] {
        for (refused, kept) in
            added.into_iter().zip([&added[1..], &[added[0], added[2]], &added[..1]])
        {
            let project = with_one_attempt().await;
            project.agent("triage", &format!("thinking: false\n{CLOSED_SCHEMA}"), "You sort.");
            project.model.reply_with(move |chat| match chat.0.get(refused) {
                Some(_) => Reply::new(status, "Invalid request body"),
                None => answer(FILED),
            });

            complete(&project, &project.serve().await, 3).await;

            assert!(sent(&project, refused).ends_with(&[false, false]), "{status} {refused}");
            let last = project.model.last_chat().0;
            assert!(kept.iter().all(|field| last.get(field).is_some()), "{status} {last}");
        }
    }
}

#[tokio::test]
async fn a_passing_failure_is_not_taken_for_a_refusal() {
    let project = with_one_attempt().await;
    project.agent("triage", CLOSED_SCHEMA, "You sort tickets.");
    let count = AtomicUsize::new(0);
    project.model.reply_with(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        0 | 3 | 5 => Reply::new(500, "Internal Server Error"),
        _ => answer(FILED),
    });

    complete(&project, &project.serve().await, 5).await;

    assert_eq!(
        sent(&project, "response_format"),
        [true, false, true, true, false, true, false, true]
    );
}

#[tokio::test]
async fn one_agents_refusal_leaves_the_requests_of_another_alone() {
    for (field, said) in [
        ("temperature", "Unsupported parameter: 'temperature'"),
        ("reasoning_effort", "This model does not support effort level 'xhigh'."),
    ] {
        let project = with_one_attempt().await;
        project.agent("triage", "temperature: 0\nreasoning_effort: xhigh", "You sort tickets.");
        project.agent("filer", "temperature: 0\nreasoning_effort: low", "You file tickets.");
        project.curing("filer", "files", "replies", "");
        project.model.reply_with(move |chat| match chat.0.get(field) {
            Some(_) if chat.0["reasoning_effort"] == "xhigh" => Reply::new(400, said),
            _ => answer("Fine."),
        });
        let daemon = project.serve().await;

        complete(&project, &daemon, 2).await;
        daemon.api.enqueue(&project.queue_name("files"), &item("f-1", "Help")).await.expect(202);
        daemon.api.wait_for_run("f-1", "completed").await;

        assert_eq!(sent(&project, field), [true, false, false, true], "{field}");
    }
}

#[tokio::test]
async fn a_refused_field_of_extra_body_is_pointed_at() {
    let project = with_one_attempt().await;
    set(&project, "extra_body", json!({"seed": 1, "top_k": 3}));
    project.model.reply_with(|_| Reply::new(400, "Unknown parameter: 'top_k'."));

    let run = project.run_once("Help").await;

    assert_contains(text(&run["detail"]), "check `top_k` in `extra_body`");
}
