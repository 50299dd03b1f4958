//! What a journal adds up to. `apply/` has the fold.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::approval::{Consent, Denial};
use super::asking::Asking;
use super::bill::Billing;
use super::callback::Issued;
use super::checkout::CheckoutState;
use super::children::{Offspring, Parent};
use super::delegation::Delegation;
use super::event::{
    Artifact, Described, Earlier, Failure, Fallback, Incoming, OutboxRef, Room, Stamped,
};
use super::files::Files;
use super::fork::{Fork, SideEffect};
use super::group::Group;
use super::message::{Call, Reply, Usage};
use super::names::{Checkpoint, Reason, RunId, Status, ToolOutcome};
use super::paging::{Passage, Readable};
use super::repeats::Writes;
use super::round_hooks::RoundHooks;
use super::transcript::{CallResult, Transcript, TranscriptEntry};
use super::wait::{OpenWait, WaitEnd, WaitKind};
use crate::config::{Effect, Form};
use crate::data::digest;
use crate::data::file::FileRef;
use crate::data::item::Item;
use crate::data::json::Object;
use crate::system::clock::Millis;

const CRASHES_BEFORE_ISOLATION: u32 = 2;
const CRASHES_ALONE_BEFORE_GIVING_UP: u32 = 3;

#[derive(Debug, Default)]
pub struct State {
    pub id: RunId,
    /// How many events are folded in.
    pub seq: u32,
    /// How many times the run has been claimed.
    pub claim: u32,
    pub owner: String,
    pub queue: String,
    pub item: Item,
    /// The digest of the definitions in use.
    pub plan: String,
    /// Those that it had before a redrive or a fork.
    pub earlier_plans: Vec<String>,
    pub continues: Option<Earlier>,
    pub status: Status,
    pub checkpoint: Checkpoint,
    pub admitted_at: Millis,
    pub started_at: Option<Millis>,
    pub updated_at: Millis,
    pub wake_at: Option<Millis>,
    /// When it last came out of being suspended.
    pub woken_at: Option<Millis>,
    /// Failed attempts: all since admission or a redrive, and those since the last usable reply.
    pub attempts: u32,
    pub failures_in_a_row: u32,
    pub deaths: u32,
    pub model_calls: u32,
    /// Of the latest model call.
    pub form: Option<Arc<Form>>,
    /// The context window that the server told.
    pub window: Option<u32>,
    pub usage: Usage,
    pub billing: Billing,
    pub refusals: Refusals,
    pub fallbacks: Vec<Fallback>,
    /// Why the run waits for its provider, if it does.
    pub awaited: Option<String>,
    /// The same for a tool.
    pub awaited_tool: Option<String>,
    pub messages: Vec<Incoming>,
    /// Parts that are large and rare are boxed, since every run in flight holds a `State`.
    pub group: Option<Box<Group>>,
    pub files: Files,
    pub delegation: Delegation,
    pub checkout: Option<Box<CheckoutState>>,
    pub fork: Option<Fork>,
    pub parent: Option<Box<Parent>>,
    pub children: Vec<Offspring>,
    pub is_cancelling: bool,
    /// Deliveries that are no longer owed.
    pub withdrawn: Vec<String>,
    pub failure: Option<Failure>,
    pub artifact: Option<Artifact>,
    pub stop_reason: Option<Reason>,
    pub deliveries: Vec<OutboxRef>,
    /// The failure that the latest retry followed.
    pub(super) retried: Option<Failure>,
    pub(super) denials: Vec<Denial>,
    pub(super) crashes: Crashes,
    /// What counts against the timeout and the budget; a redrive resets both.
    pub(super) worked: Millis,
    pub(super) spent: Usage,
    pub(super) ran_pre_run_hook: bool,
    /// `prepare` has run for the current runner, in the current folder.
    pub(super) is_prepared: bool,
    pub(super) round_hooks: RoundHooks,
    pub(super) described: Option<BTreeMap<String, Described>>,
    pub(super) cache: Cache,
    pub(super) input: Option<Passage>,
    pub(super) system: Arc<str>,
    pub(super) variables: Object,
    /// Earlier runs of the conversation.
    pub(super) history: Vec<TranscriptEntry>,
    pub(super) transcript: Transcript,
    pub(super) cleared: bool,
    /// How many of `messages` are in the transcript.
    pub(super) injected: usize,
    pub(super) readable: HashMap<String, Readable>,
    pub(super) has_paged_hide: bool,
    pub(super) wire_ids: HashSet<String>,
    pub(super) replies: u32,
    /// The last reply's text, if that reply failed the run.
    pub(super) rejected_text: Option<String>,
    pub(super) overflows: u32,
    /// The server's count of the last prompt's tokens, and how long the transcript then was.
    pub(super) counted_prompt: Option<(usize, usize)>,
    pub(super) room: Option<Room>,
    pub(super) turn: Option<Turn>,
    pub(super) out_of_rounds: bool,
    pub(super) goal_met: bool,
    /// How many replies have had calls.
    pub(super) round: u32,
    pub(super) batch: Option<ToolRound>,
    pub(super) writes: Writes,
    pub(super) askings: Vec<Asking>,
    pub(super) waits: Vec<OpenWait>,
    pub(super) is_suspended: bool,
    /// The latest deadline that a call has waited for.
    pub(super) waited_until: Millis,
    pub(super) callbacks: Vec<Issued>,
    pub(super) tool_events: Vec<ToolEvent>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) enum Cache {
    #[default]
    Unasked,
    Missed(String),
    Hit,
}

#[derive(Debug, Default)]
pub(super) struct Turn {
    pub index: usize,
    pub reading: bool,
    /// Positions in the transcript.
    pub start: usize,
    pub prompt: usize,
    pub stale_prompts: bool,
    pub rounds: u32,
    pub tools_called: HashSet<String>,
    pub saw_page: bool,
    pub page_awaits_text: bool,
    /// A reply that has yet to be judged.
    pub reply: Option<Arc<Reply>>,
    pub tries: Tries,
    /// The start of an answer that the token limit cut.
    pub fragments: String,
    /// Set when the turn is closed.
    pub answer: Option<Arc<str>>,
}

/// Poor replies have bounds of their own, and use no rounds.
#[derive(Debug, Default)]
pub(super) struct Tries {
    pub blanks: u32,
    pub continuations: u32,
    pub malformed_calls: u32,
    pub invalid_outputs: u32,
    pub commentaries: u32,
    pub doubled_tokens: bool,
    pub drops_schema: bool,
}

#[derive(Debug)]
pub(super) struct ToolRound {
    pub reply: Arc<Reply>,
    pub calls: Vec<CallState>,
    /// A repeated `once` call was not sent though something had changed since, so the writes that
    /// follow it would act on another state than the model meant.
    pub has_skipped_a_change: bool,
    /// By the `before_tools` hook.
    pub is_judged: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct CallState {
    pub phase: Phase,
    /// As it was when the call was dispatched, whatever today's definition says.
    pub effect: Option<Effect>,
    /// Ever, even if it is to be sent again.
    pub was_started: bool,
    /// `phase` and `was_started` before the latest start, for if that has no effect.
    pub before_start: (Phase, bool),
    pub unanswered: u32,
    pub needs_person: bool,
    pub consent: Consent,
    pub unread_files: Vec<FileRef>,
    /// How its wait ended.
    pub woken: Option<WaitEnd>,
    /// Its result came with the end of its wait.
    pub is_answered: bool,
    /// Worked out when first compared, since each call of a reply is compared with all the others.
    pub signature: OnceLock<String>,
}

#[derive(Debug, Clone, Default)]
pub(super) enum Phase {
    #[default]
    Fresh,
    InFlight,
    /// For a time, a callback or a child.
    Waiting,
    Unknown(String),
    Done(ToolOutcome, CallResult),
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub(super) struct ToolEvent {
    pub call_id: String,
    pub tool: String,
    pub outcome: ToolOutcome,
}

/// How often a provider has turned the current model call away.
#[derive(Debug, Default, Clone, Copy)]
pub struct Refusals {
    pub all: u32,
    pub throttled: u32,
    pub doubtful: u32,
    /// For lack of credit, and when that first was.
    pub unpaid: u32,
    pub unpaid_since: Option<Millis>,
}

/// Crashes since the run last made progress.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Crashes {
    pub all: u32,
    pub alone: u32,
    pub is_alone: bool,
}

/// Whether the run itself may be what kills the daemon.
#[derive(Debug, PartialEq)]
pub enum Suspicion {
    None,
    RunAlone,
    CrashLoop,
}

impl State {
    pub fn new(id: RunId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn fold<'a>(id: RunId, journal: impl IntoIterator<Item = &'a Stamped>) -> Self {
        let mut state = Self::new(id);
        for event in journal {
            state.apply(event);
        }
        state
    }

    /// Asked before claiming the run: if it is still `running`, its last worker crashed.
    pub fn suspicion(&self) -> Suspicion {
        match self.crashes_so_far() {
            Crashes { alone: CRASHES_ALONE_BEFORE_GIVING_UP.., .. } => Suspicion::CrashLoop,
            Crashes { all: CRASHES_BEFORE_ISOLATION.., .. } => Suspicion::RunAlone,
            _ => Suspicion::None,
        }
    }

    pub(super) fn crashes_so_far(&self) -> Crashes {
        let Crashes { all, alone, is_alone } = self.crashes;
        let crashed = self.status == Status::Running;
        Crashes {
            all: all + u32::from(crashed),
            alone: alone + u32::from(crashed && is_alone),
            is_alone,
        }
    }

    pub fn tenant(&self) -> Option<&str> {
        self.item.tenant.as_deref()
    }

    /// Names the definitions in use, for people.
    pub fn version(&self) -> &str {
        digest::short(&self.plan)
    }

    pub fn is_alone(&self) -> bool {
        self.crashes.is_alone
    }

    /// The run was dead on arrival, so only admitting its message again can revive it.
    pub fn was_refused(&self) -> bool {
        self.status == Status::Dead && self.started_at.is_none() && self.group.is_none()
    }

    /// The run's own item, and those that joined it.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.members().chain(self.messages.iter().filter_map(|message| message.item.as_ref()))
    }

    /// The total size of the items' payloads that are kept as text. Small ones do not count.
    pub fn payload_bytes(&self) -> usize {
        self.items().map(|item| item.payload.text_bytes()).sum()
    }

    /// Every stored hide that the run, or one of its outputs, may read.
    pub fn hide_ids(&self) -> Vec<String> {
        let paged = self
            .readable
            .iter()
            .filter(|(_, readable)| matches!(readable, Readable::Stored(_)))
            .map(|(id, _)| id);
        let inputs =
            self.members().filter_map(|member| member.hide_id.as_ref()).chain(self.input_hide());
        let messages = self.messages.iter().map(|message| &message.hide_id);
        let answer = self.artifact.iter().map(|artifact| &artifact.hide_id);
        let patches =
            self.checkout.iter().flat_map(|known| known.earlier_patches.iter().chain(&known.patch));
        inputs
            .chain(patches)
            .chain(messages)
            .chain(self.named_files().map(|file| &file.hide_id))
            .chain(self.files.hide_ids())
            .chain(paged)
            .chain(answer)
            .chain(&self.delegation.transcripts)
            .cloned()
            .collect()
    }

    /// The key under which this run's answer may be cached.
    pub fn cacheable_as(&self) -> Option<&str> {
        match &self.cache {
            Cache::Missed(key)
                if self.messages.is_empty()
                    && !self.out_of_rounds
                    && self.deaths == 0
                    && self.may(SideEffect::Cache) =>
            {
                Some(key)
            }
            _ => None,
        }
    }

    /// By its position in the last reply.
    pub(super) fn call_at(&self, index: usize) -> Option<&Call> {
        self.batch.as_ref()?.reply.calls.get(index)
    }

    /// The position of the call that a parked run waits on.
    pub fn parked_call(&self) -> Option<usize> {
        if self.status != Status::Parked || self.awaited_approval().is_some() {
            return None;
        }
        let batch = self.batch.as_ref()?;
        let is_unknown = |index: &usize| matches!(batch.calls[*index].phase, Phase::Unknown(_));
        (0..batch.calls.len()).filter(is_unknown).find(|index| !self.awaits_call(*index))
    }

    /// The writes that were sent and have no answer, by position and tool.
    pub fn unanswered_writes(&self) -> Vec<(usize, &str)> {
        let Some(batch) = &self.batch else { return Vec::new() };
        let is_unanswered = |index: &usize| {
            let call = &batch.calls[*index];
            let is_out = matches!(call.phase, Phase::InFlight | Phase::Unknown(_))
                || self.awaited_calls(WaitKind::Callback).any(|awaited| awaited == *index);
            is_out && call.effect != Some(Effect::ReadOnly)
        };
        let positions = (0..batch.calls.len()).filter(is_unanswered);
        positions.map(|index| (index, batch.reply.calls[index].name.as_str())).collect()
    }

    /// Whether a message for the run would still reach its model.
    pub fn takes_messages(&self) -> bool {
        self.seq > 0 && !self.status.has_ended() && !self.is_cancelling
    }

    pub fn has_message(&self, id: &str) -> bool {
        self.messages.iter().any(|message| message.id == id)
    }
}

impl CallState {
    pub fn result(&self) -> Option<CallResult> {
        match &self.phase {
            Phase::Done(_, result) => Some(result.clone()),
            _ => None,
        }
    }
}
