//! Fallback providers.

use super::*;

#[tokio::test]
async fn fallbacks_are_tried_in_order_and_recorded_until_the_provider_is_back() {
    let project = with_one_attempt().await;
    let second = Model::start().await;
    let third = Model::start().await;
    set(&project, "fallback", json!(["second", "claude"]));
    project.set("providers.second", json!({"base_url": second.url(), "model": "two"}));
    project.set(
        "providers.claude",
        json!({"kind": "anthropic", "base_url": third.url(), "model": "three"}),
    );
    project.model.script([Reply::new(503, "")]);
    second.script([Reply::new(402, "")]);
    third.script([messages_reply(json!([{"type": "text", "text": "From the third."}]))]);
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(run["output"], "From the third.");
    let cause = &run["fallbacks"][0]["cause"];
    assert_contains(text(cause), "failing: HTTP 503");
    let steps: Vec<_> = run["fallbacks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["call"], one["from"], one["to"]]))
        .collect();
    assert_eq!(steps, [json!([2, "default", "second"]), json!([3, "default", "claude"])]);
    assert_eq!(
        (project.model.rounds_about("Help").len(), second.rounds_about("Help").len()),
        (1, 1)
    );
    assert_eq!(third.last_chat().0["model"], "three");
    daemon.api.wait_for_metric("provider_fallbacks_total", &[("fallback", "claude")], 1).await;

    project.model.script([answer("Back.")]);
    daemon.wait_for_log("provider available").await;
    let run = project.run_until(&daemon, &item("t-2", "Help"), "completed").await;
    assert_eq!((&run["output"], &run["fallbacks"]), (&json!("Back."), &json!([])));
}

#[tokio::test]
async fn an_items_own_failure_goes_to_no_fallback() {
    let project = with_one_attempt().await;
    let backup = Model::start().await;
    set(&project, "fallback", json!(["backup"]));
    project.set("providers.backup", json!({"base_url": backup.url(), "model": "spare"}));
    project.model.fail_after(call("lookup", json!({})), "Help");

    assert_eq!(project.run_once("Help").await["reason"], "error");
    assert_eq!(backup.server.count(), 0);
}
