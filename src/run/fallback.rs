//! The one place that decides what follows when a runner gives no usable answer.

use super::delegation::{Receipt, RunnerFailure};
use super::event::{Event, Failure};
use super::message::Reply;
use super::names::{Fault, Reason};
use super::reply;
use super::state::{State, Turn};
use super::step::Step;
use super::turn::Spec;
use crate::config::{OnUnknown, Plan, Runner};

/// What must be settled before the run's runner can go on.
pub(super) fn settle_runner<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let delegation = &state.delegation;
    let asked = plan.agent.harness.as_ref().map_or(Runner::Host, |harness| harness.runner);
    Some(match &delegation.failure {
        _ if delegation.is_launched => Step::RecoverLaunch,
        Some(failure) => Step::Record(fall_back(plan, state, failure)),
        None if delegation.is_stranded => Step::DeadLetter(stranded(plan, state)?),
        None if asked != delegation.asked => Step::Record(Event::RunnerAsked { runner: asked }),
        None => return None,
    })
}

/// `None` when the runner has changed nothing.
fn policy(plan: &Plan, state: &State) -> Option<OnUnknown> {
    if state.delegation.effects.is_empty() {
        return None;
    }
    plan.agent.harness.as_ref().map(|harness| harness.on_unknown)
}

fn fall_back(plan: &Plan, state: &State, failure: &RunnerFailure) -> Event {
    let failed = state.delegation.current;
    let policy = policy(plan, state);
    let harness = plan
        .agent
        .harness
        .as_ref()
        .filter(|harness| harness.runner == failed && policy != Some(OnUnknown::Fail));
    let ran = harness.and_then(|harness| harness.fallback);
    Event::RunnerFellBack {
        receipt: Receipt {
            role: plan.agent.name.clone(),
            asked: failed,
            failure: failure.clone(),
            ran,
        },
        is_held: ran.is_some() && policy == Some(OnUnknown::Park),
    }
}

/// A stranded run is not retried: a harness retries by itself, and may have changed things.
fn stranded(plan: &Plan, state: &State) -> Option<Failure> {
    let failure = state.delegation.receipts.last()?.1.as_failure();
    Some(match policy(plan, state) {
        Some(OnUnknown::Fail) => Failure { reason: Reason::OutcomeUnknown, ..failure },
        _ => failure,
    })
}

/// Holds a harness's answer to the built-in loop's contract. The violations could quote it.
pub(super) fn judge(plan: &Plan, spec: &Spec, answer: &Reply) -> Event {
    let invalid = |detail: &str| Event::RunnerFailed(RunnerFailure::new(Fault::Invalid, detail));
    match reply::check_contract(plan, spec, &answer.text) {
        _ if answer.text.trim().is_empty() => invalid("its answer is empty"),
        Err(_) => invalid("its answer does not fit output_schema"),
        Ok(()) => Event::TurnClosed { out_of_rounds: false },
    }
}

/// On a harness, a round is an answer that the goal has refused.
pub(super) fn past_goal_checks(state: &State, spec: &Spec, turn: &Turn) -> Option<Event> {
    let failure = || {
        let detail = format!("the goal has refused {} of its answers (tool_rounds)", turn.rounds);
        Event::RunnerFailed(RunnerFailure::new(Fault::Invalid, detail))
    };
    (state.is_on_harness() && spec.is_out_of_rounds(turn)).then(failure)
}
