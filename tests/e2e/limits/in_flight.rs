//! Inputs that are each within their limit, and together far past the cap.

use super::*;

#[tokio::test]
async fn large_payloads_take_turns_and_keep_their_fields() {
    let project = Project::embedded().await;
    project.set("limits.in_flight_bytes", 4 * MIB);
    project.agent("triage", "", "You help {{ customer }}. {{ rows | length }} {{ rows[7] }}");
    project.model.reply_with(|chat| answer(chat.said_by("system")[0]));
    let daemon = serve_capped(&project).await;
    let row: Value = serde_json::from_str(r#"{"b": 19.90, "a": [2]}"#).unwrap();
    let rows = vec![row; 30_000];

    for number in 0..8 {
        let mut large = item(&format!("t-{number}"), "Help");
        large["payload"] = json!({"rows": rows, "customer": format!("no. {number}")});
        project.submit(&daemon, &large).await;
    }

    for number in 0..8 {
        let run = daemon.api.wait_for_run(&format!("t-{number}"), "completed").await;
        assert_contains(
            text(&run["output"]),
            &format!(r#"no. {number}. 30000 {{"a":[2],"b":19.90}}"#),
        );
    }
}

#[tokio::test]
async fn many_tools_that_print_much_fit_under_the_cap() {
    const RUNS: u32 = 32;
    let project = Project::embedded().await;
    project.set(&format!("queues.{}.concurrency", project.queue_name("tickets")), RUNS);
    let script = "yes a line of text | head -c 8000000";
    project.only_tool("dump", &format!("command: {{program: /bin/sh, args: [-c, {script}]}}"));
    project.model.script([call("dump", json!({})), answer("Done.")]);
    let together = project.model.hold(|_| true);
    let daemon = serve_capped(&project).await;

    for number in 0..RUNS {
        project.submit(&daemon, &item(&format!("t-{number}"), "Help")).await;
    }
    project.model.wait_for_calls(RUNS as usize).await;
    together.release();

    daemon.api.wait_for_metric("runs", &[("status", "completed")], RUNS).await;
    assert_eq!(
        daemon.api.metric("tool_calls_total", &[("outcome", "ok")]).await,
        Some(RUNS.into())
    );
    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn runs_that_wait_for_their_provider_leave_the_memory_to_other_queues() {
    let project = Project::embedded().await;
    project.set("limits.in_flight_bytes", MIB);
    project.agent("other", "model: absent", "You help {{ customer }}.");
    project.curing("other", "others", "replies", "");
    let answer_as_told = |chat: &Chat| answer(&chat.everything());
    project.model.reply_with(move |chat| match text(&chat.0["model"]) {
        "absent" => Reply::new(503, ""),
        _ => answer_as_told(chat),
    });
    let daemon = serve_capped(&project).await;
    let large = |id: &str| {
        let mut large = item(id, "Help");
        large["payload"] = json!({"customer": id, "text": "x".repeat(MIB)});
        large
    };
    for id in ["o-1", "o-2"] {
        daemon.api.enqueue(&project.queue_name("others"), &large(id)).await.expect(202);
        daemon.api.wait_for_run(id, "waiting").await;
    }

    project.run_until(&daemon, &large("t-1"), "completed").await;

    assert!(daemon.api.runs("").await.iter().all(|run| run["payload"].is_null()));
    project.model.reply_with(answer_as_told);
    for id in ["o-1", "o-2"] {
        let run = daemon.api.wait_for_run(id, "completed").await;
        assert_contains(text(&run["output"]), &format!("You help {id}."));
        assert_eq!(run["payload"], large(id)["payload"]);
    }
}

#[tokio::test]
async fn a_member_that_takes_its_groups_payloads_past_the_limit_is_refused() {
    let project = Project::embedded().await;
    project.set("limits.hide_bytes", 64 * KIB);
    project.curing("triage", "tickets", "replies", "collect_size: 3");
    let daemon = serve_capped(&project).await;
    let member = |id: &str, bytes: usize| json!({"id": id, "correlation_id": "g", "hide": {"text": id}, "payload": {"x": "x".repeat(bytes)}});
    project.submit(&daemon, &member("a", 1)).await;
    project.submit(&daemon, &member("b", 40 * KIB)).await;

    let refused = project.run_until(&daemon, &member("c", 40 * KIB), "dead").await;

    assert_contains(text(&refused["detail"]), "limits.hide_bytes");
    let group = project.run_until(&daemon, &member("d", 1), "completed").await;
    assert_eq!(group["item_ids"], json!(["a", "b", "d"]));
}
