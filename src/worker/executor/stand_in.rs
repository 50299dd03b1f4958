//! A trial's steps. Each that would reach outside is answered from the stubs, or stops the trial.

use std::sync::Arc;

use super::driver::{Driver, Result};
use super::stage::{Halt, Stage};
use super::stubs::{FollowUp, Stubs};
use crate::config::{Action, Command, Hook};
use crate::run::{
    self, Call, Changes, ChildCall, Dispatch, Event, LaunchReport, NO_CALLBACK, Outcome, Reason,
    Status, Step, Subject, WaitEnd, WaitKind, Work,
};
use crate::store::NewHide;
use crate::system::clock::{self, Millis};
use crate::system::lock::lock;
use crate::tool::{self, Site};

impl<'a> Driver<'a> {
    /// Takes the step, or gives it back if it needs only the store or a model. There is no `_` arm,
    /// so a new kind of step has to be decided here.
    pub async fn stand_in(&mut self, stage: &Stage, step: Step<'a>) -> Result<Option<Step<'a>>> {
        let state = &self.writer.state;
        if stage.why_halted().is_some() && state.status == Status::Running {
            self.writer.record(Event::Cancelled { was_dead: false });
            return Ok(None);
        }
        if self.follow_up(stage, &step) {
            return Ok(None);
        }
        match step {
            Step::Record(asked @ Event::ApprovalAsked { index, .. }) => {
                return Ok(self.rule_on(stage, asked, index));
            }
            Step::Yield if self.writer.state.status == Status::Parked => {
                let state = &self.writer.state;
                let index =
                    state.awaited_approval().map(|(index, _)| index).or(state.parked_call());
                stage.halt(Halt::Parked(index.map(|index| self.call_at(index))));
                return Ok(Some(step));
            }
            Step::Record(Event::WaitOpened { subject, kind, deadline: Some(deadline), .. }) => {
                self.pass_time(stage, subject, kind, deadline);
            }
            Step::StartChild(call) => return self.answer_for_child(stage, call).await,
            Step::CallModel(_) if stage.purse.is_empty() => stage.halt(Halt::Spent),
            Step::Record(_)
            | Step::Retry
            | Step::Complete { .. }
            | Step::DeadLetter(_)
            | Step::Yield
            | Step::Read(_)
            | Step::AssembleGroup
            | Step::LookUpCache { .. }
            | Step::CallModel(_) => return Ok(Some(step)),

            Step::RunHook(_) => self.skip_hook(Hook::PreRun),
            Step::RunRoundHook { hook, .. } => self.skip_hook(hook),
            Step::JudgeCalls { .. } => self.judge_from_stubs(stage),
            Step::CheckOut { .. } => {
                self.check_out_nothing(stage);
                self.writer.commit().await?;
            }
            Step::Prepare(_) => self.writer.record(Event::Prepared { error: None }),
            Step::DescribeTools => self.describe_from_lists(stage).await,
            Step::Dispatch(calls) => self.answer_calls(stage, calls).await?,
            Step::CheckGoal { command, answer } => self.answer_goal(stage, command, answer).await,
            Step::Launch(_) => self.answer_launch(stage),
            // Only a real checkout or launch leaves one of these to do.
            Step::SaveChanges | Step::RecoverLaunch => {
                let failure = run::Failure::new(Reason::Error, "a trial cannot take this step");
                return Ok(Some(Step::DeadLetter(failure)));
            }
        }
        Ok(None)
    }

    /// Says whether a message has joined the run, so that the step is to be decided again.
    fn follow_up(&mut self, stage: &Stage, step: &Step) -> bool {
        let replies = self.writer.state.replies();
        let is_due = |after: Option<u32>| match step {
            Step::CallModel(_) | Step::Launch(_) => after.is_some_and(|after| after <= replies),
            Step::CheckGoal { .. } => after.is_none_or(|after| after <= replies),
            _ => matches!(step, Step::Complete { .. }),
        };
        let due = self.take_follow_up(stage, |next| is_due(next.after));
        due.map(|due| self.writer.record(Event::MessageReceived(due.message))).is_some()
    }

    /// A child gets none of its parent's.
    fn take_follow_up(
        &self,
        stage: &Stage,
        is_due: impl FnOnce(&FollowUp) -> bool,
    ) -> Option<FollowUp> {
        let is_root = self.writer.state.parent.is_none();
        let follow_ups = &mut stage.stubs().follow_ups;
        if is_root && is_due(follow_ups.front()?) { follow_ups.pop_front() } else { None }
    }

    /// Opens a wait and ends it, which moves the trial's clock on to its end.
    fn pass_time(&mut self, stage: &Stage, subject: Subject, kind: WaitKind, mut end: Millis) {
        let replies = self.writer.state.replies();
        let wakes = |next: &FollowUp| {
            let is_due = next.after.is_none_or(|after| after <= replies);
            kind == WaitKind::Sleep && (is_due || next.at.is_some_and(|at| at <= end))
        };
        let mut cause = WaitEnd::Deadline;
        if let Some(FollowUp { at, message, .. }) = self.take_follow_up(stage, wakes) {
            end = end.min(at.unwrap_or_default());
            cause = WaitEnd::Message;
            self.writer.record(Event::MessageReceived(message));
        }
        let deadline = Some(end);
        self.writer.record(Event::WaitOpened {
            subject: subject.clone(),
            kind,
            deadline,
            child: None,
        });
        self.writer.record(Event::WaitEnded { subject, cause });
    }

    /// With no stub, the child runs in the same trial.
    async fn answer_for_child(
        &mut self,
        stage: &Stage,
        child: ChildCall<'a>,
    ) -> Result<Option<Step<'a>>> {
        let ChildCall { index, effect, .. } = child;
        let call = self.call_at(index);
        let stub = stage
            .stubs()
            .results
            .take_for(&self.writer.state.task(), [&run::signature(&call), &call.name]);
        let Some(outcome) = stub else { return Ok(Some(Step::StartChild(child))) };
        self.writer.record(Event::ToolStarted { index, effect });
        self.writer.record_outcome(self.plan, index, outcome);
        self.writer.commit().await.map(|()| None)
    }

    fn call_at(&self, index: usize) -> Call {
        let found = self.writer.state.open_calls().find(|(position, _)| *position == index);
        found.map(|(_, call)| call.clone()).unwrap_or_default()
    }

    /// With no ruling, the run parks as it would.
    fn rule_on(&mut self, stage: &Stage, asked: Event, index: usize) -> Option<Step<'a>> {
        let call = self.call_at(index);
        let task = self.writer.state.task();
        let Some(ruling) =
            stage.stubs().rulings.take_for(&task, [&run::signature(&call), &call.name])
        else {
            return Some(Step::Record(asked));
        };
        self.writer.record(asked);
        self.writer.record(ruling.on(index));
        self.record_start();
        None
    }

    fn skip_hook(&mut self, hook: Hook) {
        self.writer.record(Event::HookFinished { hook, error: None });
    }

    fn judge_from_stubs(&mut self, stage: &Stage) {
        let state = &self.writer.state;
        if stage.stubs().with_new_policy.contains(&self.plan.agent.name) {
            return stage.halt(Halt::Policy);
        }
        let verdict = stage
            .stubs()
            .rejections
            .take_for(&state.task(), [&state.batch_signature(), Stubs::ANY]);
        self.writer.record(Event::CallsJudged { rejection: verdict.flatten() });
    }

    /// Only routes read a checkout's changes, so they are all there from the start.
    fn check_out_nothing(&mut self, stage: &Stage) {
        let stubs = stage.stubs();
        let commit = stubs.commit.clone();
        self.writer.record(Event::CheckedOut { commit, id: String::new(), tree: String::new() });
        if !stubs.changed_files.is_empty() {
            let patch = NewHide::of_text(stubs.changed_files.join("\n"), Some("patch".into()));
            self.writer.record(Event::ChangesSaved(Changes {
                tree: String::new(),
                patch: Some(patch.id.clone()),
                files: Some(stubs.changed_files.clone()),
            }));
            self.writer.attachments.hides.push(patch);
        }
    }

    async fn describe_from_lists(&mut self, stage: &Stage) {
        let agent = &self.plan.agent;
        let known = stage.stubs().described.get(&agent.name).cloned();
        if let Some(tools) = known {
            return self.writer.record(Event::ToolsDescribed { tools });
        }
        let mut listed = Vec::new();
        for (name, tool) in &agent.tools {
            let Action::Mcp(tool) = &tool.action else { continue };
            match stage.list_tools(name, tool).await {
                Ok(found) => listed.push((name, tool, found)),
                Err(halt) => return stage.halt(halt),
            }
        }
        self.record_listed(listed);
    }

    async fn answer_calls(&mut self, stage: &Stage, calls: Vec<Dispatch<'a>>) -> Result {
        for dispatch in calls {
            let Dispatch { index, effect, .. } = dispatch;
            let outcome = match self.answer_call(stage, &dispatch).await? {
                Ok(outcome) => outcome,
                Err(halt) => {
                    stage.halt(halt);
                    break;
                }
            };
            self.writer.record(Event::ToolStarted { index, effect });
            match (dispatch.work.tool().and_then(|tool| tool.callback), &outcome) {
                (Some(_), Outcome::Done(_) | Outcome::WithFiles(..)) => {
                    self.writer.answer_wait(self.plan, index, WaitEnd::Answer, outcome);
                }
                (Some(patience), Outcome::Unknown(cause)) if cause == NO_CALLBACK => {
                    let now = self.writer.state.staged_time(self.plan).unwrap_or_default();
                    let end = now + clock::millis(patience);
                    self.pass_time(stage, Subject::Call(index), WaitKind::Callback, end);
                }
                (_, Outcome::Unknown(_)) => {
                    lock(&stage.unanswered).insert(dispatch.idempotency_key, outcome.clone());
                    self.writer.record_outcome(self.plan, index, outcome);
                }
                _ => self.writer.record_outcome(self.plan, index, outcome),
            }
        }
        // A result that was stored apart can be paged only once it is on disk.
        self.writer.commit().await
    }

    async fn answer_call(
        &self,
        stage: &Stage,
        dispatch: &Dispatch<'a>,
    ) -> Result<std::result::Result<Outcome, Halt>> {
        let Dispatch { index, name, idempotency_key, effect, work } = dispatch;
        let (tool, arguments, values) = match work {
            Work::Paging(paging) => return Ok(Ok(self.executor.hides.page(paging).await?)),
            Work::Tool { tool, arguments, values } => (tool, arguments, values),
        };
        let call = self.call_at(*index);
        let unanswered = lock(&stage.unanswered).get(idempotency_key).cloned();
        let stub = || {
            stage
                .stubs()
                .results
                .take_for(&self.writer.state.task(), [&run::signature(&call), name])
        };
        if let Some(outcome) = unanswered.or_else(stub) {
            return Ok(Ok(outcome));
        }
        let live = tool::Call {
            name,
            tool,
            effect: *effect,
            arguments,
            values: values.as_ref().unwrap_or(arguments),
            site: Site::of(self.plan, self.writer.state.id),
            idempotency_key,
            callback: None,
        };
        Ok(match stage.lookout.read(live).await {
            Some(outcome) => outcome.map_err(Halt::Unavailable),
            None => Err(Halt::Call(call)),
        })
    }

    async fn answer_goal(&mut self, stage: &Stage, command: &Command, answer: Arc<str>) {
        let stub = stage.stubs().goals.take([&answer, Stubs::ANY]);
        if let Some(verdict) = stub {
            return self.writer.record(run::goal_checked(self.plan, verdict));
        }
        let record = self.record_with(answer.clone());
        match stage.lookout.check_goal(self.goal_script(command, &record)).await {
            Some(outcome) => self.record_goal(outcome),
            None => stage.halt(Halt::Goal(answer)),
        }
    }

    fn answer_launch(&mut self, stage: &Stage) {
        let state = &self.writer.state;
        let runner = state.delegation.current;
        let stub = stage.stubs().launches.take([&state.launch_signature(self.plan), Stubs::ANY]);
        let Some((outcome, usage)) = stub else { return stage.halt(Halt::Launch(runner.as_str())) };
        let effects = Default::default();
        let report =
            LaunchReport { runner, outcome, model: None, usage, effects, transcript: None };
        self.writer.record(Event::RunnerLaunched { runner, conversation: None });
        self.writer.record(Event::RunnerEnded(Box::new(report)));
    }
}
