//! A run on a command-line harness: what is known of it, and how each event changes that.
//!
//! One launch does the work of all the rounds of a turn. Later turns resume its conversation.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::{Failure, Opening};
use super::message::{Reply, Usage};
use super::names::{Fault, Reason, Status};
use super::state::State;
use super::wording;
use crate::config::Runner;
use crate::data::json::is_default;
use crate::system::clock::Millis;

#[derive(Debug, Default)]
pub struct Delegation {
    pub asked: Runner,
    /// The runner that has the run now.
    pub current: Runner,
    /// The last runner failed, with nowhere to land.
    pub(super) is_stranded: bool,
    pub model: Option<String>,
    pub launches: u32,
    /// The runners whose quota this run has used.
    pub counted: BTreeSet<Runner>,
    pub receipts: Vec<(Millis, Receipt)>,
    /// The hides that hold each launch's event stream.
    pub transcripts: Vec<String>,
    pub(super) is_launched: bool,
    /// A harness has answered a turn, so no reading turn can come first any more.
    pub(super) has_answered: bool,
    pub(super) conversation: Option<Conversation>,
    pub(super) failure: Option<RunnerFailure>,
    pub(super) tools_used: Vec<String>,
    /// Tools that have, or may have, changed things.
    pub(super) effects: BTreeSet<String>,
    /// What whoever goes on is told of those.
    pub(super) notice: Option<String>,
    /// The fallback waits for a person's word.
    pub(super) is_held: bool,
}

/// The harness's own conversation.
#[derive(Debug, Default)]
pub(super) struct Conversation {
    pub id: String,
    /// How many entries of the transcript it is known to hold.
    pub heard: usize,
    pub was_cut_short: bool,
    pub cost_usd: f64,
}

/// Part of the store's format, as are the types below. `detail` is in our words alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RunnerFailure {
    pub reason: Fault,
    pub detail: String,
}

impl RunnerFailure {
    pub fn new(reason: Fault, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub role: String,
    pub asked: Runner,
    #[serde(flatten)]
    pub failure: RunnerFailure,
    /// `None` when there was nowhere to land.
    pub ran: Option<Runner>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaunchReport {
    pub runner: Runner,
    pub outcome: LaunchOutcome,
    pub model: Option<String>,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effects: BTreeSet<String>,
    pub transcript: Option<String>,
}

#[derive(
    Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LaunchOutcome {
    Answered(String),
    Failed(RunnerFailure),
    RateLimited,
    /// The worker stopped.
    Interrupted,
    /// The harness does not know the conversation that it was asked to resume.
    ConversationLost,
}

impl LaunchOutcome {
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

impl Delegation {
    pub(super) fn note_model(&mut self, model: &str) {
        if self.model.as_deref() != Some(model) {
            self.model = Some(model.to_owned());
        }
    }

    /// A turn that clears the transcript also leaves the harness's conversation behind.
    pub(super) fn note_opening(&mut self, opening: &Opening) {
        if opening.clear && !opening.again {
            self.conversation = None;
        }
    }

    pub(super) fn allow_fallback(&mut self, account: Option<&str>) {
        self.is_held = false;
        self.notice = Some(wording::earlier_effects(&self.effects, account));
    }
}

impl State {
    pub fn is_on_harness(&self) -> bool {
        self.delegation.current != Runner::Host
    }

    pub fn is_launched(&self) -> bool {
        self.delegation.is_launched
    }

    pub(super) fn ask_runner(&mut self, runner: Runner) {
        self.delegation.asked = runner;
        self.hand_to(runner);
    }

    pub(super) fn begin_launch(&mut self, runner: Runner, conversation: Option<&str>) {
        self.delegation.is_launched = true;
        self.delegation.launches += 1;
        self.delegation.counted.insert(runner);
        self.model_calls += 1;
        if let Some(id) = conversation {
            self.note_conversation(id);
        }
    }

    pub(super) fn note_progress(&mut self, tool: Option<&String>, changes_things: bool) {
        self.crashes = Default::default();
        let delegation = &mut self.delegation;
        if let Some(known) = &mut delegation.conversation {
            known.heard = self.transcript.len();
        }
        let Some(tool) = tool else { return };
        if changes_things {
            delegation.effects.insert(tool.clone());
        }
        if !delegation.tools_used.contains(tool) {
            delegation.tools_used.push(tool.clone());
        }
    }

    pub(super) fn fail_runner(&mut self, failure: &RunnerFailure) {
        self.delegation.failure = Some(failure.clone());
        let reply = self.turn.as_mut().and_then(|turn| turn.reply.take());
        self.rejected_text = reply.map(|reply| reply.text.clone());
    }

    /// Follows the close of a turn, whichever runner answered it.
    pub(super) fn note_harness_answer(&mut self) {
        if !self.is_on_harness() {
            return;
        }
        self.replies += 1;
        self.rejected_text = None;
        self.delegation.has_answered = true;
        if let Some(known) = &mut self.delegation.conversation {
            known.heard = self.transcript.len();
            known.was_cut_short = false;
        }
    }

    pub(super) fn redrive_harness(&mut self) {
        let was_stranded = std::mem::take(&mut self.delegation.is_stranded);
        if !self.is_on_harness() && !was_stranded {
            return;
        }
        let runner = if was_stranded { self.delegation.asked } else { self.delegation.current };
        // The conversation holds the old definitions' prompts, and the answer that failed.
        self.forget_conversation();
        self.hand_to(runner);
    }

    pub(super) fn note_conversation(&mut self, id: &str) {
        id.clone_into(&mut self.delegation.conversation.get_or_insert_default().id);
    }

    pub(super) fn end_launch(&mut self, report: &LaunchReport) {
        self.usage.add(&report.usage);
        self.spent.add(&report.usage);
        let delegation = &mut self.delegation;
        delegation.is_launched = false;
        delegation.model = report.model.clone().or(delegation.model.take());
        delegation.effects.extend(report.effects.iter().cloned());
        delegation.transcripts.extend(report.transcript.clone());
        if let Some(known) = &mut delegation.conversation {
            known.cost_usd += report.usage.cost_usd;
            known.was_cut_short = true;
        }
        match &report.outcome {
            LaunchOutcome::Interrupted => return,
            LaunchOutcome::Answered(text) => {
                self.turn.get_or_insert_default().reply =
                    Some(Arc::new(Reply { text: text.clone(), ..Reply::default() }))
            }
            LaunchOutcome::Failed(failure) => delegation.failure = Some(failure.clone()),
            LaunchOutcome::RateLimited => {
                // Where nothing has happened yet, starting again is cleaner than resuming.
                delegation.conversation.take_if(|known| known.heard == 0);
                self.worked = 0;
            }
            LaunchOutcome::ConversationLost => return self.forget_conversation(),
        }
        self.crashes = Default::default();
    }

    pub(super) fn fall_back(&mut self, at: Millis, receipt: &Receipt, is_held: bool) {
        let delegation = &mut self.delegation;
        delegation.failure = None;
        delegation.is_stranded = receipt.ran.is_none();
        delegation.receipts.push((at, receipt.clone()));
        let Some(runner) = receipt.ran else { return };
        if is_held {
            delegation.is_held = true;
            self.status = Status::Parked;
        }
        self.hand_to(runner);
    }

    fn hand_to(&mut self, runner: Runner) {
        if std::mem::replace(&mut self.delegation.current, runner) != runner {
            self.worked = 0;
            if let Some(turn) = &mut self.turn {
                turn.rounds = 0;
            }
            self.delegation.model = None;
            self.forget_conversation();
            self.start_over_if_unanswered();
        }
    }

    pub(super) fn forget_conversation(&mut self) {
        self.is_prepared = false;
        let delegation = &mut self.delegation;
        delegation.conversation = None;
        if !delegation.effects.is_empty() {
            delegation.notice = Some(wording::earlier_effects(&delegation.effects, None));
        }
        if let Some(turn) = &mut self.turn {
            turn.stale_prompts = true;
        }
    }
}

impl Receipt {
    /// How the item fails when there was nowhere to land.
    pub(super) fn as_failure(&self) -> Failure {
        let reason = if self.failure.reason == Fault::Invalid {
            Reason::InvalidOutput
        } else {
            Reason::Error
        };
        let RunnerFailure { reason: fault, detail } = &self.failure;
        Failure::new(
            reason,
            format!(
                "the runner {} ended as `{}`, with nowhere to fall back: {detail}",
                self.asked.as_str(),
                fault.as_str()
            ),
        )
    }
}
