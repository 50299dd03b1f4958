//! Runs in redb: appending to them, and finding them.

use std::collections::BTreeSet;
use std::sync::Arc;

use redb::{ReadTransaction, ReadableTable};

use super::journal;
use super::tables::{BY_STATUS, COUNTS, ITEMS, RUNS, TAILS, Tables, decode_found};
use super::{hides, outbox};
use crate::data::json;
use crate::run::{RunId, Stamped, Status};
use crate::store::rules::{Found, Lines, decode};
use crate::store::{
    Advance, Attachments, Fence, ItemKey, KnownItem, RUNS_SCANNED_PER_PAGE, Result, RunCount,
    RunHead, RunPage, RunQuery,
};

pub fn item_key(key: &ItemKey) -> (&str, &str, &str) {
    (&key.id, &key.queue, &key.variant)
}

/// An append, encoded before it reaches the one writing thread.
pub struct Encoded {
    run: RunId,
    advance: Advance,
    head: Vec<u8>,
    lines: Lines,
    with: Arc<Attachments>,
}

impl Encoded {
    pub fn new(run: RunId, advance: Advance, events: &[Stamped], with: Arc<Attachments>) -> Self {
        let head = match &advance {
            Advance::From { head: Some(head), .. } => json::to_bytes(head),
            _ => Vec::new(),
        };
        Self { run, advance, head, lines: Lines::of(events), with }
    }
}

/// Checks everything before it writes anything, since the transaction is shared with other writes.
pub fn append(
    tables: &mut Tables,
    Encoded { run, advance, head: encoded_head, lines, with }: Encoded,
) -> Result<bool> {
    let tail = journal::tail(&*tables.tails, run)?;
    let Some(claim) = found(tables, run, tail.fence, &advance, &with)?.admits(&advance, &with)
    else {
        return Ok(false);
    };
    journal::append(tables, run, &tail, claim, &lines)?;
    if let Advance::From { head: Some(head), .. } = advance {
        let before: Option<RunHead> = decode_found(tables.runs.insert(run.0, &*encoded_head)?)?;
        if let Some((kind, at)) = before.as_ref().and_then(|before| before.timer) {
            tables.timers.remove((kind as u8, at, run.0))?;
        }
        if let Some((kind, at)) = head.timer {
            tables.timers.insert((kind as u8, at, run.0), ())?;
        }
        if before.as_ref().map(|before| before.status) != Some(head.status) {
            move_status(tables, before.as_ref(), &head)?;
        }
    }
    attach(tables, run, &with)?;
    Ok(true)
}

pub fn head(transaction: &ReadTransaction, run: RunId) -> Result<Option<RunHead>> {
    let seq = journal::tail(&transaction.open_table(TAILS)?, run)?.fence.seq;
    Ok(decode_found(transaction.open_table(RUNS)?.get(run.0)?)?.map(|head| RunHead { seq, ..head }))
}

/// Looks up only what this append depends on.
fn found(
    tables: &Tables,
    run: RunId,
    fence: Fence,
    advance: &Advance,
    with: &Attachments,
) -> Result<Found> {
    let mut found = Found { fence, is_held: true, ..Found::default() };
    if matches!(advance, Advance::WhileUnfinished) {
        found.is_unfinished = decode_found::<RunHead>(tables.runs.get(run.0)?)?
            .is_some_and(|head| !head.status.has_ended());
    }
    if let Some(item) = &with.item {
        found.is_item_known = tables.items.get(item_key(&item.key))?.is_some();
    }
    if let Some(turn) = &with.conversation {
        found.latest_in_conversation = tables
            .conversations
            .get((&*turn.queue, &*turn.id))?
            .map(|latest| RunId(latest.value()));
    }
    Ok(found)
}

pub fn remove(tables: &mut Tables, head: &RunHead) -> Result<()> {
    tables.runs.remove(head.id.0)?;
    journal::remove(tables, head.id)?;
    remove_originals(tables, head.id)?;
    leave_status(tables, head)
}

fn remove_originals(tables: &mut Tables, RunId(run): RunId) -> Result<()> {
    tables.originals.remove_range((run, "")..(run + 1, ""))
}

fn count(tables: &mut Tables, head: &RunHead, change: i64) -> Result<()> {
    let key = (&*head.queue, head.status.as_str());
    let count = tables.counts.get(key)?.map_or(0, |count| count.value());
    tables.counts.insert(key, count.saturating_add_signed(change))?;
    Ok(())
}

fn leave_status(tables: &mut Tables, head: &RunHead) -> Result<()> {
    tables.by_status.remove((head.status.as_str(), head.id.0))?;
    count(tables, head, -1)
}

fn move_status(tables: &mut Tables, before: Option<&RunHead>, head: &RunHead) -> Result<()> {
    before.map_or(Ok(()), |before| leave_status(tables, before))?;
    if head.status.is_final() {
        remove_originals(tables, head.id)?;
    }
    if head.status != Status::Completed {
        tables
            .by_status
            .insert((head.status.as_str(), head.id.0), (&*head.queue, head.admitted_at))?;
    }
    count(tables, head, 1)
}

fn attach(tables: &mut Tables, run: RunId, with: &Attachments) -> Result<()> {
    if let Some(item) = &with.item {
        tables.items.insert(item_key(&item.key), json::to_bytes(&item.known).as_slice())?;
        if let Some(original) = &item.original {
            tables
                .originals
                .insert((run.0, &*item.key.id), (&*original.properties, &*original.body))?;
        }
    }
    if let Some(turn) = &with.conversation {
        tables.conversations.insert((&*turn.queue, &*turn.id), run.0)?;
    }
    for hide in &with.hides {
        hides::put(tables, hide)?;
    }
    for (id, at) in &with.used_hides {
        hides::note_use(tables, id, *at)?;
    }
    outbox::put(tables, &with.outbox)?;
    if let Some((key, cached)) = &with.cached {
        tables.cache.insert(&**key, json::to_bytes(cached).as_slice())?;
    }
    Ok(())
}

pub fn find(transaction: &ReadTransaction, query: &RunQuery) -> Result<RunPage> {
    let runs = transaction.open_table(RUNS)?;
    let by_status = transaction.open_table(BY_STATUS)?;
    let before = query.before.map_or(u128::MAX, |run| run.0);
    let candidates: Box<dyn Iterator<Item = Result<u128>>> = match (&query.item_id, query.status) {
        (Some(item_id), _) => Box::new(
            runs_of_item(transaction, item_id)?
                .into_iter()
                .rev()
                .filter(|run| *run < before)
                .map(Ok),
        ),
        (None, Some(status)) if status != Status::Completed => {
            let range = by_status.range((status.as_str(), 0)..(status.as_str(), before))?;
            Box::new(range.rev().map(|row| Ok(row?.0.value().1)))
        }
        (None, _) => Box::new(runs.range(..before)?.rev().map(|row| Ok(row?.0.value()))),
    };
    let mut page = RunPage::default();
    let mut last = None;
    for (scanned, run) in candidates.enumerate() {
        if page.runs.len() >= query.limit || scanned == RUNS_SCANNED_PER_PAGE {
            page.next = last;
            break;
        }
        let run = run?;
        last = Some(RunId(run));
        page.runs.extend(head(transaction, RunId(run))?.filter(|head| query.matches(head)));
    }
    Ok(page)
}

fn runs_of_item(transaction: &ReadTransaction, item_id: &str) -> Result<BTreeSet<u128>> {
    let items = transaction.open_table(ITEMS)?;
    let next_id = format!("{item_id}\0");
    let rows = items.range((item_id, "", "")..(&*next_id, "", ""))?;
    rows.map(|row| Ok(decode::<KnownItem>(row?.1.value())?.run.0)).collect()
}

pub fn counts(transaction: &ReadTransaction) -> Result<Vec<RunCount>> {
    let table = transaction.open_table(COUNTS)?;
    let by_status = transaction.open_table(BY_STATUS)?;
    let mut counts = Vec::new();
    for row in table.iter()? {
        let (key, count) = row?;
        let (queue, name) = key.value();
        let count = count.value();
        let Some(status) = Status::named(name) else { continue };
        let mut oldest_admitted_at = None;
        if count > 0 && !status.has_ended() {
            for row in by_status.range((name, 0)..=(name, u128::MAX))? {
                let (_, run) = row?;
                if run.value().0 == queue {
                    oldest_admitted_at = Some(run.value().1);
                    break;
                }
            }
        }
        counts.push(RunCount { queue: queue.to_owned(), status, count, oldest_admitted_at });
    }
    Ok(counts)
}
