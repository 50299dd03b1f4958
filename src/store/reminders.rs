//! Reminders: the index by age. Each says when retention is next to look at one row.
//!
//! A back end adds one when a row is made, or when a run is over. A row that is renewed keeps the
//! reminder that it has, which then comes early, and retention moves it on.

use super::{ItemKey, Row, RunHead};
use crate::run::RunId;
use crate::system::clock::Millis;

/// Joins the parts of an item's key. No UTF-8 has it.
const SEPARATOR: u8 = 0xFF;

/// A list's number, and a place in it.
pub(super) const PLACE_BYTES: usize = 17;

/// Says by which period a reminder comes due, so that a change of settings rewrites none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum List {
    /// By the shortest period.
    Ended = 0,
    Runs = 1,
    Hides = 2,
    Items = 3,
    /// At the time itself.
    Clock = 4,
    /// Never. Its place is the run that the row is kept for, until that is woken.
    Kept = 5,
}

/// Names a row that can expire.
#[derive(Debug, Clone)]
pub enum RowKey {
    Run(RunId),
    Hide(String),
    Item(ItemKey),
    Cached(String),
    Counter(String),
}

/// A list, a place in it, and a row's key. Part of the store's format: `postgres/links.sql` makes
/// the same bytes. A place is a run's id, or the lowest id of a moment.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reminder(pub(super) Vec<u8>);

/// What one step of retention does to the reminders, in this order.
#[derive(Default)]
pub struct Rescheduling {
    /// All that is kept for these runs comes due at once.
    pub woken: Vec<RunId>,
    pub done: Vec<Reminder>,
    /// None of them is among `done`.
    pub next: Vec<Reminder>,
}

impl Reminder {
    pub fn new(list: List, place: RunId, key: &RowKey) -> Self {
        let (kind, name): (_, &[u8]) = match key {
            RowKey::Run(run) => (b'r', &run.0.to_be_bytes()),
            RowKey::Hide(id) => (b'h', id.as_bytes()),
            RowKey::Item(ItemKey { id, queue, variant }) => {
                (b'i', &[id, queue, variant].map(String::as_bytes).join(&SEPARATOR))
            }
            RowKey::Cached(key) => (b'c', key.as_bytes()),
            RowKey::Counter(name) => (b'm', name.as_bytes()),
        };
        Self([&Self::before(list, place).0[..], &[kind], name].concat())
    }

    pub fn at(list: List, moment: Millis, key: &RowKey) -> Self {
        Self::new(list, RunId::first_at(moment), key)
    }

    /// Sorts before every reminder of that place.
    pub fn before(list: List, place: RunId) -> Self {
        Self([&[list as u8][..], &place.0.to_be_bytes()].concat())
    }

    /// The one that a row starts with, if it can expire.
    pub(super) fn first_of(row: &Row) -> Option<Self> {
        Some(match row {
            Row::Run(head) => Self::of_run(head)?,
            Row::Hide { id, info } => {
                Self::at(List::Hides, info.stored_at, &RowKey::Hide(id.clone()))
            }
            Row::Item { key, known } => {
                Self::new(List::Items, known.run, &RowKey::Item(key.clone()))
            }
            // It may go with its hide, whose time only a pass knows.
            Row::Cached { key, .. } => Self::at(List::Clock, 0, &RowKey::Cached(key.clone())),
            Row::Counter { name, counter } => {
                Self::at(List::Clock, counter.at, &RowKey::Counter(name.clone()))
            }
            _ => return None,
        })
    }

    /// By its admission, so that what was kept for a run that lasted long is soon let go.
    pub(super) fn of_run(head: &RunHead) -> Option<Self> {
        head.is_over().then(|| Self::new(List::Ended, head.id, &RowKey::Run(head.id)))
    }

    /// The same row's, due at once.
    pub(super) fn woken(&self) -> Self {
        let key = self.0.get(PLACE_BYTES..).unwrap_or_default();
        Self([&Self::before(List::Clock, RunId(0)).0, key].concat())
    }

    /// `None` if it is damaged.
    pub fn key(&self) -> Option<RowKey> {
        let (kind, name) = self.0.get(PLACE_BYTES..)?.split_first()?;
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
        Some(match kind {
            b'r' => RowKey::Run(RunId(u128::from_be_bytes(name.try_into().ok()?))),
            b'h' => RowKey::Hide(text(name)?),
            b'i' => {
                let mut parts = name.split(|byte| *byte == SEPARATOR).map(text);
                let id = parts.next()??;
                RowKey::Item(ItemKey { id, queue: parts.next()??, variant: parts.next()?? })
            }
            b'c' => RowKey::Cached(text(name)?),
            b'm' => RowKey::Counter(text(name)?),
            _ => return None,
        })
    }
}
