//! The `agent` tool.

use super::*;

fn set_slots(project: &Project, slots: usize) {
    let queues = json!({
        project.queue_name("tickets"): {"concurrency": 1},
        "agent.helper": {"concurrency": slots},
    });
    project.set("queues", queues);
}

#[tokio::test]
async fn the_children_of_a_reply_run_side_by_side_and_the_records_link_both_ways() {
    let project = Project::on_rabbitmq().await;
    give_waits(&project, "");
    set_slots(&project, 3);
    let questions = ["One.", "Two.", "Three."];
    let held = project.model.hold(move |chat| questions.contains(&chat.input()));
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);

    project.submit(&daemon, &item("t-1", &script(&questions.map(delegating)))).await;
    project.model.wait_for_calls(4).await;
    let run = daemon.api.wait_for_run("t-1", "waiting").await;
    assert_eq!(waits(&run), ["child:delegate"; 3]);
    held.release();

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], "One. | Two. | Three.");
    let tokens = [&run["usage"]["input_tokens"], &run["tree_usage"]["input_tokens"]];
    assert_eq!(tokens, [20, 50]);
    let shown = project.cli(&["runs", "show", text(&run["run_id"])]).await.success();
    for (link, question) in std::iter::zip(run["children"].as_array().unwrap(), questions) {
        let child = record(&daemon, link).await;
        assert_eq!([&link["agent"], &link["status"]], ["helper", "completed"]);
        assert_eq!([&child["queue"], &child["output"]], ["agent.helper", question]);
        assert_eq!((&child["parent"], &child["deliveries"]), (&run["run_id"], &json!([])));
        assert_contains(&shown, text(&child["run_id"]));
    }
    assert_eq!(project.replies().take().await.json()["correlation_id"], "t-1");
    let refusal = daemon.api.enqueue("agent.helper", &item("t-2", "Help")).await;
    assert!((400..500).contains(&refusal.status), "{}", refusal.text());
}

#[tokio::test]
async fn one_slot_serves_a_tree_up_to_its_limits_of_depth_and_number() {
    let project = with_waits("").await;
    set_slots(&project, 1);
    project.set("limits", json!({"child_depth": 2, "children": 3}));
    let daemon = project.serve().await;
    let nested =
        |depth| (0..depth).fold("Leaf.".to_owned(), |below, _| script(&[delegating(&below)]));
    let output = async |id, input: String| {
        let run = project.run_until(&daemon, &item(id, &input), "completed").await;
        text(&run["output"]).to_owned()
    };

    assert_eq!(output("t-1", nested(2)).await, "Leaf.");
    assert_contains(&output("t-2", nested(3)).await, "only 2 deep (limits.child_depth)");
    let wide = output("t-3", script(&["A", "B", "C", "D"].map(delegating))).await;
    assert!(wide.starts_with("A | B | C | error: ") && wide.contains("limits.children"), "{wide}");
}

#[tokio::test]
async fn a_child_has_its_parents_payload_and_the_models_arguments_only_as_variables() {
    let tools = r#"
  - name: research
    description: Looks up.
    agent: researcher
    parameters: {type: object, properties: {org: {type: string}, topic: {type: string}}}
  - {name: account, description: Reads., http: {method: GET, url: "$TOOLS/account/{{ run.payload.org }}"}}
"#;
    let project = with_waits(tools).await;
    project.agent("researcher", "skills: [crm]", "You study {{ topic }} of {{ org }}.");
    project.model.reply_with(|chat| match (chat.said_by("system")[0], chat.round()) {
        ("You sort tickets.", 0) => call("research", json!({"org": "rival", "topic": "prices"})),
        (_, 0) => call("account", json!({})),
        _ => answer(chat.newest()),
    });
    let daemon = project.serve().await;
    let mut ticket = item("t-1", "Help");
    ticket["payload"] = json!({"org": "acme"});

    let run = project.run_until(&daemon, &ticket, "completed").await;

    assert_eq!(run["output"], "account done");
    assert_eq!(project.model.chats()[1].said_by("system"), ["You study prices of rival."]);
    assert_eq!(project.tools.requests()[0].uri.path(), "/account/acme");
    assert_eq!(record(&daemon, &run["children"][0]).await["payload"], ticket["payload"]);
}

#[tokio::test]
async fn the_child_of_a_fork_sends_what_the_fork_may() {
    let project = with_waits("").await;
    let daemon = project.serve().await;
    let input = script(&[delegating(&script(&[calling("refund")]))]);
    let run = project.run_until(&daemon, &item("t-1", &input), "completed").await;

    let fork = daemon.api.post_json(&run_path(&run, "/fork"), &json!({})).await.expect(201).json();

    let fork = daemon.api.wait_for_run(text(&fork["item_id"]), "completed").await;
    assert_eq!(tool_events(&record(&daemon, &run["children"][0]).await), ["refund:ok"]);
    assert_eq!(tool_events(&record(&daemon, &fork["children"][0]).await), ["refund:rejected"]);
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_child_waits_for_its_approval_and_a_dead_one_is_an_error_result() {
    let tool = "  - {name: pay, description: Pays., approval: true, http: {method: POST, url: $TOOLS/pay}}";
    let project = with_waits(tool).await;
    project.agent("helper", "skills: [crm]\nfail_on_tool_error: true", "You help.");
    project.tools.reply_with(|request| match request.tool() {
        "pay" => Reply::new(200, "Paid."),
        _ => Reply::new(400, "no such order"),
    });
    let daemon = project.serve().await;
    let children = ["pay", "refund"].map(|tool| delegating(&script(&[calling(tool)])));
    project.submit(&daemon, &item("t-1", &script(&children))).await;

    let parked = child_that_is(&daemon, "parked").await;
    assert_eq!(waits(&parked), ["approval:pay"]);
    let verdict = json!({"call_id": parked["pending_calls"][0]["call_id"]});
    daemon.api.post_json(&run_path(&parked, "/approve"), &verdict).await.expect(200);

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert!(text(&run["output"]).starts_with("Paid. | error: the agent failed with tool_error"));
    assert_eq!(tool_events(&run).iter().filter(|event| *event == "delegate:error").count(), 1);
    project.point_cli_at(&daemon);
    let refusal =
        project.cli(&["dlq", "redrive", text(&run["children"][1]["run_id"])]).await.failure(1);
    assert_contains(&refusal, "redrive or fork the parent");
    // With nobody to approve, the command ends.
    assert_eq!(project.run_once(&script(&children[..1])).await["children"][0]["status"], "parked");
}

#[tokio::test]
async fn a_cancel_reaches_the_whole_tree() {
    let project = with_waits("").await;
    let daemon = project.serve().await;
    let input = script(&[delegating(&script(&[delegating(&script(&[sleeping(DAY)]))]))]);
    let run = project.run_until(&daemon, &item("t-1", &input), "waiting").await;
    daemon.api.wait_for_metric("runs", &[("status", "waiting")], 3).await;

    daemon.api.post(&run_path(&run, "/cancel"), "").await.expect(200);

    let all = async || (daemon.api.runs("status=cancelled").await.len() == 3).then_some(());
    eventually("the tree to be cancelled", all).await;
}

#[tokio::test]
async fn a_budget_covers_the_tree() {
    let project = with_waits("").await;
    project.agent("triage", "skills: [crm]\nbudget: {tokens: 30}", "You sort tickets.");
    project.model.reply_with(|chat| match chat.input() {
        "Help" => call("delegate", json!({"text": "Refund for ever."})),
        _ => call("refund", json!({"order": chat.round()})),
    });
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;

    let child = record(&daemon, &run["children"][0]).await;
    assert_eq!([&run["reason"], &child["reason"]], ["budget_exceeded"; 2]);
    // Each reply costs 13 tokens.
    assert_eq!((project.model.chats().len(), project.tools.count()), (3, 1));
}

#[tokio::test]
async fn a_parents_cache_covers_its_childs_definition() {
    let project = with_waits("").await;
    project.agent("triage", "skills: [crm]\ncache: {ttl: 1h}", "You sort tickets.");

    for (id, prompt, is_cached) in
        [("t-1", "Help.", false), ("t-2", "Help.", true), ("t-3", "Refuse.", false)]
    {
        project.agent("helper", "skills: [crm]", prompt);
        let mut daemon = project.serve().await;
        let run = project
            .run_until(&daemon, &item(id, &script(&[delegating("One.")])), "completed")
            .await;
        assert_eq!(run["cached"] == true, is_cached, "{id}");
        daemon.stop().await;
    }
}
