//! The journal's events. This folder is part of the store's format: add to it, and change nothing.
//!
//! Events record decisions as well as facts, so that folding a journal needs no definitions and
//! gives the same state after the rules have changed.

mod parts;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::parts::*;
use super::checkout::Changes;
use super::children::{Child, Parent};
use super::delegation::{LaunchReport, Receipt, RunnerFailure};
use super::files::{Conversion, Refused};
use super::fork::Fork;
use super::message::Reply;
use super::names::{Checkpoint, Reason};
use super::paging::Passage;
use super::version;
use super::wait::{Subject, WaitEnd, WaitKind};
use crate::config::{Effect, Form, Hook, Runner};
use crate::data::file::FileRef;
use crate::data::item::Item;
use crate::data::json::is_default;
use crate::system::clock::Millis;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stamped {
    pub v: u32,
    pub at: Millis,
    /// The operator who ordered it. An older daemon overlooks this, and loses nothing by that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<Box<str>>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    /// Comes again when an item that died before any model call is sent again.
    Admitted {
        queue: String,
        item: Item,
        plan: String,
        #[serde(default, skip_serializing_if = "is_default")]
        continues: Option<Earlier>,
    },
    /// The run is a child. This shares a commit with `Admitted`.
    Adopted(Parent),
    /// An item that was held takes its place in its conversation.
    Continued {
        earlier: Earlier,
    },
    /// A writer without the claim may add this and the next to a running run, or an awaited result.
    MessageReceived(Incoming),
    CancelRequested,
    /// The run gathers a group. It comes again after a redrive, with a new deadline.
    GroupOpened {
        key: String,
        size: u32,
        /// On the working clock.
        deadline: Option<Millis>,
    },
    MemberJoined {
        item: Item,
        /// The member is another ending of a leg that has been counted.
        #[serde(default, skip_serializing_if = "is_default")]
        repeats_leg: bool,
        /// Its dead letter, if the group has died.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        deliveries: Vec<OutboxRef>,
    },
    GroupAssembled {
        hide_id: String,
        #[serde(default, skip_serializing_if = "is_default")]
        files: Vec<FileRef>,
    },
    /// A worker claims the run.
    Started {
        owner: String,
        #[serde(default, skip_serializing_if = "is_default")]
        alone: bool,
    },
    /// The worker stopped in good order; without this, the next `Started` follows a crash.
    Released,
    /// The store was away, the clock stepped, the daemon was frozen or a file waited for memory or a
    /// converter, so the time before this was not the run's.
    Stalled,
    HookFinished {
        hook: Hook,
        error: Option<String>,
    },
    /// A folder was made for the run's checkout. It comes again for each further one, as on another host.
    CheckedOut {
        commit: String,
        id: String,
        /// With the changes that were saved before.
        tree: String,
    },
    /// It shares its commit with the result of the step that made the changes.
    ChangesSaved(Changes),
    ChangesUnsaved {
        cause: String,
    },
    Prepared {
        /// What `prepare` printed, if it failed. A `RunnerFailed` then follows.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    ToolsDescribed {
        tools: BTreeMap<String, Described>,
    },
    /// What the server said its context window is, where the plan leaves that to it.
    WindowLearned {
        tokens: u32,
    },
    InputRead(Passage),
    FileConverted(Conversion),
    /// For the providers that do not take this native file. With no text, they get no request that has it.
    FileSubstituted {
        hide_id: String,
        text: Option<Passage>,
    },
    FilesRefused(Refused),
    /// The files of the round's first result that still had unread ones.
    FilesRead(Passage),
    TurnOpened(Opening),
    CacheMissed {
        key: String,
    },
    CacheHit {
        answer: Arc<str>,
        last_turn: usize,
    },
    MessageInjected(Passage),
    /// The journal up to here determines the input of this call.
    ModelCalled {
        call: u32,
        provider: String,
        model: String,
        /// Absent when it is the same as the last call's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        form: Option<Arc<Form>>,
    },
    /// The server rejected the call's form, and it was sent again in this one.
    RequestAdapted {
        form: Arc<Form>,
    },
    /// The call went unanswered through the provider's fault, so neither it nor its time counts.
    ModelUnavailable {
        refusal: Unavailability,
        cause: String,
        /// The provider works, and lacks the credit for this request.
        #[serde(default, skip_serializing_if = "is_default")]
        is_unpaid: bool,
    },
    /// The run waits for its provider to return, or for its turn under the provider's limits.
    ProviderAwaited {
        cause: String,
    },
    FellBack(Fallback),
    ContextOverflowed(Room),
    /// A reply whose calls will be run.
    AwaitingTools {
        reply: Arc<Reply>,
    },
    /// Any other reply. One of the next three events, or a failure, settles it.
    ModelReplied {
        reply: Arc<Reply>,
    },
    ReplyDiscarded {
        flaw: Flaw,
    },
    ReplyReturned {
        flaw: Flaw,
        message: Arc<str>,
    },
    TurnClosed {
        #[serde(default, skip_serializing_if = "is_default")]
        out_of_rounds: bool,
    },
    GoalMet,
    GoalOpen {
        message: Arc<str>,
    },
    /// The verdict of the `before_tools` hook on the calls that have no result yet.
    CallsJudged {
        rejection: Option<String>,
    },
    ToolStarted {
        index: usize,
        effect: Effect,
    },
    /// The call that was started certainly had no effect, and may be sent again.
    ToolDeferred {
        index: usize,
        cause: String,
    },
    /// The run waits for a tool's host or server to return, or for its turn under that one's limit.
    ToolAwaited {
        cause: String,
    },
    ToolUnknown {
        index: usize,
        cause: String,
        /// The worker stopped, as opposed to the tool failing to answer.
        interrupted: bool,
    },
    ToolFinished(Finished),
    FileWritten {
        path: String,
    },
    ToolsCompleted,
    /// The agent's `runner`, where it is not the one that the run last asked for. That starts as `host`.
    RunnerAsked {
        runner: Runner,
    },
    RunnerLaunched {
        runner: Runner,
        /// The id of the new conversation, where we choose it.
        conversation: Option<String>,
    },
    /// The harness has named its conversation.
    RunnerConversation {
        conversation: String,
    },
    /// The harness's model has called a tool, or else written text.
    RunnerProgressed {
        tool: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        changes_things: bool,
        /// The file that it edits, from the working folder.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        path: Option<String>,
    },
    RunnerEnded(Box<LaunchReport>),
    /// The runner could not be launched, or its answer is invalid.
    RunnerFailed(RunnerFailure),
    RunnerFellBack {
        #[serde(flatten)]
        receipt: Receipt,
        /// The run parks before the fallback starts.
        #[serde(default, skip_serializing_if = "is_default")]
        is_held: bool,
    },
    /// A person lets a held fallback start, and may say what had happened.
    RunnerResolved {
        account: Option<String>,
    },
    AttemptFailed(Failure),
    RetryScheduled {
        until: Millis,
    },
    Parked {
        index: usize,
    },
    /// A person settled a call. Unless a `ToolFinished` follows, it is sent again.
    Resolved {
        index: usize,
    },
    /// The run parks.
    ApprovalAsked {
        index: usize,
        deadline: Option<Millis>,
    },
    ApprovalGranted {
        index: usize,
    },
    ApprovalDenied {
        index: usize,
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        timed_out: bool,
    },
    /// The call that is about to start carries the token with this digest.
    CallbackIssued {
        index: usize,
        digest: String,
    },
    WaitOpened {
        subject: Subject,
        kind: WaitKind,
        deadline: Option<Millis>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        child: Option<Child>,
    },
    /// Nothing is left to do but for open waits, so the run is only in the store from here on.
    Suspended,
    /// An answer to a callback may come before its wait has opened.
    WaitEnded {
        subject: Subject,
        cause: WaitEnd,
    },
    Redriven {
        plan: String,
    },
    /// The events before this are copies of another run's.
    Forked {
        fork: Fork,
        plan: String,
    },
    /// An operator had this many failed deliveries tried again.
    Redelivered {
        count: usize,
    },
    /// A route whose `when` had failed turned out not to take the ending.
    DeliveryWithdrawn {
        id: String,
    },
    Cancelled {
        /// A dead letter was dropped.
        #[serde(default, skip_serializing_if = "is_default")]
        was_dead: bool,
    },
    FinalResponse {
        artifact: Artifact,
        stop_reason: Reason,
        deliveries: Vec<OutboxRef>,
    },
    DeadLettered {
        #[serde(flatten)]
        failure: Failure,
        deliveries: Vec<OutboxRef>,
    },
}

impl Event {
    pub fn at(self, at: Millis) -> Stamped {
        let v = match &self {
            Self::MessageReceived(message) if !message.files.is_empty() => version::current(),
            // The run's driver may be an older daemon, which must be able to go on.
            Self::MessageReceived(_) | Self::CancelRequested => version::FIRST,
            _ => version::current(),
        };
        Stamped { v, at, by: None, event: self }
    }

    pub fn failed(reason: Reason, detail: impl AsRef<str>) -> Self {
        Self::AttemptFailed(Failure::new(reason, detail))
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.traits().checkpoint
    }

    /// The event's `type` in the journal.
    pub fn name(&self) -> String {
        <&str>::from(self).to_owned()
    }

    pub fn item_mut(&mut self) -> Option<&mut Item> {
        match self {
            Self::Admitted { item, .. } | Self::MemberJoined { item, .. } => Some(item),
            Self::MessageReceived(message) => message.item.as_mut(),
            _ => None,
        }
    }
}
