//! Sleeps, delays, callbacks and children in a trial.

use super::export::export;
use super::*;
use crate::waits::{DAY, callback_path, calling, delegating, script, sleeping, with_waits};

#[tokio::test]
async fn waits_end_at_once_and_children_keep_to_the_same_rules() {
    let project = with_waits("").await;
    let keys =
        "not_before: '{{ payload.due }}'\noutput: {name: later, url: $TOOLS/later, after: 24h}";
    let curing = format!("name: triage\nagent: triage\nqueue: $PROJECT-tickets\n{keys}");
    project.write("triage.curing.yaml", &curing);
    let case = |name: &str, calls: &[Value], keys: Value| {
        let mut case = json!({"name": name, "text": script(calls), "now": "2031-05-04 09:00:00"});
        case["payload"] = json!({"due": "2099-01-01T00:00:00Z"});
        case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        case
    };
    let refunding = [delegating(&script(&[sleeping(DAY), calling("refund")]))];
    project.cases(json!([
        case("sleeps", &[sleeping(DAY), sleeping(DAY)], json!({
            "expect": ["'now 2031-05-06T09:00:00Z' in text", "routes == ['later']"],
        })),
        case("is woken", &[sleeping(DAY), calling("refund")], json!({
            "follow_ups": ["Paid."],
            "expect": ["'ended the wait early' in text", "'| Paid.' in text", "tools_used == ['wait']"],
        })),
        case("is called back", &[calling("ask")], json!({
            "tools": {"ask": "In stock."},
            "expect": "text == 'In stock.'",
        })),
        case("is not", &[calling("ask")], json!({
            "tools": {"ask": {"no_answer": "callback"}},
            "expect": "'before the deadline. It is now 2031-05-11' in text",
        })),
        case("has a child", &refunding, json!({
            "tools": {"refund": "Refunded."},
            "expect": ["'| Refunded.' in text", "calls[2].agent == 'helper'"],
        })),
        case("has a stub for it", &refunding, json!({
            "tools": {"delegate": "Done."},
            "expect": ["text == 'Done.'", "calls | length == 1"],
        })),
        case("has no stub for the child's call", &refunding, json!({})),
    ]));

    let failures = project.failures(&["--record", "--live-reads"]).await;

    assert_eq!(failures[..6], [""; 6]);
    assert_contains(&failures[6], "no stub answers the call refund {}");
    assert_eq!(project.failures(&["--offline"]).await, failures);
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_run_with_children_a_callback_and_a_sleep_is_rerun_and_exported() {
    let project = with_waits("").await;
    project.model.reply_with(|chat| match chat.said_by("user")[1..] {
        [message] => answer(message),
        _ => crate::waits::play(chat),
    });
    project.tools.reply_with(|_| Reply::new(200, "Accepted."));
    let daemon = project.serve_for_cli().await;
    let childs = script(&[calling("ask"), calling("refund")]);
    project.submit(&daemon, &item("tree", &script(&[delegating(&childs)]))).await;
    project.tools.wait_for_requests(2).await;
    let path = callback_path(&project.tools.requests_to("ask")[0]);
    daemon.api.post(&path, "In stock.").await.expect(200);
    let tree = daemon.api.wait_for_run("tree", "completed").await;
    project
        .run_until(&daemon, &follow_up("c", "sleeper", &script(&[sleeping(DAY)])), "waiting")
        .await;
    let sleeper = project.run_until(&daemon, &follow_up("c", "wakes", "Paid."), "completed").await;

    let (rows, compared) = project.compare(&["--baseline"]).await;

    assert_eq!(rows.as_object().unwrap().len(), 2, "{compared:?}");
    for (id, said) in [("tree", "In stock. | Accepted."), ("sleeper", "Paid.")] {
        let row = &rows[id];
        let outcome = [&row["verdict"], &row["baseline"]["verdict"], &row["after"]["text"]];
        assert_eq!(outcome, ["same", "same", said], "{row:#}");
    }
    assert_eq!(rows["tree"]["after"]["usage"], tree["tree_usage"]);
    let (children, _) = project.compare(&["--queue", "agent.helper"]).await;
    let verdicts = children.as_object().unwrap().values().map(|row| &row["verdict"]);
    assert_eq!(Vec::from_iter(verdicts), ["same"]);
    for run in [&tree, &sleeper] {
        export(&project, run).await;
        assert_eq!(project.failures(&[]).await, [""]);
    }
    assert_eq!(project.tools.count(), 2);
}
