//! What a run does next.

use std::sync::Arc;
use std::time::Duration;

use super::calls::{self, Dispatch};
use super::event::{Event, Failure};
use super::fork::SideEffect;
use super::launch::{self, Launch};
use super::names::{Reason, Status};
use super::paging::{self, Sizes};
use super::request::{Request, request};
use super::state::{Cache, State, Turn};
use super::turn::Spec;
use super::{fallback, reply};
use crate::config::{Action, Command, GoalTest, Hook, Plan};
use crate::system::clock::{self, Millis};

/// A harness reads a larger input from its file.
const LARGEST_PROMPTED_INPUT: u64 = 400 * 1024;
/// claude takes 10 MB on its standard input.
const LARGEST_PROMPTED_MESSAGE: u64 = 8 * 1024 * 1024;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a step is acted on at once, and never stored")]
pub enum Step<'a> {
    /// A decision that needs no I/O.
    Record(Event),
    RunHook(&'a Command),
    DescribeTools,
    AssembleGroup,
    Read(Read),
    LookUpCache {
        last_turn: usize,
    },
    CallModel(Box<Request>),
    Launch(Box<Launch<'a>>),
    /// Settle the launch that the last worker left open.
    RecoverLaunch,
    /// Calls that may run together.
    Dispatch(Vec<Dispatch<'a>>),
    CheckGoal {
        command: &'a Command,
        answer: Arc<str>,
    },
    Retry,
    Complete {
        answer: Arc<str>,
        stop_reason: Reason,
    },
    DeadLetter(Failure),
    /// The run has ended, or waits for a timer or a person.
    Yield,
}

impl Step<'_> {
    /// Whether it was decided by the size of the context window.
    pub fn depends_on_window(&self) -> bool {
        matches!(
            self,
            Self::Read(_)
                | Self::CallModel(_)
                | Self::Record(Event::AttemptFailed(Failure { reason: Reason::TooLarge, .. }))
        )
    }

    /// Whether it sets a model, a tool or a program to work, which a paused queue does not.
    pub fn starts_work(&self) -> bool {
        matches!(
            self,
            Self::RunHook(_)
                | Self::DescribeTools
                | Self::CallModel(_)
                | Self::Launch(_)
                | Self::Dispatch(_)
                | Self::CheckGoal { .. }
        )
    }
}

/// Fetch a hide's text, or its first page, and record it with `event`.
#[derive(Debug)]
pub struct Read {
    pub hide_id: String,
    pub sizes: Sizes,
    pub event: fn(paging::Passage) -> Event,
}

pub fn next<'a>(plan: &'a Plan, state: &State, now: Millis) -> Step<'a> {
    if state.is_cancelling && !state.status.has_ended() {
        return if state.is_launched() {
            Step::RecoverLaunch
        } else {
            Step::Record(Event::Cancelled { was_dead: false })
        };
    }
    if state.status != Status::Running {
        return Step::Yield;
    }
    if let Some(failure) = &state.failure {
        let retries = failure.reason.is_retried() && state.failures_in_a_row < plan.max_attempts;
        return if retries { Step::Retry } else { Step::DeadLetter(failure.clone()) };
    }
    if let Some(step) = fallback::next(plan, state).or_else(|| prepare(plan, state)) {
        return step;
    }
    let Some(turn) = &state.turn else { return Step::Record(Spec::of(plan, state, 0).open(false)) };
    let spec = Spec::of(plan, state, turn.index);
    if turn.stale_prompts {
        return Step::Record(spec.open(true));
    }
    if let Some(batch) = &state.batch {
        return calls::next(plan, state, turn, batch, now);
    }
    match (&turn.reply, &turn.answer) {
        (Some(answer), _) if state.is_on_harness() => {
            Step::Record(fallback::judge(plan, &spec, answer))
        }
        (Some(pending), _) => Step::Record(reply::judge(plan, state, turn, pending)),
        (None, Some(_)) if !spec.is_last() => {
            Step::Record(Spec::of(plan, state, turn.index + 1).open(false))
        }
        (None, Some(answer)) => inject(plan, state).unwrap_or_else(|| finish(plan, state, answer)),
        (None, None) => ask(plan, state, turn, now),
    }
}

/// What must be done before the first turn.
fn prepare<'a>(plan: &'a Plan, state: &State) -> Option<Step<'a>> {
    let agent = &plan.agent;
    if let Some(hook) = agent
        .hooks
        .get(&Hook::PreRun)
        .filter(|_| !state.ran_pre_run_hook && state.may(SideEffect::Hook))
    {
        return Some(Step::RunHook(hook));
    }
    if state.described.is_none()
        && !state.is_on_harness()
        && agent.tools.values().any(|tool| matches!(tool.action, Action::Mcp(_)))
    {
        return Some(Step::DescribeTools);
    }
    match state.input_hide() {
        Some(hide_id) if state.input.is_none() => Some(Step::Read(Read {
            hide_id: hide_id.clone(),
            sizes: for_runner(state, paging::input_sizes(plan, state), LARGEST_PROMPTED_INPUT),
            event: Event::InputRead,
        })),
        None if state.group.is_some() => Some(Step::AssembleGroup),
        None if agent.turns.is_empty() => {
            let detail = format!(
                "the item has no `hide` or `hide_id`, and the agent {} has no turns",
                agent.name
            );
            Some(Step::Record(Event::failed(Reason::HideUnresolved, detail)))
        }
        _ => None,
    }
}

/// A harness cannot page, and its window is not the provider's.
fn for_runner(state: &State, sizes: Sizes, whole_up_to: u64) -> Sizes {
    if state.is_on_harness() { Sizes { whole_up_to, ..sizes } } else { sizes }
}

fn inject<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let hide_id = state.messages.get(state.injected)?.hide_id.clone();
    Some(Step::Read(Read {
        hide_id,
        sizes: for_runner(state, paging::sizes(plan, state), LARGEST_PROMPTED_MESSAGE),
        event: Event::MessageInjected,
    }))
}

fn ask<'a>(plan: &'a Plan, state: &State, turn: &Turn, now: Millis) -> Step<'a> {
    let spec = Spec::of(plan, state, turn.index);
    // A message would be dropped with a reading turn's page, or would split an answer being continued.
    if !turn.reading
        && turn.fragments.is_empty()
        && let Some(step) = inject(plan, state)
    {
        return step;
    }
    let stands_alone =
        state.item.conversation_id.is_none() && state.messages.is_empty() && state.replies == 0;
    if plan.agent.cache_ttl.is_some()
        && state.cache == Cache::Unasked
        && stands_alone
        && state.may(SideEffect::Cache)
    {
        return Step::LookUpCache { last_turn: spec.last_index() };
    }
    if let Some(failure) = past_rounds(plan, &spec, turn).or_else(|| past_limits(plan, state, now))
    {
        return Step::Record(failure);
    }
    if let Some(harness) = plan.agent.harness.as_ref().filter(|_| state.is_on_harness()) {
        return Step::Launch(Box::new(launch::launch(plan, harness, state, &spec, now)));
    }
    match request(plan, state) {
        Ok(request) => Step::CallModel(Box::new(request)),
        Err(cause) => Step::Record(Event::failed(Reason::TooLarge, cause)),
    }
}

fn past_rounds(plan: &Plan, spec: &Spec, turn: &Turn) -> Option<Event> {
    if spec.cannot_meet_requirement(turn) {
        let detail =
            format!("turn {} requires a paging tool, but the input was sent whole", turn.index + 1);
        return Some(Event::failed(Reason::RequiredToolMissing, detail));
    }
    if !spec.is_out_of_rounds(turn) {
        return None;
    }
    let (rounds, number) = (turn.rounds, turn.index + 1);
    match spec.required(turn).join(" or ") {
        required if turn.reading && !required.is_empty() => Some(Event::failed(
            Reason::RequiredToolMissing,
            format!("the model did not ask for page {number} of the input in {rounds} rounds"),
        )),
        required if !required.is_empty() => Some(Event::failed(
            Reason::RequiredToolMissing,
            format!("the model did not call {required} in the {rounds} rounds of turn {number}"),
        )),
        _ if plan.agent.on_max_rounds == crate::config::OnMaxRounds::Finalize => None,
        _ => Some(Event::failed(
            Reason::MaxIterations,
            format!("turn {number} was not done after {rounds} rounds (tool_rounds)"),
        )),
    }
}

/// Checked before anything is spent: a model call or a tool call.
pub(super) fn past_limits(plan: &Plan, state: &State, now: Millis) -> Option<Event> {
    let (budget, spent) = (plan.agent.budget, state.spent);
    if let Some(tokens) = budget.tokens.filter(|tokens| spent.tokens() >= *tokens) {
        let detail = format!("the run has used {} tokens of a budget of {tokens}", spent.tokens());
        return Some(Event::failed(Reason::BudgetExceeded, detail));
    }
    if let Some(usd) = budget.usd.filter(|usd| spent.cost_usd >= *usd) {
        let detail = format!("the run has cost ${:.4} of a budget of ${usd}", spent.cost_usd);
        return Some(Event::failed(Reason::BudgetExceeded, detail));
    }
    state.time_left(plan, now).is_zero().then(|| State::timed_out(plan))
}

fn finish<'a>(plan: &'a Plan, state: &State, answer: &Arc<str>) -> Step<'a> {
    let agent = &plan.agent;
    let answer = match agent.output_schema {
        Some(_) => reply::json_in(answer).into(),
        None => answer.clone(),
    };
    match agent
        .goal
        .as_ref()
        .filter(|_| !state.goal_met && !state.out_of_rounds)
        .map(|goal| &goal.test)
    {
        Some(GoalTest::Command(command)) if state.may(SideEffect::GoalCommand) => {
            Step::CheckGoal { command, answer }
        }
        Some(GoalTest::Schema(schema)) => {
            Step::Record(reply::goal_checked(plan, reply::check_json(schema, &answer)))
        }
        _ if state.out_of_rounds => Step::Complete { answer, stop_reason: Reason::MaxIterations },
        _ => Step::Complete { answer, stop_reason: Reason::Completed },
    }
}

impl State {
    /// Working time left to this attempt.
    pub fn time_left(&self, plan: &Plan, now: Millis) -> Duration {
        let worked = self.worked + now.saturating_sub(self.updated_at);
        Duration::from_millis(clock::millis(plan.timeout).saturating_sub(worked))
    }

    pub fn timed_out(plan: &Plan) -> Event {
        Event::failed(
            Reason::Timeout,
            format!("the run used up its working time of {:?}", plan.timeout),
        )
    }
}
