//! Runs in redb: appending to them, and finding them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use redb::{ReadTransaction, ReadableTable};

use super::journal::{self, Tail};
use super::read_ahead::RandomKeys;
use super::tables::{BY_STATUS, COUNTS, ITEMS, JOURNAL, RUNS, TAILS, Tables};
use super::{hides, lineup, links, outbox, reminders, rows, totals};
use crate::data::json;
use crate::run::{RunId, Stamped, Status};
use crate::store::links::of_events;
use crate::store::records::{Indexed, decode};
use crate::store::rules::{Found, Lines};
use crate::store::{
    Advance, Attachments, ItemKey, KnownItem, RUNS_SCANNED_PER_PAGE, Reminder, Result, Row,
    RunCount, RunHead, RunPage, RunQuery, Tip,
};
use crate::system::clock::Millis;

/// In `by_status`, keeps the runs that wait in the store alone out of the way of a start and a scrape.
const SUSPENDED: &str = "suspended";

fn index_name(head: &RunHead) -> &'static str {
    if head.is_suspended { SUSPENDED } else { head.status.as_str() }
}

/// Each name in `by_status`, with the status of its runs.
fn index_names() -> impl Iterator<Item = (&'static str, Status)> {
    let statuses = Status::ALL.iter().map(|status| (status.as_str(), *status));
    statuses.chain([(SUSPENDED, Status::Waiting)])
}

pub fn item_key(key: &ItemKey) -> (&str, &str, &str) {
    (&key.id, &key.queue, &key.variant)
}

/// An append, encoded before it reaches the one writing thread.
pub struct Encoded {
    run: RunId,
    advance: Advance,
    head: Vec<u8>,
    lines: Lines,
    links: links::Keyed,
    with: Arc<Attachments>,
}

impl Encoded {
    pub fn new(run: RunId, advance: Advance, events: &[Stamped], with: Arc<Attachments>) -> Self {
        let head = match &advance {
            Advance::From { head: Some(head), .. } => json::to_bytes(head),
            _ => Vec::new(),
        };
        let links = links::keyed(of_events(events));
        Self { run, advance, head, lines: Lines::of(events), links, with }
    }

    pub fn random_keys(&self) -> Option<RandomKeys> {
        RandomKeys::of(&self.with, &self.links)
    }
}

/// Checks everything before it writes anything, since the transaction is shared with other writes.
pub fn append(
    tables: &mut Tables,
    Encoded { run, advance, head: encoded_head, lines, links, with }: Encoded,
) -> Result<bool> {
    let tail = journal::tail(tables.tails.opened()?, run)?;
    let Some(claim) = found(tables, run, &tail, &advance, &with)?.admits(&advance, &with) else {
        return Ok(false);
    };
    journal::append(tables, run, &tail, claim, &lines)?;
    if let Advance::From { head: Some(head), .. } = advance {
        let replaced = tables.runs.insert(run.0, &*encoded_head)?.map(|old| decode(old.value()));
        let was_bad = matches!(replaced, Some(Err(_)));
        let before = replaced.map(|old| or_rebuilt(old, tables, run, &tail)).transpose()?;
        if was_bad {
            lineup::forget(tables, run)?;
        }
        lineup::follow(tables, before.as_ref().filter(|_| !was_bad), &head)?;
        if let Some((kind, at)) = before.as_ref().and_then(|before| before.timer) {
            tables.timers.remove((kind as u8, at, run.0))?;
        }
        if let Some((kind, at)) = head.timer {
            tables.timers.insert((kind as u8, at, run.0), ())?;
        }
        if before.as_ref().map(index_name) != Some(index_name(&head)) {
            move_status(tables, before.as_ref(), &head)?;
        }
        reminders::put(tables, Reminder::of_run(&head))?;
    }
    attach(tables, run, &with, &links)?;
    Ok(true)
}

pub fn head(transaction: &ReadTransaction, run: RunId) -> Result<Option<RunHead>> {
    let runs = transaction.open_table(RUNS)?;
    let Some(stored) = runs.get(run.0)? else { return Ok(None) };
    decode_head(transaction, &transaction.open_table(TAILS)?, run, stored.value()).map(Some)
}

pub fn decode_head(
    transaction: &ReadTransaction,
    tails: &impl ReadableTable<u128, (u64, u32, u32)>,
    run: RunId,
    stored: &[u8],
) -> Result<RunHead> {
    let tail = journal::tail(tails, run)?;
    let Ok(head) = decode(stored) else {
        let events = journal::read_back(&transaction.open_table(JOURNAL)?, run, &tail, 0);
        return indexed(&transaction.open_table(BY_STATUS)?, run, &tail)?.into_head(events);
    };
    Ok(RunHead { seq: tail.fence.seq, ..head })
}

fn or_rebuilt(head: Result<RunHead>, tables: &Tables, run: RunId, tail: &Tail) -> Result<RunHead> {
    head.or_else(|_| {
        let events = journal::read_back(tables.journal.opened()?, run, tail, 0);
        indexed(tables.by_status.opened()?, run, tail)?.into_head(events)
    })
}

fn indexed(
    by_status: &impl ReadableTable<(&'static str, u128), (&'static str, u64)>,
    run: RunId,
    tail: &Tail,
) -> Result<Indexed> {
    let fence = tail.fence;
    for (name, status) in index_names() {
        if let Some(row) = by_status.get((name, run.0))? {
            let (queue, admitted_at) = row.value();
            return Ok(Indexed { run, fence, queue: queue.to_owned(), status, admitted_at });
        }
    }
    let status = Status::Completed;
    Ok(Indexed { run, fence, queue: String::new(), status, admitted_at: run.made_at() })
}

/// Looks up only what this append depends on.
fn found(
    tables: &Tables,
    run: RunId,
    tail: &Tail,
    advance: &Advance,
    with: &Attachments,
) -> Result<Found> {
    let mut found = Found { fence: tail.fence, is_held: true, ..Found::default() };
    if matches!(advance, Advance::WhileUnfinished)
        && let Some(head) = tables.runs.opened()?.get(run.0)?
    {
        found.is_unfinished =
            !or_rebuilt(decode(head.value()), tables, run, tail)?.status.has_ended();
    }
    if let Some(item) = &with.item {
        found.is_item_known = tables.items.opened()?.get(item_key(&item.key))?.is_some();
    }
    if let Some(turn) = &with.conversation {
        found.latest_in_conversation = tables
            .conversations
            .opened()?
            .get((&*turn.queue, &*turn.id))?
            .map(|latest| RunId(latest.value()));
    }
    Ok(found)
}

pub fn remove(tables: &mut Tables, head: &RunHead, link_keys: &BTreeSet<u128>) -> Result<()> {
    tables.runs.remove(head.id.0)?;
    if let Some(tenant) = head.lineup() {
        tables.lineup.remove((&*head.queue, tenant, head.id.0))?;
    }
    if let Some((kind, at)) = head.timer {
        tables.timers.remove((kind as u8, at, head.id.0))?;
    }
    journal::remove(tables, head.id)?;
    remove_originals(tables, head.id)?;
    links::remove_conversations(tables, head.id)?;
    for &key in link_keys {
        tables.links.remove((key, head.id.0))?;
    }
    leave_status(tables, head)
}

fn remove_originals(tables: &mut Tables, RunId(run): RunId) -> Result<()> {
    tables.originals.remove_range((run, "")..(run + 1, ""))
}

/// It takes effect with `flush_counts`.
fn count(tables: &mut Tables, head: &RunHead, change: i64) {
    *tables.counted.entry((head.queue.clone(), head.status.as_str())).or_default() += change;
}

/// Ends a group of writes.
pub fn flush_counts(tables: &mut Tables) -> Result<()> {
    for ((queue, status), change) in std::mem::take(&mut tables.counted) {
        let key = (&*queue, status);
        let count = tables.counts.opened()?.get(key)?.map_or(0, |count| count.value());
        tables.counts.insert(key, count.saturating_add_signed(change))?;
    }
    Ok(())
}

fn leave_status(tables: &mut Tables, head: &RunHead) -> Result<()> {
    // A head that stands in for a bad one may not know that its run is suspended.
    for (name, _) in index_names().filter(|(_, status)| *status == head.status) {
        tables.by_status.remove((name, head.id.0))?;
    }
    count(tables, head, -1);
    Ok(())
}

fn move_status(tables: &mut Tables, before: Option<&RunHead>, head: &RunHead) -> Result<()> {
    before.map_or(Ok(()), |before| leave_status(tables, before))?;
    if head.status.is_final() {
        remove_originals(tables, head.id)?;
    }
    if head.status != Status::Completed {
        let aged_from = head.aged_from().unwrap_or(head.admitted_at);
        tables.by_status.insert((index_name(head), head.id.0), (&*head.queue, aged_from))?;
    }
    count(tables, head, 1);
    Ok(())
}

fn attach(tables: &mut Tables, run: RunId, with: &Attachments, links: &links::Keyed) -> Result<()> {
    if let Some(item) = &with.item {
        rows::put_item(tables, &item.key, &item.known)?;
        if let Some(original) = &item.original {
            tables
                .originals
                .insert((run.0, &*item.key.id), (&*original.properties, &*original.body))?;
        }
    }
    if let Some(turn) = &with.conversation {
        links::put_conversation(tables, &turn.queue, &turn.id, run)?;
    }
    let mut made = Vec::new();
    for hide in &with.hides {
        if hides::put(tables, hide, Some(run))?.maker == Some(run) {
            made.push(&hide.id);
        }
    }
    links::put(tables, run, links, &made)?;
    for (id, at) in &with.used_hides {
        hides::note_use(tables, id, *at)?;
    }
    outbox::put(tables, &with.outbox)?;
    if let Some((name, at)) = &with.raised {
        let (count, at) =
            tables.marks.opened()?.get(&**name)?.map_or((0, *at), |found| found.value());
        tables.marks.insert(&**name, (count + 1, at))?;
    }
    super::rows::audit(tables, with.audit.as_deref())?;
    for (key, amounts) in &with.totals {
        totals::add(tables, key, *amounts);
    }
    if let Some((key, cached)) = &with.cached {
        rows::put(tables, &Row::Cached { key: key.clone(), cached: cached.clone() })?;
    }
    Ok(())
}

pub fn find(transaction: &ReadTransaction, query: &RunQuery) -> Result<RunPage> {
    let runs = transaction.open_table(RUNS)?;
    let by_status = transaction.open_table(BY_STATUS)?;
    let first = query.after.map_or(0, |run| run.0.saturating_add(1));
    let end = query.before.map_or(u128::MAX, |run| run.0);
    let mut candidates: Box<dyn DoubleEndedIterator<Item = Result<u128>>> =
        match (&query.item_id, query.status) {
            (Some(item_id), _) => {
                let runs = runs_of_item(transaction, item_id)?.into_iter();
                Box::new(runs.filter(|run| (first..end).contains(run)).map(Ok))
            }
            (None, Some(status)) if status != Status::Completed => {
                let named = |name| {
                    let range = by_status.range((name, first)..(name, end))?;
                    Result::Ok(range.map(|row| Ok(row?.0.value().1)))
                };
                if status == Status::Waiting && !query.skips_suspended {
                    let both = [named(status.as_str())?, named(SUSPENDED)?];
                    Box::new(nearest(both, query)?.into_iter().map(Ok))
                } else {
                    Box::new(named(status.as_str())?)
                }
            }
            (None, _) => Box::new(runs.range(first..end)?.map(|row| Ok(row?.0.value()))),
        };
    if query.after.is_none() {
        candidates = Box::new(candidates.rev());
    }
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

/// Of each range, as many as one page can look at.
fn nearest(
    ranges: [impl DoubleEndedIterator<Item = Result<u128>>; 2],
    query: &RunQuery,
) -> Result<BTreeSet<u128>> {
    let most = if query.queue.is_some() { RUNS_SCANNED_PER_PAGE } else { query.limit };
    let mut runs = BTreeSet::new();
    for mut range in ranges {
        for _ in 0..=most {
            let next = if query.after.is_some() { range.next() } else { range.next_back() };
            let Some(run) = next else { break };
            runs.insert(run?);
        }
    }
    Ok(runs)
}

pub fn hindered(transaction: &ReadTransaction) -> Result<Vec<RunHead>> {
    let waiting = Status::Waiting.as_str();
    let mut heads = Vec::new();
    for row in transaction.open_table(BY_STATUS)?.range((waiting, 0)..=(waiting, u128::MAX))?.rev()
    {
        heads.extend(head(transaction, RunId(row?.0.value().1))?.filter(RunHead::needs_worker));
    }
    Ok(heads)
}

pub fn tips(transaction: &ReadTransaction, from: RunId, most: usize) -> Result<Vec<Tip>> {
    let tails = transaction.open_table(TAILS)?;
    let by_status = transaction.open_table(BY_STATUS)?;
    let mut open = BTreeSet::new();
    for (name, _) in index_names().filter(|(_, status)| !status.is_final()) {
        for row in by_status.range((name, 0)..=(name, u128::MAX))? {
            open.insert(RunId(row?.0.value().1));
        }
    }
    let mut tips = Vec::new();
    for &run in open.range(..from) {
        tips.push(Tip { run, seq: journal::tail(&tails, run)?.fence.seq, is_final: false });
    }
    for row in tails.range(from.0..)?.take(most) {
        let (run, tail) = row?;
        let run = RunId(run.value());
        let (_, _, seq) = tail.value();
        tips.push(Tip { run, seq, is_final: !open.contains(&run) });
    }
    Ok(tips)
}

pub fn runs_of_item(transaction: &ReadTransaction, item_id: &str) -> Result<BTreeSet<u128>> {
    let items = transaction.open_table(ITEMS)?;
    let next_id = format!("{item_id}\0");
    let rows = items.range((item_id, "", "")..(&*next_id, "", ""))?;
    let mut runs = BTreeSet::new();
    for row in rows {
        // A bad row names no run.
        runs.extend(decode::<KnownItem>(row?.1.value()).map(|known| known.run.0));
    }
    Ok(runs)
}

pub fn counts(transaction: &ReadTransaction) -> Result<Vec<RunCount>> {
    let table = transaction.open_table(COUNTS)?;
    let oldest = oldest(transaction)?;
    let mut counts = Vec::new();
    for row in table.iter()? {
        let (key, count) = row?;
        let (queue, name) = key.value();
        let count = count.value();
        let Some(status) = Status::named(name) else { continue };
        let oldest_admitted_at = oldest.get(&(queue.to_owned(), status)).copied();
        counts.push(RunCount { queue: queue.to_owned(), status, count, oldest_admitted_at });
    }
    Ok(counts)
}

/// By queue and status. The first run by id need not be the oldest, since it may have slept.
fn oldest(transaction: &ReadTransaction) -> Result<HashMap<(String, Status), Millis>> {
    let by_status = transaction.open_table(BY_STATUS)?;
    let mut oldest = HashMap::new();
    for &status in Status::ALL.iter().filter(|status| !status.has_ended()) {
        for row in by_status.range((status.as_str(), 0)..=(status.as_str(), u128::MAX))? {
            let (_, run) = row?;
            let (queue, aged_from) = run.value();
            let least = oldest.entry((queue.to_owned(), status)).or_insert(aged_from);
            *least = aged_from.min(*least);
        }
    }
    Ok(oldest)
}
