//! `when` and `on`.

use super::*;

#[tokio::test]
async fn when_picks_routes_by_the_answer_and_the_item() {
    let project = with_routes(&[
        r#"{name: bug, queue: bugs, when: 'answer.kind == "bug"'}"#,
        r#"{name: hot, queue: hot, when: '{{ answer.impact.users > 100 or "outage" in answer.tags }}'}"#,
        r#"{name: word, queue: words, when: 'text is startingwith("SPAM")'}"#,
        r#"{name: vip, queue: vips, when: payload.vip}"#,
    ])
    .await;
    let daemon = project.serve().await;
    let cases = [
        (r#"{"kind": "bug", "impact": {"users": 500}}"#, false, vec!["bug", "hot"]),
        ("```json\n{\"kind\": \"bug\"}\n```", true, vec!["bug", "vip"]),
        (r#"{"kind": "idea", "tags": ["outage"]}"#, false, vec!["hot"]),
        ("SPAM, plainly", false, vec!["word"]),
        (r#"{"kind": "{{ true }}"}"#, false, vec![]),
        ("It is a bug.\n\n```json\n{\"kind\": \"bug\"}\n```", false, vec!["bug"]),
    ];

    for (number, (answer, vip, expected)) in cases.into_iter().enumerate() {
        let item = with_payload(&format!("t-{number}"), answer, json!({"vip": vip}));
        let run = settle(&project, &daemon, &item).await;
        let expected: Vec<_> = expected.iter().map(|name| format!("{name}=delivered")).collect();
        assert_eq!(states(&run), expected, "{answer}");
    }
}

#[tokio::test]
async fn an_answer_that_is_not_json_and_that_no_route_takes_is_a_failed_delivery() {
    let bugs = r#"{name: bugs, url: $TOOLS/bugs, when: 'answer["team"] == "bugs"'}"#;
    let sales = r#"{name: sales, url: $TOOLS/sales, when: 'answer.team == "sales"'}"#;
    let project = with_routes(&[bugs, sales]).await;
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);

    let run = settle(&project, &daemon, &item("t-1", "Give it to bugs.")).await;

    assert_eq!(states(&run), ["bugs=failed"]);
    assert_contains(text(&run["deliveries"][0]["error"]), "the answer is not JSON");
    daemon.api.wait_for_metric("outbox_failed", &[], 1).await;
    let unrelated = item("t-2", "Run:\n```\n{}\n```\nThe team is sales.");
    assert_eq!(states(&settle(&project, &daemon, &unrelated).await), ["sales=failed"]);
    daemon.api.post(&run_path(&run, "/redeliver"), "").await.expect(200);
    assert_contains(&daemon.api.get("/v1/deliveries").await.text(), "the answer is not JSON");

    set_routes(&project, &[r#"{name: bugs, url: $TOOLS/bugs, when: '"bugs" in text'}"#]);
    project.cli(&["reload"]).await.success();
    daemon.api.post(&run_path(&run, "/redeliver"), "").await.expect(200);
    wait_for_states(&daemon, "t-1", &["bugs=delivered"]).await;
}

#[tokio::test]
async fn a_fenced_block_is_the_answer_only_where_a_field_is_read() {
    let project = with_routes(&[
        r#"{name: prose, queue: a, when: '"Look" in answer'}"#,
        r#"{name: guarded, url: '$TOOLS/{{answer.id}}', when: payload.vip and answer is mapping and answer.id == 25000000000000000001}"#,
    ])
    .await;
    let daemon = project.serve().await;
    let fenced = "Look:\n```\n{\"id\": 25000000000000000001}\n```";

    let both = settle(&project, &daemon, &with_payload("t-1", fenced, json!({"vip": true}))).await;
    let neither = settle(&project, &daemon, &item("t-2", "Plain words.")).await;

    assert_eq!(states(&both), ["prose=delivered", "guarded=delivered"]);
    assert_eq!(project.tools.requests_to("25000000000000000001")[0].body, fenced);
    assert_eq!(states(&neither), [""; 0]);
}

#[tokio::test]
async fn on_picks_routes_by_the_ending() {
    let project = with_routes(&[
        "{url: $TOOLS/success}",
        "{url: '$TOOLS/failure/{{reason}}', on: failure, format: json}",
        "{url: $TOOLS/always, on: always}",
        r#"{url: $TOOLS/timeouts, on: failure, when: 'reason == "timeout"'}"#,
    ])
    .await;
    let daemon = project.serve().await;

    settle(&project, &daemon, &item("t-1", "Fine")).await;
    let dead = settle(&project, &daemon, &doomed("t-2")).await;

    assert_eq!(states(&dead), ["dead_letter=delivered", "http#2=delivered", "http#3=delivered"]);
    let counts =
        ["success", "failure", "always", "timeouts"].map(|to| project.tools.requests_to(to).len());
    assert_eq!(counts, [1, 1, 2, 0]);
    let failure = &project.tools.requests_to("failure")[0];
    assert_eq!(failure.uri, "/failure/hide_unresolved");
    let account = failure.json()["hide"]["text"].clone();
    assert_contains(text(&account), "triage failed on the item t-2 with hide_unresolved: ");
    let stored = daemon.api.get(&format!("/v1/hides/{}", text(&failure.json()["hide_id"]))).await;
    assert_eq!(stored.expect(200).text(), account);
}

#[tokio::test]
async fn each_ending_of_a_run_has_an_id_of_its_own() {
    let project = with_routes(&["{url: $TOOLS/always, on: always}"]).await;
    let daemon = project.serve().await;
    settle(&project, &daemon, &doomed("t-1")).await;

    daemon.api.put("/v1/hides/nowhere", "Found").await;
    let path = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    daemon.api.post_json(&path, &json!({})).await.expect(200);

    project.tools.wait_for_requests(2).await;
    let sent = project.tools.requests();
    assert_eq!(sent[1].body, "Found");
    assert_ne!(sent[0].header("idempotency-key"), sent[1].header("idempotency-key"));
}

#[tokio::test]
async fn a_when_or_a_template_that_fails_costs_only_its_own_route() {
    let project = with_routes(&[
        "{name: sum, queue: sums, when: text + 1}",
        "{path: 'out/{{customer}}.md'}",
        "{url: '$TOOLS/{{answer.team}}'}",
        "{name: fine, queue: fine}",
    ])
    .await;
    let daemon = project.serve().await;

    let run = settle(&project, &daemon, &item("t-1", "Help")).await;

    assert_eq!(run["status"], "completed");
    assert_eq!(states(&run), ["sum=failed", "file=failed", "http=failed", "fine=delivered"]);
    for (position, cause) in
        ["`when` failed", "`customer` is not", "`answer.team` is not"].iter().enumerate()
    {
        assert_contains(text(&run["deliveries"][position]["error"]), cause);
    }
}
