//! What a case can give and expect, and what `test` says of it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

#[tokio::test]
async fn a_failure_prints_the_values_and_a_call_with_no_stub_is_named() {
    let project = Project::obedient().await;
    project.write("triage.curing.yaml", ROUTES);
    project.write("ticket.txt", r#"[{"team": "bugs"}]"#);
    project.write(
        "triage.test.yaml",
        r#"queue: $PROJECT-tickets
cases:
  - name: a large refund is sent to finance
    text: '[["lookup", {"order": "A-1"}], {"team": "finance"}]'
    tools: {lookup: {plan: pro}, refund: Refunded.}
    expect:
      - answer.team == "finance" and "finance" in text and status == "completed"
      - '"refund" not in tools_used and "lookup" in tools_used'
      - calls[0].tool == "lookup" and calls[0].arguments.order == "A-1"
      - routes == ["finance", "all"] and usage.input_tokens == 20
  - name: a <bug> & "more"
    file: ticket.txt
    expect: [answer.team == "finance", answer.urgent, '"finance" in routes']
  - name: a surprise
    text: '[["refund", {"order": "A-2"}]]'
    expect: '"refund" not in tools_used'
"#,
    );

    let tested = project.cli(&["test", "--junit", "junit.xml"]).await;

    let expected = r#"triage.test.yaml
  ok    a large refund is sent to finance
  FAIL  a <bug> & "more" (line 11)
        expected answer.team == "finance"
          answer.team is "bugs"
        expected answer.urgent
          answer.urgent is not there, and answer is {"team":"bugs"}
        expected "finance" in routes
          routes is ["all"]
  FAIL  a surprise (line 14)
        no stub answers the call refund {"order":"A-2"}; give one under `tools`
1 passed, 2 failed; 52 tokens
"#;
    assert_eq!((tested.code, &*tested.stdout), (Some(1), expected), "{}", tested.stderr);
    assert!(project.model.chats().iter().any(|chat| chat.said_by("tool") == [r#"{"plan":"pro"}"#]));
    let junit = project.read("junit.xml");
    assert_contains(&junit, r#"<testsuite name="triage.test.yaml" tests="3" failures="2""#);
    assert_contains(&junit, r#"<testcase name="a &lt;bug&gt; &amp; &quot;more&quot;""#);
    assert_eq!(junit.matches("<failure message=").count(), 2);
    project.cli(&["test", "triage.test.yaml", "--case", "large"]).await.success();
    assert_contains(&project.cli(&["test", "--case", "small"]).await.failure(2), "no case");
}

#[tokio::test]
async fn a_case_gives_results_in_order_errors_and_verdicts() {
    let project = Project::obedient().await;
    let skill = project.read("crm.skill.yaml");
    project.write(
        "crm.skill.yaml",
        &skill.replace("effect: once", "effect: once\n    approval: true"),
    );
    let twice = steps(json!([["lookup", {}], ["lookup", {}]]));
    let refund = steps(json!([["refund", {}]]));
    let ruled = |verdict: Value, expect: &str| {
        let tools = json!({"refund": "Paid."});
        json!({"name": expect, "text": refund, "tools": tools, "approvals": {"refund": verdict}, "expect": expect})
    };
    project.cases(json!([
        {"name": "a", "text": twice, "tools": {"lookup": ["one", {"error": "down"}]}, "expect": "text == 'Got: one|error: down'"},
        {"name": "b", "text": twice, "tools": {"lookup": "same"}, "expect": "text == 'Got: same|same'"},
        {"name": "c", "text": steps(json!([["tag", {}]])), "tools": {"tag": [{"no_answer": "slow"}]}, "expect": "calls[0].outcome == 'unknown'"},
        ruled(json!("approve"), "text == 'Got: Paid.'"),
        ruled(json!({"deny": "too much"}), "'too much' in text and tools_used == []"),
        ruled(json!("timeout"), "calls[0].outcome == 'rejected'"),
        {"name": "g", "text": refund, "expect": "status == 'parked' and calls[0].tool == 'refund'"},
        {"name": "h", "text": steps(json!(["Hello.", "Bye."])), "follow_ups": ["Thanks"], "expect": "text == 'Bye.'"},
        {"name": "used up", "text": twice, "tools": {"lookup": ["one"]}},
        {"name": "no verdict", "text": refund, "expect": "tools_used == []"},
        {"name": "dead", "text": steps(json!(["", "", ""])), "follow_ups": [], "expect": "tools_used == []"},
    ]));
    project
        .model
        .reply_with(|chat| if chat.input().contains(r#""","#) { answer("") } else { obey(chat) });

    let failures = project.failures(&[]).await;

    assert_eq!(failures[..8], [""; 8]);
    assert_contains(&failures[8], "no stub answers the call lookup {}");
    assert_contains(&failures[9], "waits for a person's word on the call refund {}");
    assert_contains(&failures[10], "the run died of empty_final_response");
}

#[tokio::test]
async fn a_message_goes_through_the_mapping_and_a_route_that_cannot_be_made_fails() {
    let project = Project::obedient().await;
    project.agent("triage", "", "You sort tickets of {{ org }}.");
    let curing = r#"item: {when: body.kind == "ticket", text: "{{ body.text }}", payload: {org: "{{ headers.org }}"}}"#;
    let by_team = r#"  - {name: file, path: "{{ answer.team }}.txt"}"#;
    project.write("triage.curing.yaml", &format!("{ROUTES}{by_team}\n{curing}\n"));
    let message = |kind: &str, said: Value| json!({"kind": kind, "text": steps(json!([said]))});
    let headers = json!({"org": "Acme"});
    project.cases(json!([
        {"name": "a", "message": message("ticket", json!({"team": "x"})), "headers": headers, "expect": "routes == ['all', 'file']"},
        {"name": "b", "message": message("ping", json!("")), "expect": "status == 'filtered'"},
        {"name": "c", "message": message("ticket", json!("")), "expect": "reason == 'template_error'"},
        {"name": "d", "message": message("ping", json!(""))},
        {"name": "e", "message": message("ticket", json!({"other": 1})), "headers": headers},
    ]));

    let failures = project.failures(&[]).await;

    assert_eq!(failures[..4], ["", "", "", "the queue's `when` rejects the message"]);
    assert_contains(&failures[4], "the route file cannot be sent: `answer.team` is not defined");
    assert_eq!(system(&project.model.last_chat()), "You sort tickets of Acme.");
}

#[tokio::test]
async fn a_judge_decides_and_is_labelled_as_an_opinion() {
    let project = Project::obedient().await;
    project.model.reply_with(|chat| {
        if !system(chat).contains("The statement: It is {{ polite }}.") {
            return obey(chat);
        }
        let judged: Value = serde_json::from_str(chat.input()).unwrap();
        let verdict = if judged["answer"] == "Please." { "pass" } else { "fail" };
        answer(&json!({"reason": "So it reads.", "verdict": verdict}).to_string())
    });
    let case = |said: &str| json!({"name": said, "text": steps(json!([said])), "judge": "It is {{ polite }}."});
    project.cases(json!([case("Please."), case("No!")]));

    let tested = project.cli(&["test", "--judge-model", "wise"]).await;

    assert_eq!(tested.code, Some(1));
    for (line, verdict) in [("ok    Please.", "true"), ("FAIL  No! (line 1)", "false")] {
        let opinion = format!(
            "a model's opinion (wise): \"It is {{{{ polite }}}}.\" is {verdict}. So it reads."
        );
        assert_contains(&tested.stdout, &format!("{line}\n        {opinion}"));
    }
}

#[tokio::test]
async fn repeats_give_a_pass_rate_within_the_providers_limits_and_play_back_the_same() {
    let project = Project::embedded().await;
    let calls = AtomicUsize::new(0);
    project
        .model
        .reply_with(move |_| answer(["No.", "Yes."][calls.fetch_add(1, Ordering::Relaxed).min(1)]));
    project.set("providers.default.requests_per_minute", 600);
    project.cases(json!([{"name": "agrees", "text": "Well?", "expect": "text == 'Yes.'"}]));

    let recorded = project.cli(&["test", "--repeat", "4", "--record"]).await;

    assert_contains(&recorded.stdout, "FAIL  agrees (line 1): 3 of 4 passed (75%)");
    let times: Vec<_> = project.model.server.requests().iter().map(|it| it.arrived).collect();
    assert!(times[3].duration_since(times[0]).unwrap().as_millis() >= 200, "{times:?}");
    let offline = ["test", "--repeat", "4", "--offline", "--json", "--min-pass", "75"];
    assert_eq!(project.cli(&offline).await.json_lines()[0]["pass_rate"], 0.75);
}

#[tokio::test]
async fn a_provider_that_is_away_ends_the_command_and_fails_no_case() {
    let project = Project::embedded().await;
    project.model.server.reply_with(|_| Reply::new(401, "no such key"));
    project.cases(json!([{"name": "a", "text": "Help", "expect": "status == 'dead'"}]));

    let tested = project.cli(&["test"]).await;

    assert_eq!(tested.stdout, "");
    assert_contains(
        &tested.failure(1),
        "triage.test.yaml:1: the case cannot be run: the provider default",
    );
}
