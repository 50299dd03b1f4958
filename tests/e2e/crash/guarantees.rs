//! What must hold after a crash at any point, judged against a calm telling of the same scenario.

use std::collections::BTreeSet;

use super::scenario::{Outcome, Queues, Scenario};
use super::steps::Step;
use crate::support::*;

/// The events that record how a call ended.
const RECORDS: [&str; 7] = [
    "model_replied",
    "awaiting_tools",
    "tool_finished",
    "tools_completed",
    "attempt_failed",
    "final_response",
    "dead_lettered",
];

pub fn check(scenario: &Scenario, calm: &Outcome, crashed: &Outcome) {
    let progress = Progress::of(&crashed.trace);
    each_item_makes_one_run_that_ends(scenario, crashed);
    only_the_call_in_flight_is_repeated(scenario, calm, crashed, &progress);
    once_calls_are_sent_at_most_once(scenario, calm, crashed, &progress);
    outputs_arrive_and_copies_are_identical(scenario, crashed);
    the_crash_costs_no_attempt(calm, crashed);
}

/// How many of the scenario's steps the daemon had begun, and finished, when it died.
struct Progress {
    begun: usize,
    /// A step is finished once it is recorded, and also once the next has begun. So a daemon that
    /// moves on without a commit is held to the same promise, and fails.
    finished: usize,
}

impl Progress {
    fn of(trace: &[String]) -> Self {
        let mut begun = 0;
        let mut finished = 0;
        for point in trace {
            if point.starts_with("before:model") || point.starts_with("before:tool:") {
                finished = begun;
                begun += 1;
            } else if point.starts_with("after:commit:")
                && RECORDS.iter().any(|event| point.contains(event))
            {
                finished = begun;
            }
        }
        Self { begun, finished }
    }
}

fn copies<'a>(step: &Step, among: &'a [Step]) -> Vec<&'a Request> {
    let same = among.iter().filter(|other| other.identity == step.identity);
    same.map(|other| &other.request).collect()
}

fn is_once(scenario: &Scenario, step: &Step) -> bool {
    scenario.once_tools.contains(&step.request.tool())
}

fn count_events(outcome: &Outcome, kind: &str) -> usize {
    let events = outcome.runs.iter().flat_map(|run| &run.events);
    events.filter(|event| event["type"] == kind).count()
}

/// G1 and G2.
fn each_item_makes_one_run_that_ends(scenario: &Scenario, crashed: &Outcome) {
    assert_eq!(crashed.runs.len(), scenario.runs.len(), "G2: runs");
    for expected in scenario.runs {
        let mut runs = crashed.runs.iter();
        let run = runs
            .find(|run| run.queue == expected.queue && run.record["output"] == expected.output)
            .unwrap_or_else(|| panic!("G1: no run answered {:?}", expected.output));
        let rounds = ["awaiting_tools", "tools_completed"].repeat(expected.tool_rounds);
        let checkpoints = [vec!["admitted"], rounds, vec!["final_response"]].concat();
        assert_eq!(run.checkpoints, checkpoints);
    }
}

/// G3.
fn only_the_call_in_flight_is_repeated(
    scenario: &Scenario,
    calm: &Outcome,
    crashed: &Outcome,
    progress: &Progress,
) {
    for step in &crashed.steps {
        assert!(!copies(step, &calm.steps).is_empty(), "a new call: {}", step.identity);
    }
    let in_flight = &calm.steps[progress.finished..progress.begun];
    for step in calm.steps.iter().filter(|step| !is_once(scenario, step)) {
        let least = copies(step, &calm.steps).len();
        let most = least + copies(step, in_flight).len();
        let sent = copies(step, &crashed.steps);
        assert!(
            (least..=most).contains(&sent.len()),
            "G3: {} was requested {} times, not {least} to {most}",
            step.identity,
            sent.len()
        );
        for repeat in &sent {
            assert_eq!(repeat.body, sent[0].body, "a repeat differs");
            let keys = [repeat, sent[0]].map(|request| request.headers.get("idempotency-key"));
            assert_eq!(keys[0], keys[1], "a repeat has another key");
        }
    }
}

/// G4.
fn once_calls_are_sent_at_most_once(
    scenario: &Scenario,
    calm: &Outcome,
    crashed: &Outcome,
    progress: &Progress,
) {
    // The start of a call is recorded before it is sent, so the next step may be in doubt too.
    let next = calm.steps.get(progress.finished);
    let in_doubt = next.filter(|step| is_once(scenario, step));
    let events = crashed.runs.iter().flat_map(|run| &run.events);
    let unknown = events.filter(|event| event["outcome"] == "unknown").count();
    assert!(unknown <= in_doubt.iter().len(), "G3: a finished call's result was lost");

    for step in calm.steps.iter().filter(|step| is_once(scenario, step)) {
        let sent = copies(step, &crashed.steps).len();
        assert!(sent <= 1, "G4: {} was sent {sent} times", step.identity);
        assert!(sent == 1 || unknown == 1, "G4: {} was skipped", step.identity);
    }

    let results = |outcome: &Outcome| {
        let last_call = outcome.steps.iter().rfind(|step| step.point == "model");
        let chat = Chat::of(&last_call.unwrap().request);
        chat.said_by("tool").into_iter().map(String::from).collect::<Vec<_>>()
    };
    let real = results(calm);
    let told = results(crashed);
    assert_eq!(told.len(), real.len());
    let differing: Vec<_> = told.iter().zip(&real).filter(|(told, real)| told != real).collect();
    assert_eq!(differing.len(), unknown, "G4: the model was told {told:?}");
    for (notice, _) in differing {
        assert_contains(notice, "unknown");
    }
}

/// G5. On embedded queues the evidence is the next run of a chain.
fn outputs_arrive_and_copies_are_identical(scenario: &Scenario, crashed: &Outcome) {
    if scenario.queues == Queues::Embedded {
        return;
    }
    let distinct = |messages: &[Message]| {
        let whole = |message: &Message| format!("{message:?}");
        messages.iter().map(whole).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(distinct(&crashed.outputs), scenario.items.len(), "G5: outputs");
    let answer = scenario.runs.last().unwrap().output;
    assert!(crashed.outputs.iter().any(|output| output.answer() == answer));
    let deaths = scenario.repair.iter().len();
    assert_eq!(distinct(&crashed.dead_letters), deaths, "G5: dead letters");
}

/// G6.
fn the_crash_costs_no_attempt(calm: &Outcome, crashed: &Outcome) {
    for kind in ["attempt_failed", "dead_lettered", "redriven"] {
        assert_eq!(count_events(crashed, kind), count_events(calm, kind), "G6: {kind}");
    }
    let attempts = |outcome: &Outcome| {
        let spent = outcome.runs.iter().map(|run| run.record["attempts"].as_u64().unwrap());
        spent.sum::<u64>()
    };
    assert_eq!(attempts(crashed), attempts(calm), "G6: attempts");
}
