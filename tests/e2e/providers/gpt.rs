//! OpenAI's current models on chat completions.

use super::*;

#[tokio::test]
async fn tools_are_sent_at_the_effort_that_the_model_takes_them_with() {
    for (model, effort) in [("gpt-5.5", Value::Null), ("gpt-6-luna", json!("none"))] {
        let project = on_model("openai", model).await;
        let keys = "skills: [crm]\nreasoning_effort: high\ntemperature: 0";
        project.agent("triage", keys, "You sort tickets.\n---\nLook.\n---\ntools: []\nSum up.");

        assert_completed_at_no_attempt(&project.run_once("Help").await);

        let taken = project.model.taken();
        let efforts: Vec<_> = taken.iter().map(|body| &body["reasoning_effort"]).collect();
        assert_eq!(efforts, [&effort, &effort, &json!("high")]);
    }
}

#[tokio::test]
async fn a_model_that_never_takes_tools_keeps_the_item_waiting_for_kind_responses() {
    let project = on_model("openai", "gpt-6.3-astra").await;
    project.agent("plain", "", "You greet.");
    project.curing("plain", "greetings", "replies", "");
    let mut daemon = project.serve().await;

    project.submit(&daemon, &item("t-1", "Help")).await;

    let waiting = wait_for_waiting(&daemon, 1).await;
    assert_contains(text(&waiting[0]["waiting_for_provider"]), "use `kind: responses`");
    let logged = daemon.wait_for_log("provider unavailable").await;
    assert_contains(text(&logged["detail"]), "use `kind: responses`");
    daemon.api.wait_for_metric("provider_unavailable", &[("cause", "rejecting")], 1).await;
    let refused = project.model.refusals().len();
    daemon.api.enqueue(&project.queue_name("greetings"), &item("g-1", "Hi")).await.expect(202);
    daemon.api.wait_for_run("g-1", "completed").await;
    assert!(project.model.refusals().len() <= refused + 1, "{:?}", project.model.refusals());
    assert_contains(text(&project.run_once("Help").await["detail"]), "use `kind: responses`");

    daemon.stop().await;
    set(&project, "kind", "responses");
    let daemon = project.serve().await;
    assert_completed_at_no_attempt(&daemon.api.wait_for_run("t-1", "completed").await);
}

#[tokio::test]
async fn its_calls_go_to_a_fallback_of_another_kind() {
    let project = on_model("openai", "gpt-6.3-astra").await;
    set(&project, "fallback", json!(["newer"]));
    let newer = json!({"kind": "responses", "base_url": "$MODEL", "model": "gpt-6.3-astra"});
    project.set("providers.newer", newer);

    let run = project.run_once("Help").await;

    assert_completed_at_no_attempt(&run);
    assert_contains(text(&run["fallbacks"][1]["cause"]), "use `kind: responses`");
}

#[tokio::test]
async fn thinking_is_turned_off_where_the_model_allows() {
    for (kind, model, field, effort) in [
        ("openai", "gpt-6-luna", "/reasoning_effort", Some("none")),
        ("openai", "gpt-6.3-astra", "/reasoning_effort", None),
        ("responses", "gpt-6-luna", "/reasoning/effort", Some("none")),
        ("responses", "gpt-6.3-astra", "/reasoning/effort", None),
    ] {
        let project = on_model(kind, model).await;
        project.agent("triage", "thinking: false", "You sort tickets.");

        assert_completed_at_no_attempt(&project.run_once("Help").await);

        assert_eq!(project.model.taken()[0].pointer(field).map(text), effort, "{kind} {model}");
    }
}
