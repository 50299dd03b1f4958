//! `currier run --routes`.

use serde_json::{Value, json};

use crate::support::*;

const RUN: [&str; 5] = ["run", "triage", "--text", "Help", "--routes"];

fn set_output(project: &Project, routes: Value) {
    project.agent("triage", &format!("output: {routes}"), "You sort tickets.");
}

#[tokio::test]
async fn outputs_are_sent_only_on_request_and_a_passing_failure_is_outlasted() {
    let project = Project::embedded().await;
    set_output(&project, json!([{"path": "out/answer.md"}, {"url": "$TOOLS/crm"}]));
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    project.tools.reply_with(move |_| {
        let is_back = has_failed.swap(true, std::sync::atomic::Ordering::Relaxed);
        Reply::new(if is_back { 200 } else { 503 }, "")
    });

    assert_eq!(project.cli(&RUN[..4]).await.success(), "Re: Help");
    assert_eq!((project.path("out").exists(), project.tools.count()), (false, 0));

    assert_eq!(project.cli(&RUN).await.success(), "Re: Help");
    assert_eq!(project.read("out/answer.md"), "Re: Help");
    assert_eq!(project.tools.requests_to("crm")[1].body, "Re: Help");
}

#[tokio::test]
async fn a_failed_output_is_named_and_neither_retried_for_long_nor_in_the_way_of_others() {
    let project = Project::embedded().await;
    let routes = json!([
        {"name": "broken", "url": "$TOOLS/broken"},
        {"name": "busy", "url": "$TOOLS/busy"},
        {"path": "out/answer.md"},
    ]);
    set_output(&project, routes);
    project.tools.reply_with(|request| match request.tool() {
        "busy" => Reply::new(429, "").header("retry-after", "3600"),
        _ => Reply::new(500, ""),
    });

    let ran = project.cli(&RUN).await;

    assert_eq!(ran.stdout, "Re: Help\n");
    let errors = ran.failure(1);
    for (name, status) in [("broken", "500"), ("busy", "429")] {
        let start = format!("error: the output `{name}` was not delivered");
        assert_contains(errors.lines().find(|line| line.starts_with(&start)).unwrap(), status);
    }
    assert_eq!(project.read("out/answer.md"), "Re: Help");
}

#[tokio::test]
async fn an_agent_without_outputs_is_refused_before_it_runs() {
    let project = Project::embedded().await;

    let errors = project.cli(&RUN).await.failure(2);

    assert_contains(&errors, "has no `output`; for those of its curing, use `currier submit");
    assert_eq!(project.model.server.count(), 0);
}

#[tokio::test]
async fn an_embedded_queue_gets_the_output_with_or_without_a_daemon_however_long_it_is() {
    let project = Project::embedded().await;
    project.agent("fixer", "", "You fix things.");
    project.curing("fixer", "faults", "fixes", "");
    set_output(&project, json!({"queue": "$PROJECT-faults"}));
    project.model.reply_with(|chat| match chat.input() {
        "Help" => answer(&"word ".repeat(60_000)),
        _ => answer("Fixed."),
    });

    project.cli(&RUN).await.success();
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    project.cli(&["run", "triage", "--text", "Short", "--routes"]).await.success();

    daemon.api.wait_for_metric("runs", &[("queue", &project.queue_name("faults"))], 2).await;
    let mut sizes = Vec::new();
    for run in daemon.api.runs("").await {
        let hide = daemon.api.get(&format!("/v1/hides/{}", text(&run["hide_id"]))).await;
        sizes.push(hide.expect(200).body.len());
    }
    sizes.sort_unstable();
    assert_eq!(sizes, ["Fixed.".len(), 300_000]);
}

#[tokio::test]
async fn the_broker_gets_the_outputs_but_no_dead_letter() {
    let project = Project::on_rabbitmq().await;
    let bound = project.queue("bound");
    bound.declare().await;
    bound.bind(&project.queue_name("events"), "#").await;
    let routes = json!([
        {"queue": "$PROJECT-sorted", "on": "always"},
        {"exchange": "$PROJECT-events", "routing_key": "sorted"},
    ]);
    project.agent("lone", &format!("output: {routes}\ntool_rounds: 1"), "You sort tickets.");
    let run = ["run", "lone", "--text", "Help", "--routes", "--json"];

    let record = project.cli(&run).await.json_lines().remove(0);

    assert_eq!(project.queue("sorted").take().await.answer(), "Re: Help");
    assert_eq!(bound.take().await.answer(), "Re: Help");
    assert_eq!(record["deliveries"][1]["state"], "delivered");

    project.model.script([call("nothing", json!({}))]);
    assert_lacks(&project.cli(&run).await.failure(1), "not delivered");
    assert_contains(&project.queue("sorted").take().await.answer(), "failed on the item");
    assert_eq!(Rabbit::connect().await.queue("lone-dlq").depth().await, None);
}

#[tokio::test]
async fn a_broker_that_is_away_fails_the_output() {
    let project = Project::on_rabbitmq().await;
    let proxy = project.proxy_broker().await;
    proxy.cut();
    set_output(&project, json!({"queue": "$PROJECT-sorted", "give_up_after": "0s"}));

    let errors = project.cli(&RUN).await.failure(1);

    assert_contains(&errors, "was not delivered: cannot connect to the broker");
}
