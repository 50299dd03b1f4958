//! Context governance: fits the transcript to the window, in a view that is never stored.
//!
//! The transcript is replayed from its start, and shrunk well below the budget each time it
//! crosses it. So a longer transcript repeats a shorter one's choices, and the view's prefix only
//! changes at a crossing. That is what lets a provider's prompt cache hit.

mod files;
mod squeeze;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::message::{Message, Reply, tokens};
use super::state::{CallResult, Origin, TranscriptEntry};
use super::wording;
use crate::data::file::{File, Load};

/// A shorter result would hardly be longer than the note that replaced it.
const SMALLEST_COMPACTED_BYTES: usize = 400;

pub struct View {
    pub messages: Vec<Message>,
    /// Something was left out, which the model may want to page back.
    pub is_shortened: bool,
    pub failure: Option<String>,
}

pub(super) struct Limits<'a> {
    /// In tokens.
    pub budget: usize,
    pub page_bytes: usize,
    pub may_cut_newest: bool,
    /// The messages that may leave the view when nothing else makes it fit.
    pub may_page: &'a [Origin],
}

/// The unit that is kept or snipped whole, so that no call loses its result.
#[derive(Clone)]
enum Block {
    User {
        text: Arc<str>,
        origin: Origin,
        files: Vec<File>,
    },
    Exchange {
        reply: Arc<Reply>,
        results: Vec<CallResult>,
    },
    Snipped,
    /// Gone, with no note of its own.
    Dropped,
}

/// Whether anything was left out, or else how many tokens the smallest view needs.
type Fitted = Result<bool, usize>;

/// The view, or how many tokens the smallest one needs.
pub(super) fn view(entries: &[&TranscriptEntry], limits: &Limits) -> Result<View, usize> {
    view_fitted_by(entries, |blocks| fit(blocks, limits))
}

fn view_fitted_by(
    entries: &[&TranscriptEntry],
    fit: impl FnOnce(&mut [Block]) -> Fitted,
) -> Result<View, usize> {
    let mut blocks = repair(entries);
    match catch_unwind(AssertUnwindSafe(|| fit(&mut blocks))) {
        Ok(fitted) => Ok(View { is_shortened: fitted?, messages: messages(blocks), failure: None }),
        // A fault of ours should not cost the turn: the server may well take the longer view.
        Err(_) => Ok(View {
            messages: messages(repair(entries)),
            is_shortened: false,
            failure: Some("fitting the view to the window panicked".into()),
        }),
    }
}

/// Pairs each call with one result from its own round: orphans go, and gaps are filled.
fn repair(entries: &[&TranscriptEntry]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        match entry {
            TranscriptEntry::User { text, origin, files } if !text.trim().is_empty() => {
                blocks.push(Block::User {
                    text: text.clone(),
                    origin: *origin,
                    files: files.clone(),
                });
            }
            TranscriptEntry::Assistant(reply)
                if !reply.calls.is_empty() || !reply.text.trim().is_empty() =>
            {
                let following = entries[position + 1..].iter().map_while(|entry| match entry {
                    TranscriptEntry::Result(result) => Some(result),
                    _ => None,
                });
                let result_of = |id: &String| {
                    following.clone().find(|result| result.call_id == *id).cloned().unwrap_or_else(
                        || CallResult {
                            call_id: id.clone(),
                            text: wording::LOST_RESULT.into(),
                            failed: true,
                            ..CallResult::default()
                        },
                    )
                };
                let results = reply.calls.iter().map(|call| result_of(&call.id)).collect();
                blocks.push(Block::Exchange { reply: reply.clone(), results });
            }
            _ => {}
        }
    }
    let stand_in = Block::user(wording::EMPTY_INPUT, Origin::Task);
    if !matches!(blocks.first(), Some(Block::User { .. })) {
        blocks.insert(0, stand_in.clone());
    }
    if matches!(blocks.last(), Some(Block::Exchange { results, .. }) if results.is_empty()) {
        blocks.push(stand_in);
    }
    blocks
}

impl Block {
    fn user(text: impl Into<Arc<str>>, origin: Origin) -> Self {
        Self::User { text: text.into(), origin, files: Vec::new() }
    }

    fn tokens(&self) -> usize {
        match self {
            Self::User { text, files, .. } => tokens(text.len()) + Load::of(files).tokens,
            Self::Exchange { reply, results } => {
                reply.tokens() + results.iter().map(CallResult::tokens).sum::<usize>()
            }
            Self::Snipped | Self::Dropped => 0,
        }
    }

    fn results(&mut self) -> &mut [CallResult] {
        match self {
            Self::Exchange { results, .. } => results,
            _ => &mut [],
        }
    }

    fn is_pinned(&self) -> bool {
        matches!(self, Self::User { origin, .. } if *origin != Origin::Aside)
    }
}

#[derive(Default)]
struct Fitting {
    total: usize,
    pinned: usize,
    newest_results: Option<usize>,
    compacted_before: usize,
    snipped_before: usize,
    is_shortened: bool,
}

fn fit(blocks: &mut [Block], limits: &Limits) -> Fitted {
    let budget = limits.budget;
    let is_shortened = files::fit_to_a_request(blocks);
    let mut fitting = Fitting { is_shortened, ..Fitting::default() };
    for newest in 0..blocks.len() {
        fitting.total += blocks[newest].tokens();
        if blocks[newest].is_pinned() {
            fitting.pinned += blocks[newest].tokens();
        }
        if !blocks[newest].results().is_empty() {
            fitting.newest_results = Some(newest);
        }
        if fitting.total > budget {
            let low_mark = budget - budget.saturating_sub(fitting.pinned) / 3;
            fitting.compact(blocks, low_mark);
            if fitting.total > budget {
                fitting.snip(&mut blocks[..=newest], low_mark);
            }
        }
    }
    let excess = fitting.total.saturating_sub(budget);
    if excess == 0 {
        return Ok(fitting.is_shortened);
    }
    let fits =
        limits.may_cut_newest && squeeze::squeeze(blocks, fitting.newest_results, excess, limits);
    if fits { Ok(true) } else { Err(fitting.total) }
}

impl Fitting {
    /// Replaces old results and old files with a note, oldest first.
    fn compact(&mut self, blocks: &mut [Block], low_mark: usize) {
        while self.total > low_mark && self.compacted_before < self.newest_results.unwrap_or(0) {
            let results = blocks[self.compacted_before].results().iter_mut();
            for result in results.filter(|result| result.text.len() >= SMALLEST_COMPACTED_BYTES) {
                let note = wording::compacted(result.text.len(), &result.hide_id, 1);
                self.total = self.total + tokens(note.len()) - tokens(result.text.len());
                result.text = note.into();
                self.is_shortened = true;
            }
            let block = &mut blocks[self.compacted_before];
            if !block.is_pinned() && block.has_files() {
                self.total -= block.tokens();
                block.leave_files_out();
                self.total += block.tokens();
                self.is_shortened = true;
            }
            self.compacted_before += 1;
        }
    }

    /// Drops whole blocks, oldest first. Each gap costs one note.
    fn snip(&mut self, blocks: &mut [Block], low_mark: usize) {
        let note = tokens(wording::SNIPPED.len());
        let is_snipped = |block: Option<&Block>| matches!(block, Some(Block::Snipped));
        for position in self.snipped_before..blocks.len() - 1 {
            if self.total <= low_mark {
                return;
            }
            let stays = self.newest_results == Some(position);
            if !stays && !blocks[position].is_pinned() && !is_snipped(blocks.get(position)) {
                let gaps_beside = [position.wrapping_sub(1), position + 1]
                    .into_iter()
                    .filter(|at| is_snipped(blocks.get(*at)));
                self.total =
                    self.total + note - gaps_beside.count() * note - blocks[position].tokens();
                blocks[position] = Block::Snipped;
                self.is_shortened = true;
            }
            if !stays && self.snipped_before == position {
                self.snipped_before += 1;
            }
        }
    }
}

/// Flattens the blocks. Neighbouring user messages merge, since some servers insist that roles alternate.
fn messages(mut blocks: Vec<Block>) -> Vec<Message> {
    blocks.dedup_by(|one, other| matches!((one, other), (Block::Snipped, Block::Snipped)));
    let mut messages = Vec::new();
    for block in blocks {
        let (text, files) = match block {
            Block::User { text, files, .. } => (text, files),
            Block::Dropped => continue,
            Block::Snipped => (wording::SNIPPED.into(), Vec::new()),
            Block::Exchange { reply, results } => {
                messages.push(Message::Assistant(reply));
                let message = |result: CallResult| Message::Tool {
                    call_id: result.call_id,
                    text: result.text,
                    failed: result.failed,
                    files: result.files,
                };
                messages.extend(results.into_iter().map(message));
                continue;
            }
        };
        match messages.last_mut() {
            Some(Message::User(earlier, earlier_files)) => {
                *earlier = format!("{earlier}\n\n{text}").into();
                earlier_files.extend(files);
            }
            _ => messages.push(Message::User(text, files)),
        }
    }
    messages
}

#[cfg(test)]
mod tests;
