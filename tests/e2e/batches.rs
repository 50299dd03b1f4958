//! The calls of one reply: which run together, and what a failure does to the rest.

use serde_json::{Value, json};

use crate::support::*;

fn number(call: &Value) -> usize {
    call["n"].as_u64().unwrap() as usize
}

fn script_batch(project: &Project, tools: &[&str]) {
    let batch: Vec<_> = tools.iter().zip(0..).map(|(tool, n)| (*tool, json!({"n": n}))).collect();
    project.model.script([calls(&batch), answer("Done.")]);
    project.tools.reply_with(|request| Reply::new(200, number(&request.json()).to_string()));
}

/// Checks that exactly the calls of each group are in flight together. They end in reverse order.
async fn assert_groups(agent_keys: &str, tools: &[&str], groups: &[&[usize]]) {
    let project = Project::embedded().await;
    project.agent("triage", &format!("skills: [crm]\n{agent_keys}"), "You sort tickets.");
    script_batch(&project, tools);
    let hold = |n| Some(project.tools.hold(move |request| number(&request.json()) == n));
    let mut holds: Vec<_> = (0..tools.len()).map(hold).collect();
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;

    for group in groups {
        let sent = group.last().unwrap() + 1;
        project.tools.wait_for_requests(sent).await;
        for left in (1..=group.len()).rev() {
            let in_flight = async || {
                let run = daemon.api.runs("").await.remove(0);
                let pending = run["pending_calls"].as_array().unwrap().iter();
                let started = pending.filter(|call| call["state"] == "in_flight");
                let started: Vec<_> = started.map(|call| number(&call["arguments"])).collect();
                (started == group[..left]).then_some(())
            };
            eventually(&format!("only {:?} to be in flight", &group[..left]), in_flight).await;
            assert_eq!(project.tools.count(), sent);
            holds[group[left - 1]] = None;
        }
    }

    daemon.api.wait_for_run("t-1", "completed").await;
    let in_call_order: Vec<_> = (0..tools.len()).map(|n| n.to_string()).collect();
    assert_eq!(project.model.last_chat().said_by("tool"), in_call_order);
}

#[tokio::test]
async fn neighbouring_read_only_calls_overlap_and_any_other_runs_alone() {
    let tools = ["lookup", "lookup", "lookup", "tag", "tag", "refund", "lookup", "lookup"];
    assert_groups("", &tools, &[&[0, 1, 2], &[3], &[4], &[5], &[6, 7]]).await;
}

#[tokio::test]
async fn concurrent_tools_can_be_turned_off() {
    assert_groups("concurrent_tools: false", &["lookup", "lookup"], &[&[0], &[1]]).await;
}

#[tokio::test]
async fn fail_on_tool_error_stops_the_batch_and_a_redrive_goes_on_from_the_failed_call() {
    let project = Project::embedded().await;
    project.agent("triage", "skills: [crm]\nfail_on_tool_error: true", "You sort tickets.");
    script_batch(&project, &["refund", "tag", "refund"]);
    project
        .tools
        .reply_with(|request| Reply::new(if request.tool() == "tag" { 422 } else { 200 }, ""));
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;

    assert_eq!(run["stop_reason"], "tool_error");
    assert_eq!(tool_events(&run), ["refund:ok", "tag:error"]);
    assert_eq!(project.tools.count(), 2);

    project.tools.reply_with(|_| Reply::new(200, "fine"));
    let redrive = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    daemon.api.post(&redrive, "").await.expect(200);
    daemon.api.wait_for_run("t-1", "completed").await;
    let sent: Vec<_> = project.tools.requests().iter().map(|call| number(&call.json())).collect();
    assert_eq!(sent, [0, 1, 1, 2]);
}
