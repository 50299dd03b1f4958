//! G1 to G6, judged by comparing what the world saw with what the journals hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use super::bearing::Bearing;
use super::broker::INPUTS;
use super::obedience;
use super::services::{Exchange, mark, marks_in};
use super::story::{Ending, Run};
use crate::data::item::Item;
use crate::run::{Event, Reason, Status, ToolOutcome};

const ONCE_TOOLS: [&str; 2] = ["charge", "ship"];

pub fn check(ending: &Ending) {
    each_item_is_in_one_run_that_ended(ending);
    nothing_recorded_is_asked_for_again(ending);
    nothing_is_acted_on_unless_recorded(ending);
    once_calls_are_sent_at_most_once_and_told_truly(ending);
    outputs_arrive_and_copies_are_identical(ending);
    only_an_items_own_failures_cost_it(ending);
    each_input_reaches_the_model_once(ending);
    if ending.has_operator {
        obedience::check(ending);
    } else {
        assert!(ending.runs.iter().all(|run| run.state.status != Status::Cancelled));
    }
}

impl Run {
    /// A crash shows as a claim, or an ending, that finds the run still claimed.
    fn crashes_since_progress(&self) -> usize {
        let mut is_claimed = false;
        let mut crashes = 0;
        for event in self.events() {
            match Bearing::of(event) {
                bearing @ (Bearing::Claim | Bearing::Death) => {
                    crashes += usize::from(is_claimed);
                    is_claimed = bearing == Bearing::Claim;
                }
                Bearing::Release => is_claimed = false,
                Bearing::Answer(_) | Bearing::FailedAttempt(_) => crashes = 0,
                Bearing::None => {}
            }
        }
        crashes
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.journal.iter().map(|stamped| &stamped.event)
    }
}

impl Ending {
    fn kills(&self) -> usize {
        self.lives.iter().filter(|life| !life.is_drained || life.mishap.is_some()).count()
    }

    /// The item's text, which is an earlier run's answer if it is a group's member.
    fn input_of(&self, item: &Item) -> String {
        match self.runs.iter().find(|run| item.id.starts_with(&run.state.id.to_string())) {
            Some(leg) => leg.state.artifact.as_ref().unwrap().text.to_string(),
            None => format!("[{}]", item.id),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.runs.iter().flat_map(Run::events)
    }

    /// The exchanges whose answers the journals hold.
    fn recorded(&self) -> Vec<usize> {
        let events = self.runs_and_forks().flat_map(Run::events);
        let answers = events.filter_map(|event| Bearing::of(event).answer());
        answers.filter_map(|answer| marks_in(answer).next()).collect()
    }
}

/// G1 and G2.
fn each_item_is_in_one_run_that_ended(Ending { world, runs, .. }: &Ending) {
    let messages = world.queues.sent.iter().chain(&world.queues.published);
    let inputs = messages.filter(|message| INPUTS.contains(&&*message.queue));
    let sent: BTreeSet<_> = inputs.map(|message| (&message.queue, &message.id)).collect();
    let mut held = Vec::new();
    for Run { state, .. } in runs {
        let has_answer = state.status == Status::Completed && state.artifact.is_some();
        assert!(
            has_answer || matches!(state.status, Status::Dead | Status::Cancelled),
            "G1: {} is {:?}",
            state.id,
            state.status
        );
        held.extend(state.items().map(|item| (&state.queue, &item.id)));
    }
    held.sort();
    assert_eq!(held, Vec::from_iter(sent), "G1 and G2: the runs' items, and those sent");
}

/// G3.
fn nothing_recorded_is_asked_for_again(ending: &Ending) {
    let exchanges = &ending.world.exchanges;
    for number in ending.recorded() {
        let Exchange { body, idempotency_key, .. } = &exchanges[number];
        let mut copies = exchanges[number + 1..].iter().filter(|later| later.body == *body);
        // A fork makes its own reads, under its own keys.
        let is_of_another_run = |later: &Exchange| {
            later.idempotency_key != *idempotency_key
                && (ending.is_trial(later) || ending.is_trial(&exchanges[number]))
        };
        let again = copies.find(|later| !is_of_another_run(later));
        assert!(again.is_none(), "G3: {} was recorded, and then came {again:?}", mark(number));
    }
}

/// G3 again: a daemon that moved on without a commit would repeat the step after a crash.
fn nothing_is_acted_on_unless_recorded(ending: &Ending) {
    let recorded = ending.recorded();
    let world = &ending.world;
    let requests = world.exchanges.iter().map(|exchange| exchange.body.to_string());
    let outputs = world.queues.published.iter();
    for text in requests.chain(outputs.map(|output| String::from_utf8_lossy(&output.body).into())) {
        for number in marks_in(&text) {
            assert!(recorded.contains(&number), "G3: {} is lost, but in {text}", mark(number));
        }
    }
}

/// G4.
fn once_calls_are_sent_at_most_once_and_told_truly(ending: &Ending) {
    let Ending { world, runs, .. } = ending;
    let mut sendings = BTreeMap::<String, Vec<&Exchange>>::new();
    let is_original_call =
        |exchange: &&Exchange| exchange.tool.is_some() && !ending.is_trial(exchange);
    for exchange in world.exchanges.iter().filter(is_original_call) {
        sendings.entry(exchange.body.to_string()).or_default().push(exchange);
    }
    for copies in sendings.values() {
        let is_once = ONCE_TOOLS.contains(&copies[0].tool.as_deref().unwrap());
        assert!(!is_once || copies.len() == 1, "G4: {copies:?}");
        assert!(copies.iter().all(|copy| copy == &copies[0]), "G4: the keys differ: {copies:?}");
    }
    for run in runs {
        let mut calls = &[][..];
        for event in run.events() {
            if let Event::AwaitingTools { reply } = event {
                calls = &reply.calls;
            }
            if let Event::ToolFinished(finished) = event
                && ONCE_TOOLS.contains(&&*finished.tool)
            {
                let was_sent = sendings.contains_key(&calls[finished.index].arguments);
                let has_answer = finished.result.text.contains("result <");
                assert!(
                    finished.outcome == ToolOutcome::Unknown || was_sent == has_answer,
                    "G4: the call was sent: {was_sent}, and the model was told {finished:?}"
                );
            }
        }
    }
}

/// G5.
fn outputs_arrive_and_copies_are_identical(Ending { world, runs, .. }: &Ending) {
    let mut first_copies = BTreeMap::new();
    for copy in &world.queues.published {
        assert_eq!(*first_copies.entry(copy.id.clone()).or_insert(copy), copy, "G5: copies differ");
    }
    for Run { state, .. } in runs {
        if let Some(artifact) = &state.artifact {
            let queues = if state.queue == "orders" { &["done", "notes"][..] } else { &["done"] };
            assert_eq!(state.deliveries.len(), queues.len());
            for (delivery, queue) in state.deliveries.iter().zip(queues) {
                let output = first_copies.remove(&delivery.id).expect("G5: an output is lost");
                assert_eq!(output.queue, *queue);
                assert!(String::from_utf8_lossy(&output.body).contains(&*artifact.text));
            }
        }
        if state.status == Status::Dead {
            for (position, item) in state.items().enumerate() {
                let joined = if position > 0 { &*item.id } else { "" };
                let letter = format!("{} {} {joined}", state.id, state.deaths);
                let letter = first_copies.remove(&letter).expect("G5: a dead letter is lost");
                assert_eq!(letter.queue, format!("{}-dlq", state.queue));
            }
        }
        // An item that died before any model call starts afresh when it is sent again.
        for death in 1..=state.deaths {
            first_copies.retain(|id, _| !id.starts_with(&format!("{} {death} ", state.id)));
        }
    }
    assert!(first_copies.is_empty(), "G5: no run owns {first_copies:?}");
}

/// G6.
fn only_an_items_own_failures_cost_it(ending: &Ending) {
    let is_attempt = |event: &&Event| {
        matches!(Bearing::of(event), Bearing::FailedAttempt(Reason::Error | Reason::Timeout))
    };
    for run in &ending.runs {
        let attempts = run.events().filter(is_attempt).count();
        let input = ending.input_of(&run.state.item);
        let suspects = ending
            .world
            .exchanges
            .iter()
            .filter(|exchange| exchange.is_suspect && !ending.is_trial(exchange));
        let own = suspects.filter(|exchange| exchange.body.to_string().contains(&input)).count();
        assert!(
            attempts <= own,
            "G6: {} spent {attempts} attempts on {own} failures",
            run.state.id
        );
        if run.state.status != Status::Dead {
            continue;
        }
        let Some(failure) = &run.state.failure else { continue };
        let is_earned = match failure.reason {
            Reason::Error => attempts >= 3,
            Reason::Malformed => run.state.item.id == "cut",
            Reason::HideUnresolved => run.state.item.id == "lost",
            Reason::OutcomeUnknown => {
                run.events().any(|it| matches!(it, Event::ToolUnknown { .. }))
            }
            Reason::CrashLoop => ending.kills() >= 5 && run.crashes_since_progress() >= 5,
            Reason::CollectTimeout => run.state.queue == "notes",
            _ => false,
        };
        assert!(is_earned, "G6: {} died of {failure:?}", run.state.id);
    }
}

/// A follow-up and a group's member are neither lost nor doubled.
fn each_input_reaches_the_model_once(ending: &Ending) {
    let Ending { world, runs, .. } = ending;
    for Run { state, .. } in runs {
        let Some(artifact) = &state.artifact else { continue };
        let request = &world.exchanges[marks_in(&artifact.text).next().unwrap()].body["messages"];
        let messages = request.as_array().unwrap().iter();
        let asked: String = (messages.filter(|message| message["role"] == "user"))
            .map(|message| message["content"].as_str().unwrap())
            .collect();
        for item in state.items() {
            let input = ending.input_of(item);
            assert_eq!(asked.matches(&input).count(), 1, "{input} in {request}");
        }
        assert!(state.queue != "notes" || state.items().count() == 2, "a group is not whole");
    }
}
