//! The fold: how each event changes a run's state.
//!
//! Every part sees every event. The parts for groups, harnesses and askings stand beside their own types.

mod calls;
mod conversation;

use std::mem::take;

use super::event::{Event, Stamped, Unavailability};
use super::message::Reply;
use super::names::{Reason, Status};
use super::paging::{Passage, Readable};
use super::state::{Crashes, State, Tries, Turn};
use crate::system::clock::Millis;

impl State {
    pub fn apply(&mut self, Stamped { at, event, .. }: &Stamped) {
        self.seq += 1;
        let traits = event.traits();
        if self.status == Status::Running && traits.ends_work {
            self.worked += at.saturating_sub(self.updated_at);
        }
        if traits.is_update {
            self.updated_at = *at;
        }
        self.checkpoint = traits.checkpoint.unwrap_or(self.checkpoint);
        self.apply_to_lifecycle(*at, event);
        self.apply_to_hindrances(event);
        self.apply_to_group(event);
        self.apply_to_conversation(event);
        self.apply_to_calls(event);
        self.apply_to_delegation(*at, event);
        self.apply_to_askings(*at, event);
    }

    fn apply_to_lifecycle(&mut self, at: Millis, event: &Event) {
        match event {
            Event::Admitted { queue, item, plan, continues } => {
                *self = Self {
                    queue: queue.clone(),
                    item: item.clone(),
                    plan: plan.clone(),
                    continues: *continues,
                    admitted_at: at,
                    updated_at: at,
                    messages: take(&mut self.messages),
                    seq: self.seq,
                    claim: self.claim,
                    deaths: self.deaths,
                    ..Self::new(self.id)
                };
            }
            Event::Started { owner, alone } => {
                self.crashes = Crashes { is_alone: *alone, ..self.crashes_so_far() };
                (self.status, self.wake_at, self.awaited) = (Status::Running, None, None);
                self.claim += 1;
                self.owner.clone_from(owner);
                self.started_at.get_or_insert(at);
            }
            Event::Released
            | Event::Resolved { .. }
            | Event::ApprovalGranted { .. }
            | Event::ApprovalDenied { .. } => self.status = Status::Queued,
            Event::CancelRequested => self.is_cancelling = true,
            Event::Cancelled { .. } => {
                (self.status, self.stop_reason) = (Status::Cancelled, Some(Reason::Cancelled));
                (self.wake_at, self.awaited) = (None, None);
                // Fences off a worker that is about to take the run up.
                self.claim += 1;
            }
            Event::Forked { fork, plan } => {
                self.redrive(plan);
                (self.fork, self.admitted_at) = (Some(*fork), at);
                (self.usage, self.wake_at, self.awaited) = Default::default();
            }
            Event::DeliveryWithdrawn { id } => {
                self.deliveries.retain(|delivery| delivery.id != *id);
                self.withdrawn.push(id.clone());
            }
            Event::HookFinished { .. } => self.ran_pre_run_hook = true,
            Event::ToolsDescribed { tools } => self.described = Some(tools.clone()),
            Event::AttemptFailed(failure) => {
                self.attempts += 1;
                self.failures_in_a_row += 1;
                self.failure = Some(failure.clone());
            }
            // Each settles a reply. One that itself fails the attempt resets nothing, or a model
            // that always gave such replies would be asked for ever.
            Event::AwaitingTools { .. }
            | Event::ReplyDiscarded { .. }
            | Event::ReplyReturned { .. }
            | Event::TurnClosed { .. } => self.failures_in_a_row = 0,
            Event::RetryScheduled { until } => {
                (self.status, self.wake_at) = (Status::Waiting, Some(*until));
                (self.worked, self.overflows) = (0, 0);
                self.failure = None;
            }
            Event::Parked { .. } | Event::ApprovalAsked { .. } => self.status = Status::Parked,
            Event::Redriven { plan } => self.redrive(plan),
            Event::FinalResponse { artifact, stop_reason, deliveries } => {
                (self.status, self.stop_reason) = (Status::Completed, Some(*stop_reason));
                self.artifact = Some(artifact.clone());
                self.deliveries.clone_from(deliveries);
            }
            Event::DeadLettered { failure, deliveries } => {
                (self.status, self.stop_reason) =
                    (Status::Dead, Some(failure.reason.stop_reason()));
                self.deaths += 1;
                self.failure = Some(failure.clone());
                self.deliveries.clone_from(deliveries);
            }
            _ => {}
        }
    }

    /// What hinders the current step is counted until the run gets past it.
    fn apply_to_hindrances(&mut self, event: &Event) {
        match event {
            Event::ModelUnavailable { refusal, .. } => {
                self.refusals.all += 1;
                self.refusals.throttled += u32::from(*refusal == Unavailability::Throttled);
                self.refusals.doubtful += u32::from(*refusal == Unavailability::Doubtful);
            }
            Event::ProviderAwaited { cause } => {
                (self.status, self.awaited) = (Status::Waiting, Some(cause.clone()))
            }
            Event::FellBack(fallback) => self.fallbacks.push(fallback.clone()),
            Event::AwaitingTools { .. }
            | Event::ModelReplied { .. }
            | Event::ToolFinished(_)
            | Event::AttemptFailed(_) => (self.crashes, self.refusals) = Default::default(),
            _ => {}
        }
    }

    fn redrive(&mut self, plan: &str) {
        let died_of_tool_error =
            self.failure.as_ref().is_some_and(|failure| failure.reason == Reason::ToolError);
        plan.clone_into(&mut self.plan);
        (self.status, self.stop_reason, self.failure) = (Status::Queued, None, None);
        (self.attempts, self.failures_in_a_row, self.worked, self.overflows) = (0, 0, 0, 0);
        (self.spent, self.crashes, self.deliveries, self.is_cancelling) = Default::default();
        (self.described, self.room, self.ran_pre_run_hook) = (None, None, false);
        self.window = None;
        if let Some(turn) = &mut self.turn {
            (turn.rounds, turn.tries, turn.stale_prompts) = (0, Tries::default(), true);
        }
        self.start_over_if_unanswered();
        if let Some(batch) = &mut self.batch {
            // Or the call that was held back for it would end the run again.
            batch.has_skipped_a_change &= !died_of_tool_error;
            batch.calls.iter_mut().for_each(|call| call.redrive(died_of_tool_error));
        }
    }

    fn note_hide(&mut self, passage: &Passage) {
        if let Some(hide) = &passage.hide {
            self.has_paged_hide = true;
            self.readable.insert(hide.id.clone(), Readable::Stored(hide.clone()));
        }
    }

    fn count(&mut self, reply: &Reply) {
        self.usage.add(&reply.usage);
        self.spent.add(&reply.usage);
        self.replies += 1;
        (self.overflows, self.rejected_text) = (0, None);
    }

    fn turn_mut(&mut self) -> &mut Turn {
        self.turn.get_or_insert_default()
    }
}
