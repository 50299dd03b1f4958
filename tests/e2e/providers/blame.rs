//! Telling an item's faults from the provider's.

use std::sync::Mutex;

use super::*;

async fn poison_dies(status: u16, others: u32) {
    let project = Project::embedded().await;
    project.model.reply_with(move |chat| match chat.input() {
        "Poison" => Reply::new(status, "cannot handle this"),
        _ => answer("Fine."),
    });
    let daemon = project.serve().await;

    project.submit(&daemon, &item("poison", "Poison")).await;
    submit_many(&project, &daemon, others).await;

    let run = daemon.api.wait_for_run("poison", "dead").await;
    assert_eq!((&run["reason"], &run["attempts"]), (&json!("error"), &json!(3)));
    assert_contains(text(&run["detail"]), &format!("HTTP {status}"));
    assert_eq!(project.model.rounds_about("Poison").len(), 3);
    wait_for_runs(&daemon, "completed", others).await;
    assert_lacks(&daemon.log(), "provider unavailable");
}

#[tokio::test]
async fn a_poison_item_alone_spends_its_attempts_and_opens_no_circuit() {
    tokio::join!(poison_dies(400, 0), poison_dies(500, 0));
}

#[tokio::test]
async fn a_poison_item_among_others_dies_alone() {
    tokio::join!(poison_dies(400, 12), poison_dies(500, 12));
}

#[tokio::test]
async fn an_overloaded_server_costs_no_attempt_though_it_answers_probes() {
    let project = with_one_attempt().await;
    let refusals = Mutex::new(vec![error(529, json!({"type": "overloaded_error"})); 2]);
    project.model.reply_with(move |chat| {
        if is_probe(chat) {
            answer("OK")
        } else {
            refusals.lock().unwrap().pop().unwrap_or(answer("Fine."))
        }
    });

    assert_completed_at_no_attempt(&project.run_once("Help").await);
}

#[tokio::test]
async fn an_item_that_alone_is_always_told_of_overload_dies() {
    let project = with_one_attempt().await;
    project.model.reply_with(move |chat| {
        if is_probe(chat) {
            answer("OK")
        } else {
            error(529, json!({"type": "overloaded_error"})).header("retry-after-ms", "10")
        }
    });

    let run = project.run_until(&project.serve().await, &item("t-1", "Help"), "dead").await;

    assert_eq!((&run["reason"], &run["model_calls"]), (&json!("error"), &json!(6)));
}

#[tokio::test]
async fn a_server_that_rejects_probes_is_still_found_to_be_back() {
    let project = with_one_attempt().await;
    let once = Mutex::new(Some(Reply::new(503, "")));
    project.model.reply_with(move |chat| {
        if is_probe(chat) {
            Reply::new(400, "a system prompt is required")
        } else {
            once.lock().unwrap().take().unwrap_or(answer("Fine."))
        }
    });

    assert_completed_at_no_attempt(&project.run_once("Help").await);
}

#[tokio::test]
async fn an_item_that_brings_the_server_down_dies_and_a_bystander_does_not() {
    let project = with_one_attempt().await;
    let server = Mutex::new((false, 0));
    project.model.reply_with(move |chat| {
        let (is_down, bystanders_falls) = &mut *server.lock().unwrap();
        let fails = match chat.input() {
            // The server restarts once a probe has found it down.
            _ if is_probe(chat) => std::mem::take(is_down),
            "Help" if *bystanders_falls == 5 => *is_down,
            input => {
                *bystanders_falls += u32::from(input == "Help");
                *is_down = true;
                true
            }
        };
        if fails { Reply::new(502, "") } else { answer("Fine.") }
    });
    let daemon = project.serve().await;
    let in_flight_together = project.model.hold(|_| true);

    project.submit(&daemon, &item("killer", "Poison")).await;
    project.submit(&daemon, &item("bystander", "Help")).await;
    project.model.wait_for_calls(2).await;
    in_flight_together.release();

    daemon.api.wait_for_run("killer", "dead").await;
    daemon.api.wait_for_run("bystander", "completed").await;
}
