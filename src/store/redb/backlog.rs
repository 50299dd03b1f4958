//! Embedded queues in redb. A queue's two ends give its depth, less the gaps that `discard` has left.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use redb::{ReadTransaction, ReadableTable};

use super::links;
use super::tables::{BACKLOG, META, Tables};
use crate::store::{MessageRef, Queued, Result};

fn whole(queue: &str) -> RangeInclusive<(&str, u64)> {
    (queue, 0)..=(queue, u64::MAX)
}

/// The key in `meta` of how many positions between the queue's ends are empty.
fn gaps_key(queue: &str) -> String {
    format!("gaps:{queue}")
}

/// That of the highest position that was discarded. Intake may have read the message there, and
/// would dequeue one that took its place.
fn spent_key(queue: &str) -> String {
    format!("spent:{queue}")
}

fn number(meta: &impl ReadableTable<&'static str, u64>, key: &str) -> Result<u64> {
    Ok(meta.get(key)?.map_or(0, |found| found.value()))
}

/// From the first position to beyond the last.
fn span(
    backlog: &impl ReadableTable<(&'static str, u64), (&'static str, &'static [u8])>,
    queue: &str,
) -> Result<Range<u64>> {
    let mut positions = backlog.range(whole(queue))?.map(|row| row.map(|(key, _)| key.value().1));
    let first = positions.next().transpose()?;
    let last = positions.next_back().transpose()?;
    Ok(first.map_or(0..0, |first| first..last.unwrap_or(first) + 1))
}

pub fn push(tables: &mut Tables, queue: &str, message: &Queued, keys: &[u128]) -> Result<()> {
    let last = tables.backlog.opened()?.range(whole(queue))?.next_back().transpose()?;
    let last = last.map(|(key, _)| key.value().1);
    let position = number(tables.meta.opened()?, &spent_key(queue))?.max(last.unwrap_or(0)) + 1;
    if let Some(skipped @ 1..) = last.map(|last| position - last - 1) {
        let gaps = number(tables.meta.opened()?, &gaps_key(queue))?;
        tables.meta.insert(&*gaps_key(queue), gaps + skipped)?;
    }
    tables.backlog.insert((queue, position), (&*message.id, &*message.body))?;
    links::put_message(tables, queue, position, keys)
}

pub fn remove(tables: &mut Tables, queue: &str, positions: &[u64]) -> Result<()> {
    let key = gaps_key(queue);
    let before = span(tables.backlog.opened()?, queue)?;
    let mut empty = number(tables.meta.opened()?, &key)?;
    for &position in positions {
        empty += u64::from(tables.backlog.remove((queue, position))?.is_some());
        links::remove_message(tables, queue, position)?;
    }
    let after = span(tables.backlog.opened()?, queue)?;
    let beyond_the_ends = (before.end - before.start) - (after.end - after.start);
    match empty.saturating_sub(beyond_the_ends) {
        0 => tables.meta.remove(&*key).map(drop),
        gaps => tables.meta.insert(&*key, gaps).map(drop),
    }
}

pub fn discard(tables: &mut Tables, queue: &str, messages: &[MessageRef]) -> Result<()> {
    let mut positions = Vec::new();
    for MessageRef { position, id } in messages {
        let stored = tables.backlog.opened()?.get((queue, *position))?;
        if stored.is_some_and(|found| found.value().0 == id) {
            positions.push(*position);
        }
    }
    let key = spent_key(queue);
    let spent = positions.iter().copied().fold(number(tables.meta.opened()?, &key)?, u64::max);
    tables.meta.insert(&*key, spent)?;
    remove(tables, queue, &positions)
}

pub fn peek(read: &ReadTransaction, queue: &str, most: usize) -> Result<Vec<(u64, Queued)>> {
    let backlog = read.open_table(BACKLOG)?;
    let rows = backlog.range(whole(queue))?.take(most);
    rows.map(|row| {
        let (key, message) = row?;
        let (id, body) = message.value();
        Ok((key.value().1, Queued { id: id.to_owned(), body: body.to_vec() }))
    })
    .collect()
}

pub fn depth(read: &ReadTransaction, queue: &str) -> Result<u64> {
    let Range { start, end } = span(&read.open_table(BACKLOG)?, queue)?;
    Ok((end - start).saturating_sub(number(&read.open_table(META)?, &gaps_key(queue))?))
}

pub fn depths(read: &ReadTransaction) -> Result<BTreeMap<String, u64>> {
    let backlog = read.open_table(BACKLOG)?;
    let mut depths = BTreeMap::new();
    let mut queue = String::new();
    loop {
        let Some((next, _)) = backlog.range((&*queue, u64::MAX)..)?.next().transpose()? else {
            return Ok(depths);
        };
        queue = next.value().0.to_owned();
        depths.insert(queue.clone(), depth(read, &queue)?);
    }
}
