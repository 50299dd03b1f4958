//! Each queue's lineup in redb.

use std::ops::Range;

use redb::{ReadTransaction, ReadableTable as _};

use super::tables::{BY_STATUS, LINEUP, Tables};
use crate::run::{RunId, Status};
use crate::store::{LineupQuery, Result, RunHead};

fn key(head: &RunHead) -> Option<(&str, &str, u128)> {
    Some((&head.queue, head.lineup()?, head.id.0))
}

pub fn follow(tables: &mut Tables, before: Option<&RunHead>, head: &RunHead) -> Result<()> {
    let (old, new) = (before.and_then(key), key(head));
    if old != new {
        old.map(|old| tables.lineup.remove(old)).transpose()?;
        new.map(|new| tables.lineup.insert(new, ())).transpose()?;
    }
    Ok(())
}

/// For a run whose head is bad, so that its tenant may be unknown.
pub fn forget(tables: &mut Tables, run: RunId) -> Result<()> {
    let mut place = None;
    for row in tables.lineup.opened()?.iter()? {
        let (key, _) = row?;
        let (queue, tenant, id) = key.value();
        if id == run.0 {
            place = Some((queue.to_owned(), tenant.to_owned()));
        }
    }
    if let Some((queue, tenant)) = place {
        tables.lineup.remove((&*queue, &*tenant, run.0))?;
    }
    Ok(())
}

pub fn read(read: &ReadTransaction, query: &LineupQuery) -> Result<Vec<(String, Vec<RunId>)>> {
    let lineup = read.open_table(LINEUP)?;
    let mut found: Vec<(String, Vec<RunId>)> = Vec::new();
    let mut rows = lineup.range((&*query.queue, &*query.after, u128::MAX)..)?;
    while let Some(row) = rows.next() {
        let (key, _) = row?;
        let (queue, tenant, run) = key.value();
        let is_next = found.last().is_none_or(|(last, _)| last != tenant);
        if queue != query.queue || (is_next && found.len() == query.tenants) {
            break;
        }
        if is_next {
            found.push((tenant.to_owned(), Vec::new()));
        }
        let Some((_, runs)) = found.last_mut() else { break };
        runs.extend(Some(RunId(run)).filter(|run| !query.except.contains(run)));
        if runs.len() == query.runs_each {
            rows = lineup.range((queue, tenant, u128::MAX)..)?;
        }
    }
    Ok(found)
}

pub fn depth(
    read: &ReadTransaction,
    queue: &str,
    of: Option<Vec<String>>,
    most: u64,
) -> Result<u64> {
    let Some(tenants) = of else {
        return waiting_in(read, (queue, "", 0)..(&format!("{queue}\0"), "", 0), most);
    };
    let mut count = 0;
    for tenant in &tenants {
        count += waiting_in(read, (queue, tenant, 0)..(queue, tenant, u128::MAX), most - count)?;
    }
    Ok(count)
}

/// A tenant's runs start in order, so only its first are asked whether they have.
fn waiting_in(read: &ReadTransaction, keys: Range<(&str, &str, u128)>, most: u64) -> Result<u64> {
    let lineup = read.open_table(LINEUP)?;
    let by_status = read.open_table(BY_STATUS)?;
    let mut count = 0;
    let mut waiting = String::new();
    for row in lineup.range(keys)? {
        if count >= most {
            break;
        }
        let (key, _) = row?;
        let (_, tenant, run) = key.value();
        if tenant == waiting || by_status.get((Status::Queued.as_str(), run))?.is_some() {
            tenant.clone_into(&mut waiting);
            count += 1;
        }
    }
    Ok(count)
}
