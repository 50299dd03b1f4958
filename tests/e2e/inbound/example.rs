//! The project in `config/events-to-crm`.

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_cloud_event_becomes_another_systems_json() {
    let project = Project::with_example("events-to-crm").await;
    let on_broker = Project::on_rabbitmq().await;
    let events = on_broker.exchange("events");
    events.declare().await;
    let curing = project.read("example/case.curing.yaml");
    let curing = curing.replace("exchange: events", &format!("exchange: {}", events.name));
    project.write(
        "example/case.curing.yaml",
        &curing.replace("new-tickets", &project.queue_name("new")),
    );
    project
        .model
        .script([answer(r#"{"subject": "No sign-in", "priority": 1, "tags": ["login"]}"#)]);
    let mut command = project.command(&["serve", "--config", "example/currier.yaml"]);
    command
        .env("AMQP_URL", Rabbit::url())
        .env("MODEL_URL", project.model.url())
        .env("MODEL", "fake");
    command.env("CRM_URL", &project.tools.url).env("CRM_TOKEN", "made-up-token");
    let daemon = Daemon::start(&mut command).await;
    daemon.api.wait_for_readyz(200).await;

    script("produce.py", ["cloudevents", Rabbit::url(), &events.name]).await;

    project.tools.wait_for_requests(2).await;
    let mut cases: Vec<_> = project.tools.requests_to("cases").iter().map(Request::json).collect();
    cases.sort_by_key(|case| case["external_id"].to_string());
    let case = |id: &str| {
        json!({
            "external_id": id,
            "account": {"name": "Acme", "seats": 12},
            "case": {"subject": "No sign-in", "priority": 1, "tags": ["login"]},
            "notify_customer": false,
        })
    };
    assert_eq!(cases, [case("/desk:1"), case("/shop:1")]);
    assert_eq!(project.tools.requests()[0].header("authorization"), "Bearer made-up-token");
}
