//! Runs in redb: appending to them, and finding them.

use std::collections::BTreeSet;

use redb::{ReadTransaction, ReadableTable};

use super::hides;
use super::tables::{BY_STATUS, COUNTS, ITEMS, RUNS, Tables, decode, decode_found};
use crate::json;
use crate::run::{RunId, Status};
use crate::store::{
    Advance, Attachments, Fence, ItemKey, KnownItem, Result, RunCount, RunHead, RunPage, RunQuery,
};

/// Bounds the time that one page of a rare match takes.
const RUNS_SCANNED_PER_PAGE: usize = 20_000;

pub fn item_key(key: &ItemKey) -> (&str, &str, &str) {
    (&key.id, &key.queue, &key.variant)
}

/// Checks everything before it writes anything, since the transaction is shared with other writes.
pub fn append(
    tables: &mut Tables,
    run: RunId,
    advance: Advance,
    events: &[Vec<u8>],
    with: Attachments,
) -> Result<bool> {
    let before: Option<RunHead> = decode_found(tables.runs.get(run.0)?)?;
    let fence = before
        .as_ref()
        .map_or_else(Fence::default, |head| Fence { claim: head.claim, seq: head.seq });
    let head = match (advance, &before) {
        (Advance::To { from, head }, _) if from == fence => head,
        (Advance::WhileUnfinished, Some(head)) if !head.status.has_ended() => {
            RunHead { seq: head.seq + events.len() as u32, ..head.clone() }
        }
        _ => return Ok(false),
    };
    if !can_attach(tables, &with)? {
        return Ok(false);
    }
    for (seq, event) in (fence.seq + 1..).zip(events) {
        tables.journal.insert((run.0, seq), event.as_slice())?;
    }
    tables.runs.insert(run.0, json::to_bytes(&head).as_slice())?;
    if before.as_ref().map(|before| before.status) != Some(head.status) {
        move_status(tables, before.as_ref(), &head)?;
    }
    attach(tables, run, with)?;
    Ok(true)
}

fn can_attach(tables: &Tables, with: &Attachments) -> Result<bool> {
    if let Some(item) = with.item.as_ref().filter(|item| !item.replaces)
        && tables.items.get(item_key(&item.key))?.is_some()
    {
        return Ok(false);
    }
    let Some(turn) = &with.conversation else { return Ok(true) };
    Ok(tables.conversations.get((&*turn.queue, &*turn.id))?.map(|latest| RunId(latest.value()))
        == turn.after)
}

fn move_status(tables: &mut Tables, before: Option<&RunHead>, head: &RunHead) -> Result<()> {
    let run = head.id.0;
    for (status, change) in
        before.map(|before| (before.status, -1)).into_iter().chain([(head.status, 1)])
    {
        let key = (&*head.queue, status.as_str());
        let count = tables.counts.get(key)?.map_or(0, |count| count.value());
        tables.counts.insert(key, count.saturating_add_signed(change))?;
    }
    if let Some(before) = before {
        tables.by_status.remove((before.status.as_str(), run))?;
    }
    if head.status == Status::Completed {
        tables.originals.retain_in((run, "")..(run + 1, ""), |_, _| false)?;
    } else {
        tables.by_status.insert((head.status.as_str(), run), (&*head.queue, head.admitted_at))?;
    }
    Ok(())
}

fn attach(tables: &mut Tables, run: RunId, with: Attachments) -> Result<()> {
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
    for hide in with.hides {
        hides::put(tables, hide)?;
    }
    for (entry, body) in &with.outbox {
        tables.outbox.insert(&*entry.id, (&*json::to_bytes(entry), &**body))?;
    }
    if let Some((key, cached)) = &with.cached {
        tables.cache.insert(&**key, json::to_bytes(cached).as_slice())?;
    }
    Ok(())
}

pub fn find(transaction: &ReadTransaction, query: &RunQuery) -> Result<RunPage> {
    let (runs, by_status) = (transaction.open_table(RUNS)?, transaction.open_table(BY_STATUS)?);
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
    let (mut page, mut last) = (RunPage::default(), None);
    for (scanned, run) in candidates.enumerate() {
        if page.runs.len() >= query.limit || scanned == RUNS_SCANNED_PER_PAGE {
            page.next = last;
            break;
        }
        let run = run?;
        last = Some(RunId(run));
        let matches = |head: &RunHead| {
            query.queue.as_ref().is_none_or(|queue| *queue == head.queue)
                && query.status.is_none_or(|status| status == head.status)
        };
        page.runs.extend(decode_found(runs.get(run)?)?.filter(matches));
    }
    Ok(page)
}

fn runs_of_item(transaction: &ReadTransaction, item_id: &str) -> Result<BTreeSet<u128>> {
    let (items, next_id) = (transaction.open_table(ITEMS)?, format!("{item_id}\0"));
    let rows = items.range((item_id, "", "")..(&*next_id, "", ""))?;
    rows.map(|row| Ok(decode::<KnownItem>(row?.1.value())?.run.0)).collect()
}

pub fn counts(transaction: &ReadTransaction) -> Result<Vec<RunCount>> {
    let (table, by_status) = (transaction.open_table(COUNTS)?, transaction.open_table(BY_STATUS)?);
    let mut counts = Vec::new();
    for row in table.iter()? {
        let (key, count) = row?;
        let ((queue, name), count) = (key.value(), count.value());
        let Some(&status) = Status::ALL.iter().find(|status| status.as_str() == name) else {
            continue;
        };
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
