//! Drives one run: asks the loop for the next step, performs it, and records what came of it.
//!
//! Everything decided so far is committed before each outside effect.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use super::Worker;
use super::journal::{Journal, Stop};
use super::line::ReadyRun;
use crate::config::Plan;
use crate::provider::Slot;
use crate::run::{self, Event, Failure, Reason, State, Status, Step, Suspicion};
use crate::system::clock::{self, Millis};
use crate::system::retry;
use crate::telemetry::logs::run_log;
use crate::telemetry::metrics;

/// How often a run looks whether the one before it in its conversation has been cancelled yet.
const EARLIER_RUN_POLL_MILLIS: Millis = 200;

/// How a driver left its run.
pub enum DriveOutcome {
    Until(Millis),
    Panicked,
    /// It ended, waits for a person, or waits for the next start.
    ForGood,
}

pub type Result<T = ()> = std::result::Result<T, Stop>;

pub struct Driver<'a> {
    pub worker: &'a Arc<Worker>,
    pub plan: &'a Plan,
    pub journal: Journal<'a>,
    /// What the wait for a provider ended in, for the next model call to use.
    pub reserved: Option<std::result::Result<Slot, String>>,
    /// The same for a harness, and when its wait may end.
    pub runner_slot: Option<OwnedSemaphorePermit>,
    pub runner_due: Option<Millis>,
    alone: Option<RwLockWriteGuard<'a, ()>>,
    /// One of its queue's `concurrency`.
    slot: Option<OwnedSemaphorePermit>,
    pub input: Option<Vec<u8>>,
    /// Fires when the run is cancelled, or the drain's deadline passes.
    pub interrupt: &'a CancellationToken,
}

pub async fn drive(
    worker: &Arc<Worker>,
    ticket: ReadyRun,
    slot: OwnedSemaphorePermit,
) -> Result<DriveOutcome> {
    let interrupt = worker.interrupts.register(ticket.run, &worker.halted);
    // Boxed, or this future would keep room for it beside the journal's.
    let mut state = match ticket.state {
        Some(state) => state,
        None => Box::new(worker.load(ticket.run).await?),
    };
    let is_due = state.wake_at.is_none_or(|wake_at| wake_at <= clock::now());
    if !Status::ACTIVE.contains(&state.status) || !is_due || state.is_gathering() {
        return Ok(left(&state));
    }
    if worker.awaits_earlier_run(&state).await? {
        return Ok(DriveOutcome::Until(clock::now() + EARLIER_RUN_POLL_MILLIS));
    }
    worker.recall_conversation(&mut state).await?;
    let plan = worker.plans.get(&*worker.store, &state.plan).await?;
    let mut driver = Driver {
        worker,
        plan: &plan,
        journal: Journal::new(worker, *{ state }),
        reserved: None,
        runner_slot: None,
        runner_due: None,
        alone: None,
        slot: Some(slot),
        input: ticket.input,
        interrupt: &interrupt.token,
    };
    driver.claim(ticket.is_resumed).await?;
    loop {
        while driver.step().await? {}
        driver.alone = None;
        if !driver.goes_on_after_waiting().await {
            return Ok(left(&driver.journal.state));
        }
        driver.claim(false).await?;
    }
}

fn left(state: &State) -> DriveOutcome {
    match state.status {
        Status::Queued => DriveOutcome::Until(0),
        _ => state.wake_at.map_or(DriveOutcome::ForGood, DriveOutcome::Until),
    }
}

impl<'a> Driver<'a> {
    async fn claim(&mut self, is_resumed: bool) -> Result {
        let state = &self.journal.state;
        let was_running = state.status == Status::Running;
        if is_resumed {
            metrics::RUNS_RESUMED.add([state.checkpoint.as_str()], 1);
            run_log!(info, state, checkpoint = state.checkpoint.as_str(), "resumed");
        }
        match state.suspicion() {
            Suspicion::None => {}
            Suspicion::RunAlone => {
                run_log!(warn, state, "running alone, after repeated crashes");
                self.alone =
                    self.worker.draining.run_until_cancelled(self.worker.isolation.write()).await;
                if self.alone.is_none() {
                    return Err(Stop::ClaimLost);
                }
            }
            Suspicion::CrashLoop => {
                let failure = Failure::new(
                    Reason::CrashLoop,
                    "the daemon crashed again and again while this run executed alone",
                );
                while !self.journal.state.status.has_ended() {
                    self.journal.dead_letter(self.plan, failure.clone()).await?;
                    self.journal.commit().await?;
                }
                return Ok(());
            }
        }
        self.start();
        // A crash in the very first steps must be counted too.
        if is_resumed || was_running { self.journal.commit().await } else { Ok(()) }
    }

    /// An interrupted wait goes on to a claim, which finds out what has become of the run.
    async fn goes_on_after_waiting(&mut self) -> bool {
        let waited = self.interrupt.run_until_cancelled(self.outwait_provider()).await;
        waited
            .unwrap_or(self.journal.state.awaited.is_some() && !self.worker.draining.is_cancelled())
    }

    fn start(&mut self) {
        self.journal.record(Event::Started {
            owner: self.worker.owner.clone(),
            alone: self.alone.is_some(),
        });
    }

    /// Takes one step, and says whether there are more.
    async fn step(&mut self) -> Result<bool> {
        let turn = self.wait_for_suspects().await?;
        self.journal.note_outage();
        match run::next(self.plan, &self.journal.state, clock::now()) {
            Step::Record(asked @ Event::ApprovalAsked { .. }) => {
                self.journal.ask_for_approval(self.plan, asked)
            }
            Step::Record(event) => self.journal.record(event),
            Step::Retry => {
                let delay =
                    retry::delay(self.plan.retry_delay, self.journal.state.failures_in_a_row);
                self.journal
                    .record(Event::RetryScheduled { until: clock::now() + clock::millis(delay) });
            }
            Step::Complete { answer, stop_reason } => {
                self.journal.complete(self.plan, answer, stop_reason)
            }
            Step::DeadLetter(failure) => self.journal.dead_letter(self.plan, failure).await?,
            Step::Yield => return self.rest().await,
            Step::RecoverLaunch => Box::pin(self.salvage()).await?,
            _ if self.worker.draining.is_cancelled() => self.journal.record(Event::Released),
            step if step.starts_work() && self.is_paused() => self.journal.record(Event::Released),
            step if step.depends_on_window() && self.can_learn_window() => {
                Box::pin(self.learn_window()).await?
            }
            Step::Read(read) => self.read(read).await?,
            Step::LookUpCache { last_turn } => self.look_up_cache(last_turn).await?,
            Step::CallModel(request) => self.call_model(&request).await?,
            Step::Launch(launch) => {
                // It can take an hour, and a suspect that waited for it would hold up every run.
                drop(turn);
                self.journal.commit().await?;
                Box::pin(self.launch(&launch)).await?
            }
            Step::Dispatch(calls) => self.dispatch(calls).await?,
            Step::AssembleGroup => {
                let members = self.journal.state.members().cloned().collect();
                self.journal.record(Box::pin(self.worker.assemble_group(members)).await?)
            }
            Step::DescribeTools => Box::pin(self.describe_tools()).await?,
            Step::RunHook(command) => Box::pin(self.run_pre_run_hook(command)).await?,
            Step::CheckGoal { command, answer } => {
                Box::pin(self.check_goal(command, answer)).await?
            }
        }
        Ok(true)
    }

    pub fn is_paused(&self) -> bool {
        self.worker.gates.get(&self.journal.state.queue).is_some_and(|gate| gate.is_paused())
    }

    /// An ending needs no slot, so the next run starts in the same commit.
    async fn rest(&mut self) -> Result<bool> {
        let spare = self.slot.take_if(|_| self.journal.state.status.has_ended());
        tokio::join!(biased; self.journal.commit(), async { drop(spare) }).0?;
        if self.journal.state.is_cancelling && !self.journal.state.status.has_ended() {
            return Ok(true);
        }
        // A message that raced the ending reopens the run, which then waits for another slot.
        let is_reopened = self.journal.state.status == Status::Running;
        if is_reopened && self.slot.is_none() {
            self.journal.record(Event::Released);
        }
        Ok(is_reopened)
    }

    pub fn stop_running_alone_if_cleared(&mut self) {
        self.alone.take_if(|_| !self.journal.state.is_alone());
    }

    /// While a suspect runs alone, the others let go, so that neither its time nor its crash is theirs.
    async fn wait_for_suspects(&mut self) -> Result<Option<RwLockReadGuard<'a, ()>>> {
        self.stop_running_alone_if_cleared();
        if self.alone.is_some() || self.journal.state.status != Status::Running {
            return Ok(None);
        }
        if let Ok(turn) = self.worker.isolation.try_read() {
            return Ok(Some(turn));
        }
        self.journal.record(Event::Released);
        self.journal.commit().await?;
        let turn = self.worker.draining.run_until_cancelled(self.worker.isolation.read()).await;
        if turn.is_some() {
            self.start();
        }
        Ok(turn)
    }

    /// Commits, and then performs the effect. If it is cut short, the run is released.
    pub async fn perform<T>(&mut self, effect: impl Future<Output = T>) -> Result<Option<T>> {
        self.journal.commit().await?;
        if self.journal.state.is_cancelling {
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
            self.journal.record(Event::Released);
        }
        outcome
    }
}
