//! What every back end does alike: when a write is refused, and how events and hides are cut up.

use std::ops::Range;

use super::{
    Advance, Attachments, CHUNK_BYTES, Fence, OutboxEntry, Result, Settlement, StoreError, records,
};
use crate::data::json;
use crate::run::{RunId, Stamped, version};

const USUAL_APPEND_BYTES: usize = 1024;
const CHUNK: u64 = CHUNK_BYTES as u64;

/// What an append finds in the store. A run that does not exist is all zero.
#[derive(Default)]
pub struct Found {
    pub fence: Fence,
    pub is_unfinished: bool,
    /// No other daemon has taken the run over.
    pub is_held: bool,
    pub is_item_known: bool,
    pub latest_in_conversation: Option<RunId>,
}

impl Found {
    /// The run's claim after the append, unless the append is refused.
    pub fn admits(&self, advance: &Advance, with: &Attachments) -> Option<u32> {
        let claim = match advance {
            Advance::From { from, is_driver, .. }
                if *from != self.fence || (*is_driver && !self.is_held) =>
            {
                None
            }
            Advance::From { head: Some(head), .. } => Some(head.claim),
            Advance::From { .. } => Some(self.fence.claim),
            Advance::WhileUnfinished => self.is_unfinished.then_some(self.fence.claim),
        };
        let is_key_free =
            with.item.as_ref().is_none_or(|item| item.replaces || !self.is_item_known);
        let is_next =
            with.conversation.as_ref().is_none_or(|turn| turn.after == self.latest_in_conversation);
        if is_key_free && is_next { claim } else { None }
    }
}

/// What a settlement finds of an entry in the store.
#[derive(Clone, Copy)]
pub struct FoundEntry {
    revision: u32,
    /// No other daemon has taken the entry over.
    is_held: bool,
}

impl FoundEntry {
    pub fn read(stored: &[u8], is_held: bool) -> Self {
        Self { revision: records::revision_of_entry(stored), is_held }
    }

    pub fn admits(self, settlement: &Settlement, entry: &OutboxEntry) -> bool {
        self.revision == entry.revision && (self.is_held || !settlement.is_holder)
    }
}

/// An entry as a settlement stores it.
pub fn revised(entry: &OutboxEntry) -> OutboxEntry {
    OutboxEntry { v: version::current(), revision: entry.revision.wrapping_add(1), ..entry.clone() }
}

/// The events of one append, as JSON Lines.
pub struct Lines {
    pub bytes: Vec<u8>,
    pub count: u32,
}

impl Lines {
    pub fn of(events: &[Stamped]) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_APPEND_BYTES);
        for event in events {
            json::write(&mut bytes, event);
            bytes.push(b'\n');
        }
        bytes.pop();
        Self { bytes, count: events.len() as u32 }
    }

    pub fn split(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
        bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty())
    }
}

/// Bytes that start at `offset` in their hide, as numbered chunks.
pub fn chunks(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    (offset / CHUNK..).zip(bytes.chunks(CHUNK_BYTES))
}

pub fn chunks_of(range: &Range<u64>) -> Range<u64> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

/// The part of chunk `number` that lies in `range`.
pub fn part_of<'a>(chunk: Option<&'a [u8]>, number: u64, range: &Range<u64>) -> Result<&'a [u8]> {
    let start = number * CHUNK;
    let wanted =
        range.start.saturating_sub(start) as usize..(range.end - start).min(CHUNK) as usize;
    chunk
        .and_then(|chunk| chunk.get(wanted))
        .ok_or_else(|| StoreError::BadRecord("a hide is missing a chunk".into()))
}
