//! Tokens and cost.

use super::*;

#[tokio::test]
async fn tokens_and_cost_add_up_in_the_run_and_the_metrics() {
    let project = with_one_attempt().await;
    set(&project, "prices", json!({"input": 2, "cached_input": 0.5, "output": 10}));
    let usage = json!({
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 400},
        "completion_tokens_details": {"reasoning_tokens": 30},
    });
    project.model.script([
        completion(json!({"tool_calls": [lookup("a", "{}")]}), "tool_calls", usage.clone()),
        completion(json!({"content": "Found."}), "stop", usage),
    ]);
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(
        run["usage"],
        json!({
            "input_tokens": 2000, "output_tokens": 200, "cached_tokens": 800, "cache_write_tokens": 0,
            "reasoning_tokens": 60, "cost_usd": 0.0048, "estimated": false,
        })
    );
    daemon.api.wait_for_metric("model_tokens_total", &[("direction", "input")], 2000).await;
    for (name, value) in [
        ("model_cached_tokens_total", 800),
        ("model_reasoning_tokens_total", 60),
        ("model_cost_microdollars_total", 4800),
        ("model_usage_estimated_total", 0),
    ] {
        daemon.api.wait_for_metric(name, &[("provider", "default")], value).await;
    }
}

#[tokio::test]
async fn missing_usage_is_estimated_and_marked() {
    let project = with_one_attempt().await;
    set(&project, "prices", json!({"input": 2, "output": 10}));
    project.model.script([completion(json!({"content": "Fine."}), "stop", json!({}))]);
    let daemon = project.serve().await;

    let usage = &project.run_until(&daemon, &item("t-1", "Help"), "completed").await["usage"];

    assert_eq!(usage["estimated"], true);
    for field in ["input_tokens", "output_tokens", "cost_usd"] {
        assert!(usage[field].as_f64() > Some(0.0), "{usage}");
    }
    daemon.api.wait_for_metric("model_usage_estimated_total", &[], 1).await;
}
