//! Writing to a run. Events are folded at once, and wait to share the next commit.

use std::sync::Arc;

use super::Worker;
use crate::config::Plan;
use crate::run::{self, Event, Outcome, Reason, RunId, Stamped, State, Status};
use crate::store::{Advance, Append, Attachments, Fence, NewHide, Result, RunHead, StoreError};
use crate::system::clock;

/// An inline hide up to this size waits for its slot in memory.
const CARRIED_INPUT_BYTES: usize = 16 * 1024;

pub struct Journal<'a> {
    pub worker: &'a Arc<Worker>,
    /// With the pending events folded in.
    pub state: State,
    pub with: Attachments,
    pending: Vec<Stamped>,
    /// Where the stored run stands.
    fence: Fence,
    head: HeadKey,
    /// As last seen. See `note_outage`.
    recoveries: u64,
}

/// While none of this changes, neither does the run's head.
#[derive(PartialEq)]
struct HeadKey {
    exists: bool,
    status: Status,
    claim: u32,
    deaths: u32,
    reason: Option<Reason>,
    called_model: bool,
    receipts: usize,
}

impl HeadKey {
    fn of(state: &State) -> Self {
        Self {
            exists: state.seq > 0,
            status: state.status,
            claim: state.claim,
            deaths: state.deaths,
            reason: state.failure.as_ref().map(|failure| failure.reason),
            called_model: state.model_calls > 0,
            receipts: state.delegation.receipts.len(),
        }
    }
}

/// Why a worker stops driving a run.
pub enum Stop {
    /// Another worker has claimed it.
    ClaimLost,
    Store(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl<'a> Journal<'a> {
    pub fn new(worker: &'a Arc<Worker>, state: State) -> Self {
        let fence = Fence { claim: state.claim, seq: state.seq };
        let head = HeadKey::of(&state);
        Self {
            worker,
            state,
            with: Attachments::default(),
            pending: Vec::new(),
            fence,
            head,
            recoveries: worker.recoveries(),
        }
    }

    pub fn record(&mut self, event: Event) {
        self.record_at(event, clock::now());
    }

    pub fn record_at(&mut self, event: Event, at: clock::Millis) {
        self.note_outage();
        let stamped = event.at(at);
        self.state.apply(&stamped);
        self.pending.push(stamped);
    }

    /// Keeps a wait for the store from counting as working time.
    pub fn note_outage(&mut self) {
        let recoveries = self.worker.recoveries();
        if std::mem::replace(&mut self.recoveries, recoveries) != recoveries
            && self.state.status == Status::Running
        {
            self.record(Event::Stalled);
        }
    }

    pub fn record_outcome(&mut self, plan: &Plan, call: usize, outcome: Outcome) {
        let (event, large_result) = run::tool_returned(plan, &self.state, call, outcome);
        self.with
            .hides
            .extend(large_result.map(|text| NewHide::of_text(text, Some("tool_result".into()))));
        self.record(event);
    }

    /// For a writer without the claim. `false` means that the run has changed, and nothing was written.
    pub async fn commit_and_schedule(mut self) -> Result<bool> {
        let input = self.small_input();
        let committed = self.try_commit(false).await?;
        if committed && self.state.status == Status::Queued {
            self.worker.schedule(self.state, input);
        }
        Ok(committed)
    }

    fn small_input(&self) -> Option<Vec<u8>> {
        let hide = self.with.hides.first().filter(|hide| hide.tail.len() <= CARRIED_INPUT_BYTES)?;
        (self.state.item.hide_id.as_ref() == Some(&hide.id)).then(|| hide.tail.clone())
    }

    /// For the run's driver. If a message has arrived meanwhile, the pending events go in behind it,
    /// except for an ending or a model call: that is dropped, to be decided again.
    pub async fn commit(&mut self) -> std::result::Result<(), Stop> {
        while !self.pending.is_empty() && !self.try_commit(true).await? {
            if self.state.status.has_ended() {
                self.pending.pop();
                // A message grants fresh rounds, so running out of them is decided again too.
                self.pending.pop_if(|last| {
                    matches!(&last.event, Event::AttemptFailed(failure) if matches!(failure.reason, Reason::MaxIterations | Reason::RequiredToolMissing))
                });
                (self.with.outbox, self.with.cached) = (Vec::new(), None);
            }
            self.pending.pop_if(|last| matches!(last.event, Event::ModelCalled { .. }));
            self.pending.pop_if(|last| matches!(last.event, Event::FellBack(_)));
            self.state = self.worker.load(self.state.id).await?;
            // If nothing was added, what refused the write is that another daemon holds the run.
            if self.state.claim != self.fence.claim || self.state.seq == self.fence.seq {
                return Err(Stop::ClaimLost);
            }
            if self.state.is_cancelling {
                // These only announce an effect, which must now not follow.
                self.pending.retain(|pending| {
                    !matches!(
                        pending.event,
                        Event::ToolStarted { .. }
                            | Event::RunnerLaunched { .. }
                            | Event::ApprovalAsked { .. }
                    )
                });
                self.with.outbox.clear();
            }
            self.worker.recall_conversation(&mut self.state).await?;
            self.fence.seq = self.state.seq;
            self.pending.iter().for_each(|event| self.state.apply(event));
            // Nobody would come back soon to a run that parks or waits now.
            let rests = matches!(self.state.status, Status::Parked | Status::Waiting);
            if self.state.is_cancelling && rests && !self.state.is_launched() {
                self.record(Event::Cancelled { was_dead: false });
            }
        }
        Ok(())
    }

    async fn try_commit(&mut self, is_driver: bool) -> Result<bool> {
        let head = (self.head != HeadKey::of(&self.state)).then(|| RunHead::of(&self.state));
        let with = Arc::new(std::mem::take(&mut self.with));
        let append = Append {
            run: self.state.id,
            advance: Advance::From { from: self.fence, head, is_driver },
            events: &self.pending,
            with: with.clone(),
        };
        if !self.worker.store.append(append).await? {
            self.with = Arc::unwrap_or_clone(with);
            return Ok(false);
        }
        if crate::store::Timer::of(&self.state).is_some() {
            self.worker.timer_set.notify_one();
        }
        self.head = HeadKey::of(&self.state);
        self.fence = Fence { claim: self.state.claim, seq: self.state.seq };
        self.worker.observe(&self.state, &std::mem::take(&mut self.pending));
        with.outbox.iter().for_each(|(entry, _)| self.worker.deliver(entry));
        Ok(true)
    }
}

impl Worker {
    /// An unknown run has a `seq` of 0.
    pub(super) async fn load(&self, run: RunId) -> Result<State> {
        Ok(State::fold(run, &self.store.journal(run, 0).await?))
    }
}
