//! Drives one run: asks the loop for the next step, performs it, and records what came of it.
//!
//! Everything decided so far is committed before each outside effect.
//!
//! A run's task is as large as its largest step for as long as it lives, so large steps are boxed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{OwnedSemaphorePermit, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use super::Executor;
use super::tool_waits::ToolWaits;
use crate::config::{Hook, Plan};
use crate::provider::Slot;
use crate::run::{self, Event, Failure, Reason, RunId, State, Status, Step, Suspicion, Wait};
use crate::system::clock::{self, Millis};
use crate::system::in_flight::{self, Share};
use crate::system::retry;
use crate::telemetry::logs::run_log;
use crate::telemetry::metrics;
use crate::worker::journal::{RunWriter, Stop};

pub type Result<T = ()> = std::result::Result<T, Stop>;

pub struct Driver<'a> {
    pub executor: &'a Executor,
    pub plan: &'a Plan,
    pub writer: RunWriter<'a>,
    /// What the wait for a provider ended in, for the next model call to use.
    pub reserved: Option<std::result::Result<Slot, String>>,
    /// The same for a harness, and when its wait may end, in steady time.
    pub runner_slot: Option<OwnedSemaphorePermit>,
    pub runner_due: Option<Millis>,
    pub tool_waits: ToolWaits,
    alone: Option<RwLockWriteGuard<'a, ()>>,
    /// One of the queue's `concurrency`.
    slot: Option<OwnedSemaphorePermit>,
    pub endings: Option<UnboundedSender<RunId>>,
    /// For its payloads.
    pub share: Share,
    /// It gave its share up to wait, and could not have it back at once.
    pub lacks_memory: bool,
    pub input: Option<Vec<u8>>,
    /// The run's folder is known to be as the journal says.
    pub has_checkout: bool,
    /// Why the last try to store its changes failed.
    pub unsaved_cause: Option<String>,
    pub interrupt: &'a CancellationToken,
}

impl<'a> Driver<'a> {
    pub fn new(
        executor: &'a Executor,
        plan: &'a Plan,
        state: State,
        slot: OwnedSemaphorePermit,
        input: Option<Vec<u8>>,
        interrupt: &'a CancellationToken,
    ) -> Self {
        Self {
            executor,
            plan,
            writer: executor.journals.writer(state),
            reserved: None,
            runner_slot: None,
            runner_due: None,
            tool_waits: ToolWaits::default(),
            alone: None,
            slot: Some(slot),
            endings: None,
            share: Share::default(),
            lacks_memory: false,
            input,
            has_checkout: false,
            unsaved_cause: None,
            interrupt,
        }
    }

    pub async fn run(&mut self, is_resumed: bool) -> Result {
        self.claim(is_resumed).await?;
        loop {
            while self.step().await? {}
            self.alone = None;
            let bytes_let_go = self.let_go_of_payloads();
            if !Box::pin(self.goes_on_after_waiting()).await
                || !Box::pin(self.take_back_payloads(bytes_let_go)).await?
            {
                return Ok(());
            }
            self.claim(false).await?;
        }
    }

    /// Takes one step, and says whether there are more.
    async fn step(&mut self) -> Result<bool> {
        let shared_isolation = self.wait_for_suspects().await?;
        let now = self.writer.now();
        let mut step = run::next(self.plan, &self.writer.state, now);
        if step.spends() && self.writer.state.has_budget_above() {
            let looking = Box::pin(self.executor.journals.past_budget_above(&self.writer.state));
            step = looking.await?.map_or(step, Step::Record);
        }
        if matches!(step, Step::CallModel(_) | Step::Launch(_))
            && self.has_budgets()
            && Box::pin(self.heed_budgets()).await?
        {
            return Ok(true);
        }
        if let Some(stage) = self.executor.effects.stage() {
            let Some(real) = Box::pin(self.stand_in(stage, step)).await? else { return Ok(true) };
            step = real;
        }
        match step {
            Step::Record(asked @ Event::ApprovalAsked { .. }) => {
                self.writer.ask_for_approval(self.plan, asked)
            }
            Step::Record(event) => self.writer.record(event),
            Step::Retry => self.schedule_retry(),
            Step::Complete { answer, stop_reason } => self.complete(answer, stop_reason).await?,
            Step::DeadLetter(failure) => self.writer.dead_letter(self.plan, failure).await?,
            Step::Yield => return self.commit_and_yield().await,
            Step::RecoverLaunch => Box::pin(self.recover_launch()).await?,

            // A drain holds back every step below, and a pause those that start work.
            _ if self.draining().is_cancelled() => self.writer.record(Event::Released),
            step if step.starts_work() && self.is_paused() => self.writer.record(Event::Released),
            step if step.depends_on_window() && self.can_learn_window() => {
                Box::pin(self.learn_window()).await?
            }
            step if step.needs_checkout() && self.lacks_checkout() => {
                Box::pin(self.reopen_checkout()).await?
            }

            Step::Read(read) => Box::pin(self.read(read)).await?,
            Step::LookUpCache { last_turn } => self.look_up_cache(last_turn).await?,
            Step::CallModel(request) => self.call_model(&request).await?,
            Step::Dispatch(calls) => self.dispatch(calls).await?,
            Step::StartChild(call) => Box::pin(self.start_child(call)).await?,
            Step::AssembleGroup => Box::pin(self.assemble_group()).await?,
            Step::DescribeTools => Box::pin(self.describe_tools()).await?,
            Step::RunHook(command) => Box::pin(self.run_hook(Hook::PreRun, command, None)).await?,
            Step::RunRoundHook { hook, command, round } => {
                Box::pin(self.run_hook(hook, command, Some(round))).await?
            }
            Step::JudgeCalls { command, round } => {
                Box::pin(self.judge_calls(command, round)).await?
            }
            Step::CheckOut { reference } => Box::pin(self.check_out(&reference)).await?,
            Step::SaveChanges => Box::pin(self.save_changes_or_fail()).await?,
            Step::Prepare(command) => Box::pin(self.run_prepare(command)).await?,
            Step::CheckGoal { command, answer } => {
                Box::pin(self.check_goal(command, answer)).await?
            }
            Step::Launch(launch) => {
                // A launch can take an hour, and a suspect that waited for it would hold up every run.
                drop(shared_isolation);
                self.writer.commit().await?;
                Box::pin(self.launch(&launch)).await?
            }
        }
        Ok(true)
    }

    fn has_budgets(&self) -> bool {
        self.executor.budgets.bear_on(&self.writer.state)
    }

    /// Comes before a call that costs money, and says whether the step must be decided again.
    async fn heed_budgets(&mut self) -> Result<bool> {
        if self.writer.has_pending_reply() {
            return self.writer.commit().await.map(|()| true);
        }
        let is_capped = self.executor.budgets.cap_on(&self.writer.state).await?.is_some();
        if is_capped {
            self.writer.record(Event::Released);
        }
        Ok(is_capped)
    }

    async fn complete(&mut self, answer: Arc<str>, stop_reason: Reason) -> Result {
        let patch = if self.plan.sends_patch() {
            Box::pin(self.executor.hides.patch_of(&self.writer.state)).await?
        } else {
            None
        };
        self.writer.complete(self.plan, answer, patch.as_deref(), stop_reason);
        Ok(())
    }

    async fn claim(&mut self, is_resumed: bool) -> Result {
        let state = &self.writer.state;
        let was_running = state.status == Status::Running;
        if is_resumed {
            metrics::RUNS_RESUMED.add([state.checkpoint.as_str()], 1);
            run_log!(info, state, checkpoint = state.checkpoint.as_str(), "resumed");
        }
        match state.suspicion() {
            Suspicion::None => {}
            Suspicion::RunAlone => {
                run_log!(warn, state, "running alone, after repeated crashes");
                let alone =
                    self.draining().run_until_cancelled(self.executor.isolation.write()).await;
                self.alone = Some(alone.ok_or(Stop::ClaimLost)?);
            }
            Suspicion::CrashLoop => return self.give_up_on_crash_loop().await,
        }
        self.record_start();
        // A crash in the very first steps must be counted too.
        if is_resumed || was_running {
            self.writer.commit().await?;
        }
        Ok(())
    }

    async fn give_up_on_crash_loop(&mut self) -> Result {
        let detail = "the daemon crashed again and again while this run executed alone";
        let failure = Failure::new(Reason::CrashLoop, detail);
        while !self.writer.state.status.has_ended() {
            self.writer.dead_letter(self.plan, failure.clone()).await?;
            self.writer.commit().await?;
        }
        Ok(())
    }

    /// An outage can be long, and other queues need the memory. Returns how many bytes went.
    fn let_go_of_payloads(&mut self) -> usize {
        if !self.share.is_counted() || !self.waits_in_its_slot() {
            return 0;
        }
        let bytes = self.writer.state.payload_bytes();
        self.writer.state.forget_payloads();
        self.share = Share::default();
        bytes
    }

    /// It does not wait, since it holds a slot and a provider's turn that others may need first.
    async fn take_back_payloads(&mut self, bytes: usize) -> Result<bool> {
        if bytes == 0 {
            return Ok(true);
        }
        let Some(share) = in_flight::hold_at_once(bytes) else {
            self.lacks_memory = true;
            return Ok(false);
        };
        self.share = share;
        let journals = &self.executor.journals;
        let mut state = journals.load(self.writer.state.id).await?;
        if state.claim != self.writer.state.claim || state.status.has_ended() {
            return Err(Stop::ClaimLost);
        }
        journals.recall_conversation(&mut state).await?;
        self.writer = journals.writer(state);
        Ok(true)
    }

    /// An interrupted wait goes on to a claim, which finds out what has become of the run.
    async fn goes_on_after_waiting(&mut self) -> bool {
        let interrupt = self.interrupt;
        let wait = async {
            match self.writer.state.wait() {
                Some(Wait::Tool) => self.outwait_tool().await,
                _ => self.outwait_provider().await,
            }
        };
        match interrupt.run_until_cancelled(wait).await {
            Some(goes_on) => goes_on,
            None => self.waits_in_its_slot() && !self.draining().is_cancelled(),
        }
    }

    fn waits_in_its_slot(&self) -> bool {
        matches!(self.writer.state.wait(), Some(Wait::Provider | Wait::Tool))
    }

    pub fn record_start(&mut self) {
        let owner = self.executor.owner.clone();
        self.writer.record(Event::Started { owner, alone: self.alone.is_some() });
    }

    fn schedule_retry(&mut self) {
        let delay = retry::delay(self.plan.retry_delay, self.writer.state.failures_in_a_row);
        self.retry_after(delay);
    }

    pub fn retry_after(&mut self, delay: Duration) {
        let until = self.writer.now() + clock::millis(delay);
        self.writer.record(Event::RetryScheduled { until });
    }

    pub fn draining(&self) -> &'a CancellationToken {
        self.executor.lifecycle.draining()
    }

    pub fn is_paused(&self) -> bool {
        self.executor.queues.is_paused(&self.writer.state.queue)
    }

    /// Says whether a cancel, a message or an answer has given the run more to do after all.
    async fn commit_and_yield(&mut self) -> Result<bool> {
        // An ending needs no slot, so the next run starts in the same commit.
        // Under a budget, the next run must first see what this one has spent.
        let is_spare = self.writer.state.status.has_ended() && !self.has_budgets();
        let spare = if is_spare { self.slot.take() } else { None };
        let run = self.writer.state.id;
        let give_up_slot = async {
            drop(spare);
            if is_spare && let Some(endings) = &self.endings {
                endings.send(run).ok();
            }
        };
        tokio::join!(biased; self.writer.commit(), give_up_slot).0?;
        if self.writer.state.is_cancelling && !self.writer.state.status.has_ended() {
            return Ok(true);
        }
        // A message that raced the ending reopens the run, which then waits for another slot.
        let is_reopened = self.writer.state.status == Status::Running;
        if is_reopened && self.slot.is_none() {
            self.writer.record(Event::Released);
        }
        Ok(is_reopened)
    }

    pub fn stop_running_alone_if_cleared(&mut self) {
        if !self.writer.state.is_alone() {
            self.alone = None;
        }
    }

    /// While a suspect runs alone, the others let go, so that neither its time nor its crash is theirs.
    async fn wait_for_suspects(&mut self) -> Result<Option<RwLockReadGuard<'a, ()>>> {
        self.stop_running_alone_if_cleared();
        if self.alone.is_some() || self.writer.state.status != Status::Running {
            return Ok(None);
        }
        if let Ok(shared) = self.executor.isolation.try_read() {
            return Ok(Some(shared));
        }
        self.writer.record(Event::Released);
        self.writer.commit().await?;
        let shared = self.draining().run_until_cancelled(self.executor.isolation.read()).await;
        if shared.is_some() {
            self.record_start();
        }
        Ok(shared)
    }

    /// Commits, and then performs the effect. If the effect is cut short, the run is released.
    pub async fn perform<T>(&mut self, effect: impl Future<Output = T>) -> Result<Option<T>> {
        self.writer.commit().await?;
        if self.writer.state.is_cancelling {
            return Ok(None);
        }
        Ok(self.await_unless(self.interrupt, effect).await)
    }

    pub async fn await_unless<T>(
        &mut self,
        stop: &CancellationToken,
        effect: impl Future<Output = T>,
    ) -> Option<T> {
        let outcome = stop.run_until_cancelled(effect).await;
        if outcome.is_none() {
            self.has_checkout = false;
            self.writer.record(Event::Released);
        }
        outcome
    }
}
