//! SIGKILL at random instants while many runs are going. `CURRIER_TEST_SEED` picks other instants.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::*;

const ITEMS: usize = 200;
const CONCURRENCY: usize = 8;
const KILLS: usize = 12;
/// Every run takes these steps: model, lookup, model, refund, model.
const STEPS: usize = 5;
const REFUND: usize = 3;

fn random(draw: impl Hash, below: u64) -> u64 {
    let seed = std::env::var("CURRIER_TEST_SEED").unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    (seed, draw).hash(&mut hasher);
    hasher.finish() % below
}

async fn loaded_project() -> Project {
    let project = Project::on_rabbitmq().await;
    let tickets = project.tickets();
    project.set(&format!("queues.{}.concurrency", tickets.name), CONCURRENCY);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.reply_with(|chat| match chat.round() {
        0 => call("lookup", json!({"item": chat.input()})),
        1 => call("refund", json!({"item": chat.input()})),
        _ => answer(chat.input()),
    });
    tickets.declare().await;
    for id in (0..ITEMS).map(|number| format!("t-{number}")) {
        tickets.send(&item(&id, &id)).await;
    }
    project
}

/// For each item, when each of its steps was requested, in Unix milliseconds.
fn requests_by_item(project: &Project) -> BTreeMap<String, [Vec<u128>; STEPS]> {
    let mut by_item = BTreeMap::<_, [Vec<_>; STEPS]>::new();
    let mut note = |item: &str, step: usize, request: &Request| {
        let arrived = request.arrived.duration_since(UNIX_EPOCH).unwrap();
        by_item.entry(item.to_owned()).or_default()[step].push(arrived.as_millis());
    };
    for request in project.model.server.requests() {
        let chat = Chat::of(&request);
        note(chat.input(), chat.round() * 2, &request);
    }
    for (tool, step) in [("lookup", 1), ("refund", REFUND)] {
        for request in project.tools.requests_to(tool) {
            note(text(&request.json()["item"]), step, &request);
        }
    }
    by_item
}

/// Checks one run's journal against what the fakes saw, and returns how many calls it repeated.
fn check_run(id: &str, events: &[Value], requested: &[Vec<u128>; STEPS]) -> usize {
    let records = ["awaiting_tools", "tool_finished", "final_response"];
    let is_record = |event: &&Value| records.contains(&text(&event["type"]));
    let recorded: Vec<_> = events.iter().filter(is_record).collect();
    assert_eq!(recorded.len(), STEPS, "{id}: {events:#?}");

    assert!(requested[REFUND].len() <= 1, "{id} was refunded twice");
    for (step, (times, record)) in requested.iter().zip(recorded).enumerate() {
        if record["outcome"] == "unknown" {
            assert_eq!(step, REFUND, "{id}: only a once call can be unknown");
            continue;
        }
        let last = times.last().expect("a recorded step was never requested");
        let at = record["at"].as_u64().unwrap().into();
        assert!(*last <= at, "{id}: step {step} was requested after it was recorded");
        let mut later_steps = requested[step + 1..].iter().flatten();
        assert!(later_steps.all(|time| time >= last), "{id} went back to step {step}");
    }
    requested.iter().map(|times| times.len().saturating_sub(1)).sum()
}

#[tokio::test]
async fn nothing_is_lost_and_nothing_recorded_is_repeated() {
    let project = loaded_project().await;

    for kill in 0..KILLS {
        // Enough calls for the interrupted runs to progress, or they would be taken for poison.
        let calls = 2 * CONCURRENCY + random(("calls", kill), 16) as usize;
        let target = (project.model.server.count() + calls).min(3 * ITEMS);
        let mut daemon = project.start().await;
        project.model.wait_for_calls(target).await;
        tokio::time::sleep(Duration::from_millis(random(("delay", kill), 10))).await;
        daemon.kill().await;
    }
    let daemon = project.serve().await;

    let mut outputs = BTreeMap::new();
    while outputs.len() < ITEMS {
        let output = project.replies().take().await;
        let first = outputs.entry(output.answer()).or_insert(output.body.clone());
        assert_eq!(*first, output.body, "two copies of an output differ");
    }
    let requested = requests_by_item(&project);
    let mut repeats = 0;
    for id in outputs.keys() {
        let runs = daemon.api.runs(&format!("item_id={id}")).await;
        assert_eq!((runs.len(), &runs[0]["attempts"]), (1, &json!(0)), "{id}");
        repeats += check_run(id, &daemon.api.events(&runs[0]).await, &requested[id]);
    }
    assert!(repeats <= KILLS * CONCURRENCY, "{repeats} calls were repeated");
    assert!(repeats > 0, "no kill landed during a call");
    assert_eq!(project.dead_letters().depth().await, Some(0));
}
