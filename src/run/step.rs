//! What a run does next.

use std::sync::Arc;

use serde_json::Value;

use super::calls::{self, Dispatch};
use super::children::ChildCall;
use super::event::{Event, Failure};
use super::fork::SideEffect;
use super::launch::{self, Launch};
use super::limits::{past_limits, past_rounds};
use super::names::{Reason, Status};
use super::paging::{self, Sizes};
use super::request::{Request, request, room};
use super::state::{Cache, State, Turn};
use super::turn::Spec;
use super::{checkout, fallback, reply, round_hooks};
use crate::config::{Action, Command, GoalTest, Hook, Plan};
use crate::data::file::FileRef;
use crate::system::clock::Millis;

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
    /// The hook gets the fields of `round` beside the run's record.
    RunRoundHook {
        hook: Hook,
        command: &'a Command,
        round: Value,
    },
    JudgeCalls {
        command: &'a Command,
        round: Value,
    },
    CheckOut {
        reference: String,
    },
    /// Try again to store the last step's changes.
    SaveChanges,
    Prepare(&'a Command),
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
    StartChild(ChildCall<'a>),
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
    /// The run has ended, or waits.
    Yield,
}

impl Step<'_> {
    /// Whether the step was decided by the size of the context window.
    pub fn depends_on_window(&self) -> bool {
        matches!(
            self,
            Self::Read(_)
                | Self::CallModel(_)
                | Self::Record(Event::AttemptFailed(Failure { reason: Reason::TooLarge, .. }))
        )
    }

    /// Whether the step works in the run's checkout, if the run has one.
    pub fn needs_checkout(&self) -> bool {
        match self {
            Self::Dispatch(calls) => calls.iter().any(|call| call.work.is_command()),
            _ => matches!(
                self,
                Self::SaveChanges | Self::Prepare(_) | Self::Launch(_) | Self::CheckGoal { .. }
            ),
        }
    }

    /// Whether the step sets a model, a tool or a program to work, which a paused queue does not.
    pub fn starts_work(&self) -> bool {
        matches!(
            self,
            Self::RunHook(_)
                | Self::RunRoundHook { .. }
                | Self::JudgeCalls { .. }
                | Self::CheckOut { .. }
                | Self::Prepare(_)
                | Self::DescribeTools
                | Self::CallModel(_)
                | Self::Launch(_)
                | Self::Dispatch(_)
                | Self::StartChild(_)
                | Self::CheckGoal { .. }
        )
    }

    /// Whether a budget that is spent forbids the step.
    pub fn spends(&self) -> bool {
        matches!(
            self,
            Self::CallModel(_) | Self::Launch(_) | Self::Dispatch(_) | Self::StartChild(_)
        )
    }
}

/// Fetch the text of a hide and of some files, or its first page, and record it with `event`.
#[derive(Debug)]
pub struct Read {
    pub hide_id: Option<String>,
    pub files: Vec<FileRef>,
    pub is_from_tool: bool,
    pub sizes: Sizes,
    /// What native files may take of the window.
    pub file_tokens: usize,
    pub event: fn(paging::Passage) -> Event,
}

impl Read {
    /// Of a result's files, which may take half of the room for input, as a message's may.
    pub(super) fn of_result(plan: &Plan, state: &State, files: &[FileRef]) -> Self {
        Self {
            hide_id: None,
            files: files.to_vec(),
            is_from_tool: true,
            sizes: paging::sizes(plan, state),
            file_tokens: room(plan, state).input as usize / 2,
            event: Event::FilesRead,
        }
    }
}

/// The run's loop. The first rule that has something to do decides the step.
pub fn next<'a>(plan: &'a Plan, state: &State, now: Millis) -> Step<'a> {
    let outside_a_turn = obey_cancel(state)
        .or_else(|| yield_unless_running(state))
        .or_else(|| retry_or_die(plan, state))
        .or_else(|| fallback::settle_runner(plan, state))
        .or_else(|| run_first_hook(plan, state))
        .or_else(|| describe_tools(plan, state))
        .or_else(|| read_input(plan, state))
        .or_else(|| checkout::check_out(plan, state))
        .or_else(|| checkout::prepare(plan, state));
    if let Some(step) = outside_a_turn {
        return step;
    }
    let Some(turn) = InTurn::of(plan, state, now) else { return open_turn(plan, state, 0) };
    turn.refresh_prompts()
        .or_else(|| turn.run_calls())
        .or_else(|| turn.judge_reply())
        .or_else(|| round_hooks::after_round(plan, state))
        .or_else(|| turn.open_next_turn())
        .or_else(|| turn.inject_message())
        .or_else(|| turn.check_goal_or_complete())
        .or_else(|| turn.look_up_cache())
        .or_else(|| turn.enforce_limits())
        .or_else(|| turn.launch_harness())
        .unwrap_or_else(|| turn.call_model())
}

fn obey_cancel<'a>(state: &State) -> Option<Step<'a>> {
    if !state.is_cancelling || state.status.has_ended() {
        return None;
    }
    if state.is_launched() {
        return Some(Step::RecoverLaunch);
    }
    Some(Step::Record(Event::Cancelled { was_dead: false }))
}

fn yield_unless_running<'a>(state: &State) -> Option<Step<'a>> {
    (state.status != Status::Running).then_some(Step::Yield)
}

fn retry_or_die<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let failure = state.failure.as_ref()?;
    let retries = failure.reason.is_retried() && state.failures_in_a_row < plan.max_attempts;
    Some(if retries { Step::Retry } else { Step::DeadLetter(failure.clone()) })
}

fn run_first_hook<'a>(plan: &'a Plan, state: &State) -> Option<Step<'a>> {
    if state.ran_pre_run_hook || !state.may(SideEffect::Hook) {
        return None;
    }
    plan.agent.hooks.get(&Hook::PreRun).map(Step::RunHook)
}

fn describe_tools<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let is_due = state.described.is_none()
        && !state.is_on_harness()
        && plan.agent.tools.values().any(|tool| matches!(tool.action, Action::Mcp(_)));
    is_due.then_some(Step::DescribeTools)
}

fn read_input<'a>(plan: &Plan, state: &State) -> Option<Step<'a>> {
    let agent = &plan.agent;
    match state.input_hide() {
        _ if state.input.is_some() => None,
        None if state.group.is_some() => Some(Step::AssembleGroup),
        hide_id if hide_id.is_some() || !state.input_files().is_empty() => Some(Step::Read(Read {
            hide_id: hide_id.cloned(),
            files: state.input_files().to_vec(),
            is_from_tool: false,
            sizes: for_runner(state, paging::input_sizes(plan, state), LARGEST_PROMPTED_INPUT),
            // The rest is for the prompts and a page of text.
            file_tokens: room(plan, state).input as usize * 2 / 3,
            event: Event::InputRead,
        })),
        None if agent.turns.is_empty() => {
            let detail = format!(
                "the item has no `hide` or `hide_id`, and the agent {} has no turns; for another system's messages, give the curing an `item` block",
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

fn open_turn<'a>(plan: &Plan, state: &State, index: usize) -> Step<'a> {
    Step::Record(Spec::of(plan, state, index).open(false))
}

/// What the rules within a turn decide from.
struct InTurn<'a, 's> {
    plan: &'a Plan,
    state: &'s State,
    turn: &'s Turn,
    spec: Spec<'s>,
    now: Millis,
}

impl<'a: 's, 's> InTurn<'a, 's> {
    /// `None` before the first turn.
    fn of(plan: &'a Plan, state: &'s State, now: Millis) -> Option<Self> {
        let turn = state.turn.as_ref()?;
        Some(Self { plan, state, turn, spec: Spec::of(plan, state, turn.index), now })
    }

    fn refresh_prompts(&self) -> Option<Step<'a>> {
        self.turn.stale_prompts.then(|| Step::Record(self.spec.open(true)))
    }

    fn run_calls(&self) -> Option<Step<'a>> {
        let batch = self.state.batch.as_ref()?;
        Some(calls::next(self.plan, self.state, self.turn, batch, self.now))
    }

    fn judge_reply(&self) -> Option<Step<'a>> {
        let pending = self.turn.reply.as_ref()?;
        let verdict = if self.state.is_on_harness() {
            fallback::judge(self.plan, &self.spec, pending)
        } else {
            reply::judge(self.plan, self.state, self.turn, pending)
        };
        Some(Step::Record(verdict))
    }

    fn open_next_turn(&self) -> Option<Step<'a>> {
        let is_due = self.turn.answer.is_some() && !self.spec.is_last();
        is_due.then(|| open_turn(self.plan, self.state, self.turn.index + 1))
    }

    fn inject_message(&self) -> Option<Step<'a>> {
        let Self { plan, state, turn, .. } = *self;
        // A message would be dropped with a reading turn's page, or would split an answer being continued.
        if turn.answer.is_none() && (turn.reading || !turn.fragments.is_empty()) {
            return None;
        }
        let message = state.messages.get(state.injected)?;
        Some(Step::Read(Read {
            hide_id: Some(message.hide_id.clone()),
            files: message.files.clone(),
            is_from_tool: false,
            file_tokens: room(plan, state).input as usize / 2,
            sizes: for_runner(state, paging::sizes(plan, state), LARGEST_PROMPTED_MESSAGE),
            event: Event::MessageInjected,
        }))
    }

    fn check_goal_or_complete(&self) -> Option<Step<'a>> {
        let Self { plan, state, turn, .. } = *self;
        let answer = turn.answer.as_ref()?;
        let answer = match plan.agent.output_schema {
            Some(_) => reply::json_in(answer).into(),
            None => answer.clone(),
        };
        if state.out_of_rounds {
            return Some(Step::Complete { answer, stop_reason: Reason::MaxIterations });
        }
        let open_goal = if state.goal_met { None } else { plan.agent.goal.as_ref() };
        Some(match open_goal.map(|goal| &goal.test) {
            Some(GoalTest::Command(command)) if state.may(SideEffect::GoalCommand) => {
                Step::CheckGoal { command, answer }
            }
            Some(GoalTest::Schema(schema)) => {
                Step::Record(reply::goal_checked(plan, reply::check_json(schema, &answer)))
            }
            _ => Step::Complete { answer, stop_reason: Reason::Completed },
        })
    }

    fn look_up_cache(&self) -> Option<Step<'a>> {
        let state = self.state;
        let stands_alone =
            state.item.conversation_id.is_none() && state.messages.is_empty() && state.replies == 0;
        let is_due = self.plan.agent.cache_ttl.is_some()
            && state.cache == Cache::Unasked
            && stands_alone
            && state.may(SideEffect::Cache);
        is_due.then(|| Step::LookUpCache { last_turn: self.spec.last_index() })
    }

    fn enforce_limits(&self) -> Option<Step<'a>> {
        fallback::past_goal_checks(self.state, &self.spec, self.turn)
            .or_else(|| past_rounds(self.plan, &self.spec, self.turn))
            .or_else(|| past_limits(self.plan, self.state, self.now))
            .map(Step::Record)
    }

    fn launch_harness(&self) -> Option<Step<'a>> {
        if !self.state.is_on_harness() {
            return None;
        }
        let harness = self.plan.agent.harness.as_ref()?;
        let launch = launch::launch(self.plan, harness, self.state, &self.spec, self.now);
        Some(Step::Launch(Box::new(launch)))
    }

    fn call_model(&self) -> Step<'a> {
        match request(self.plan, self.state) {
            Ok(request) => round_hooks::before_model(self.plan, self.state, &request)
                .unwrap_or_else(|| Step::CallModel(Box::new(request))),
            Err(cause) => Step::Record(Event::failed(Reason::TooLarge, cause)),
        }
    }
}
