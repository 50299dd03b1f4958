//! What the store holds. The serializable types are part of its format.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Amounts, AuditEntry, OutboxEntry, Row};
use crate::data::file::FileRef;
use crate::data::json::is_default;
use crate::data::{digest, hide, money};
use crate::run::{Reason, RunId, Stamped, State, Status, Wait};
use crate::system::clock::{self, Millis};

/// Just under a power of two, which is how redb sizes its pages.
pub const CHUNK_BYTES: usize = 255 * 1024;

/// How much of a large hide one write holds.
pub const STAGE_BYTES: usize = 8 * CHUNK_BYTES;

/// The part of a run's state that can be read without its journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunHead {
    pub id: RunId,
    pub queue: String,
    pub item_id: String,
    pub status: Status,
    /// Changes with every append, so a back end keeps it apart from the rest.
    #[serde(skip)]
    pub seq: u32,
    pub claim: u32,
    pub owner: String,
    pub admitted_at: Millis,
    pub ended_at: Option<Millis>,
    pub deaths: u32,
    pub reason: Option<Reason>,
    pub called_model: bool,
    /// The run waits for the rest of its group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_gathering: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_receipts: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timer: Option<(Timer, Millis)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_suspended: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub woken_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<RunId>,
    /// In billionths of a dollar, unless the run is running. The heads of earlier releases lack it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
    /// The place in the lineup of a tenant's child run. See `tenant::place_of_child`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub child_place: Option<String>,
    /// Of its definitions. Empty in a head that an earlier release wrote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// See `State::cause`. Heads that an older version wrote lack it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_unbilled_start: bool,
}

/// How far a run's journal goes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tip {
    pub run: RunId,
    pub seq: u32,
    /// The run is completed or cancelled, so it will never be taken up again.
    pub is_final: bool,
}

/// A deadline of a run that holds no slot and no task.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timer {
    /// On the working clock.
    Group = 0,
    /// On the wall clock. Approvals had it first.
    #[serde(rename = "approval")]
    Deadline = 1,
}

impl Timer {
    pub fn of(state: &State) -> Option<(Self, Millis)> {
        match state.group_deadline() {
            Some(deadline) => Some((Self::Group, deadline)),
            None => Some((Self::Deadline, state.deadline()?)),
        }
    }
}

impl RunHead {
    pub fn needs_worker(&self) -> bool {
        let awaits_stored_retry =
            self.tenant.is_some() && self.status == Status::Waiting && self.timer.is_some();
        Status::ACTIVE.contains(&self.status)
            && !self.is_gathering
            && !self.is_suspended
            && !awaits_stored_retry
    }

    /// The tenant in whose part of the queue's *lineup* the run stands. That holds each run of a
    /// tenant that wants a slot or has one.
    pub fn lineup(&self) -> Option<&str> {
        self.child_place.as_deref().or(self.tenant.as_deref()).filter(|_| self.needs_worker())
    }

    /// Whether a release that kept no bill may have written some of its events.
    pub fn may_be_unbilled(&self) -> bool {
        self.has_unbilled_start || self.version.is_empty()
    }

    /// From when the run's age is counted. A suspended run is meant to grow old.
    pub fn aged_from(&self) -> Option<Millis> {
        (!self.is_suspended).then(|| self.woken_at.unwrap_or(self.admitted_at))
    }

    /// Whether the run will never change again.
    pub fn is_over(&self) -> bool {
        self.status.is_final() && self.timer.is_none()
    }

    pub fn cost_of(state: &State) -> u64 {
        money::nanos(state.usage.cost_usd).unsigned_abs()
    }

    pub fn of(state: &State) -> Self {
        Self {
            id: state.id,
            queue: state.queue.clone(),
            item_id: state.item.id.clone(),
            status: state.status,
            seq: state.seq,
            claim: state.claim,
            owner: state.owner.clone(),
            admitted_at: state.admitted_at,
            ended_at: state.status.has_ended().then_some(state.updated_at),
            deaths: state.deaths,
            reason: state.failure.as_ref().map(|failure| failure.reason),
            called_model: state.model_calls > 0,
            has_receipts: !state.delegation.receipts.is_empty(),
            is_gathering: state.is_gathering(),
            timer: Timer::of(state),
            is_suspended: state.wait() == Some(Wait::Suspended),
            woken_at: state.woken_at,
            parent: state.parent.as_ref().map(|parent| parent.run),
            cost: (state.status != Status::Running).then(|| Self::cost_of(state)),
            tenant: state.item.tenant.clone(),
            child_place: (state.tenant())
                .zip(state.parent.as_ref().and_then(|parent| parent.root_queue.as_deref()))
                .map(|(name, root)| crate::data::tenant::place_of_child(name, root)),
            version: state.version().to_owned(),
            cause: state.cause(),
            has_unbilled_start: state.billing.has_unbilled_start,
        }
    }
}

/// The claim and journal length that a writer last saw. All zero for a new run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fence {
    pub claim: u32,
    pub seq: u32,
}

#[expect(clippy::large_enum_variant, reason = "nearly every append is the larger kind")]
pub enum Advance {
    /// Adds the events if the run is still at `from`. Most appends leave its head as it is.
    From {
        from: Fence,
        head: Option<RunHead>,
        /// The run's driver must also still hold it.
        is_driver: bool,
    },
    /// Adds the events at the end, if the run has not ended.
    WhileUnfinished,
}

pub struct Append<'a> {
    pub run: RunId,
    pub advance: Advance,
    pub events: &'a [Stamped],
    pub with: Arc<Attachments>,
}

/// What commits together with a run's events.
#[derive(Default, Clone)]
pub struct Attachments {
    pub item: Option<NewItem>,
    pub conversation: Option<ConversationTurn>,
    pub hides: Vec<NewHide>,
    /// Stored hides that the run names, and when. Their retention starts afresh.
    pub used_hides: Vec<(String, Millis)>,
    pub outbox: Vec<(OutboxEntry, Vec<u8>)>,
    pub cached: Option<(String, Cached)>,
    /// A counter to add one to, and its time if it is new.
    pub raised: Option<(String, Millis)>,
    /// For events that an operator has ordered.
    pub audit: Option<Box<AuditEntry>>,
    /// Each is added to what its key has.
    pub totals: Vec<(String, Amounts)>,
}

impl Attachments {
    pub fn audited(entry: Option<AuditEntry>) -> Self {
        Self { audit: entry.map(Box::new), ..Self::default() }
    }

    /// Who has ordered the events, if anyone has.
    pub fn by(&self) -> Option<Box<str>> {
        self.audit.as_ref().map(|entry| entry.by.as_str().into())
    }
}

#[derive(Clone)]
pub struct NewItem {
    pub key: ItemKey,
    pub known: KnownItem,
    /// Otherwise the key must be free.
    pub replaces: bool,
    pub original: Option<Original>,
}

/// Makes the run its conversation's latest, if that is still `after`.
#[derive(Clone)]
pub struct ConversationTurn {
    pub queue: String,
    pub id: String,
    pub after: Option<RunId>,
}

#[derive(Debug, Clone)]
pub struct ItemKey {
    pub queue: String,
    pub id: String,
    /// Empty for the item that owns the id. Others that share the id are told apart here.
    pub variant: String,
}

impl ItemKey {
    pub fn of_owner(queue: String, id: String) -> Self {
        Self { queue, id, variant: String::new() }
    }
}

/// Enough to tell a duplicate from a conflict.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KnownItem {
    pub run: RunId,
    pub fingerprint: String,
    pub hide_id: Option<String>,
    /// When the item came, or 0 in a row that does not say.
    #[serde(default)]
    pub at: Millis,
}

#[derive(Debug, Clone, Default)]
pub struct Original {
    pub body: Bytes,
    /// In AMQP's own encoding; empty on an embedded queue.
    pub properties: Vec<u8>,
}

/// Newest first, unless it has `after`.
#[derive(Debug, Clone, Default)]
pub struct RunQuery {
    pub queue: Option<String>,
    pub item_id: Option<String>,
    pub status: Option<Status>,
    pub skips_suspended: bool,
    pub before: Option<RunId>,
    /// In place of `before`, for oldest first.
    pub after: Option<RunId>,
    pub limit: usize,
}

impl RunQuery {
    pub fn matches(&self, head: &RunHead) -> bool {
        self.queue.as_ref().is_none_or(|queue| *queue == head.queue)
            && self.status.is_none_or(|status| status == head.status)
            && !(self.skips_suspended && head.is_suspended)
    }
}

/// Tenants come in the order of their names.
#[derive(Debug, Clone)]
pub struct LineupQuery {
    pub queue: String,
    /// A tenant's name, or nothing for the first.
    pub after: String,
    pub tenants: usize,
    pub runs_each: usize,
    pub except: Arc<HashSet<RunId>>,
}

/// What a run that has only been admitted reads before it starts.
pub struct Opening {
    pub journal: Vec<Stamped>,
    /// The item's hide, if that is small and has no stated type.
    pub input: Option<Vec<u8>>,
}

/// Bounds the time that one page of a rare match takes.
pub(super) const RUNS_SCANNED_PER_PAGE: usize = 20_000;

/// May be short, or empty, and still have a `next`.
#[derive(Default)]
pub struct RunPage {
    pub runs: Vec<RunHead>,
    pub next: Option<RunId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HideInfo {
    pub blob: u128,
    pub size: u64,
    pub digest: String,
    pub kind: Option<String>,
    /// As it was stated when the hide was first stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub media_type: Option<String>,
    /// Those of the tokens with `queues` that have stored it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queues: BTreeSet<String>,
    /// The last time that anyone stored it, or an item named it.
    pub stored_at: Millis,
    /// In redb, the run whose append first stored it. It stands for that run's link.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maker: Option<RunId>,
}

#[derive(Clone)]
pub struct NewHide {
    pub id: String,
    pub info: HideInfo,
    /// The bytes after those that were staged.
    pub tail: Bytes,
}

impl NewHide {
    pub fn of_text(text: String, kind: Option<String>) -> Self {
        Self::of_bytes(text.into_bytes(), kind)
    }

    pub fn of_bytes(bytes: Vec<u8>, kind: Option<String>) -> Self {
        Self::with_digest(digest::of(&bytes), bytes, kind)
    }

    /// For a `NewFile`. Its name and type stay with whoever names it, since others may share the bytes.
    pub fn of_file(file: &FileRef, bytes: Vec<u8>) -> Self {
        Self::of_content_id(&file.hide_id, bytes, Some("file".into()))
    }

    /// For bytes whose id has been worked out already.
    pub fn of_content_id(id: &str, bytes: Vec<u8>, kind: Option<String>) -> Self {
        debug_assert_eq!(id, hide::id_for(&digest::of(&bytes)));
        Self::with_digest(hide::digest_in(id).unwrap_or_default().to_owned(), bytes, kind)
    }

    fn with_digest(digest: String, bytes: Vec<u8>, kind: Option<String>) -> Self {
        let blob = crate::system::id::fresh().as_u128();
        let id = hide::id_for(&digest);
        Self {
            id,
            info: HideInfo {
                blob,
                size: bytes.len() as u64,
                digest,
                kind,
                media_type: None,
                queues: BTreeSet::new(),
                stored_at: clock::now(),
                maker: None,
            },
            tail: bytes.into(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cached {
    pub hide_id: String,
    pub expires_at: Millis,
}

/// What commits together outside any run.
#[derive(Default)]
pub struct WriteBatch {
    /// For embedded queues, each with its queue's name.
    pub messages: Vec<(String, Queued)>,
    pub hides: Vec<NewHide>,
    pub outbox: Vec<(OutboxEntry, Vec<u8>)>,
    pub counter: Option<CounterSwap>,
    /// Plans, items, conversations, originals, cached answers, counters and audit entries, as they
    /// are, and totals to add.
    pub rows: Vec<Row>,
}

impl WriteBatch {
    /// For the crash sweep.
    pub fn name(&self) -> &'static str {
        match (self.messages.is_empty(), self.outbox.is_empty()) {
            (false, _) => "enqueue",
            (_, false) => "outbox",
            _ if matches!(self.rows.first(), Some(Row::Plan { .. })) => "plans",
            _ if matches!(self.rows.first(), Some(Row::Audit(_))) => "audit",
            _ => "mark",
        }
    }
}

/// With a plan's digest after it, names the counter that says when a daemon last had the plan in use.
pub const PLAN_MARK: &str = "plan:";

pub fn plan_mark(digest: &str) -> String {
    format!("{PLAN_MARK}{digest}")
}

/// A named number, and when it was set.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counter {
    pub value: u64,
    pub at: Millis,
}

/// Sets a counter, if it is still at `from`.
pub struct CounterSwap {
    pub name: String,
    pub from: Option<Counter>,
    pub to: Counter,
}

/// A message on an embedded queue.
#[derive(Debug, Clone)]
pub struct Queued {
    pub id: String,
    pub body: Vec<u8>,
}

/// Names a message of a known queue. Its position alone may since have gone to another.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct MessageRef {
    pub position: u64,
    pub id: String,
}

/// The counter that says that freed space may hold what an erasure has removed.
pub const ERASED_SINCE_COMPACTING: &str = "has_erased";

#[derive(Default)]
pub struct StoreStats {
    pub runs: Vec<RunCount>,
    /// Messages on each embedded queue.
    pub backlog: BTreeMap<String, u64>,
    pub outbox_pending: u64,
    pub outbox_failed: u64,
    pub bytes: u64,
}

pub struct RunCount {
    pub queue: String,
    pub status: Status,
    pub count: u64,
    /// The least `aged_from`. Not kept for runs that have ended.
    pub oldest_admitted_at: Option<Millis>,
}
