//! Links in redb.
//!
//! Most hides are named by one run alone, the one that stores them. Such a hide notes its `maker`
//! in its own row, which spares the writer an insert at a random key.

use std::collections::BTreeSet;

use redb::{ReadTransaction, ReadableTable as _};

use super::tables::{AWAITED, HIDES, LATEST, LINKS, OUTBOX, RUNS, TAILS, Tables, decode_found};
use super::{hides, journal, runs};
use crate::run::{Link, RunId};
use crate::store::links::{self, hide_key, key};
use crate::store::{HideHolds, HideInfo, Result, RunHolds};

/// Each with its key, which is worked out before it reaches the one writing thread.
pub type Keyed = Vec<(Link, u128)>;

pub fn keyed(links: BTreeSet<Link>) -> Keyed {
    let with_key = |link| {
        let key = key(&link);
        (link, key)
    };
    links.into_iter().map(with_key).collect()
}

/// `made` are hides that are known to have the run as their maker.
pub fn put(tables: &mut Tables, run: RunId, links: &Keyed, made: &[&String]) -> Result<()> {
    for (link, key) in links {
        if let Link::Hide(id) = link
            && (made.contains(&id)
                || hides::sound_info(tables, id)?.is_some_and(|info| info.maker == Some(run)))
        {
            continue;
        }
        tables.links.insert((*key, run.0), ())?;
    }
    Ok(())
}

/// The keys of all that the run may have, from its journal.
pub fn of_run(read: &ReadTransaction, run: RunId) -> Result<BTreeSet<u128>> {
    let mut keys = BTreeSet::new();
    let mut events = 0;
    journal::each_append(read, run, |lines| {
        for links in links::of_stored(lines) {
            keys.extend(links.iter().map(key));
            events += 1;
        }
    })?;
    if events < journal::tail(&read.open_table(TAILS)?, run)?.fence.seq {
        keys.insert(key(&Link::Unknown));
    }
    Ok(keys)
}

pub fn linked(
    read: &ReadTransaction,
    link: &Link,
    before: RunId,
    most: usize,
) -> Result<Vec<RunId>> {
    let mut runs = BTreeSet::new();
    let key = key(link);
    for row in read.open_table(LINKS)?.range((key, 0)..(key, before.0))?.rev().take(most) {
        runs.insert(row?.0.value().1);
    }
    match link {
        Link::Item(id) => runs.extend(runs::runs_of_item(read, id)?),
        Link::Hide(id) => runs.extend(stored_maker(read, id)?.map(|run| run.0)),
        _ => {}
    }
    Ok(runs.range(..before.0).rev().take(most).copied().map(RunId).collect())
}

fn stored_maker(read: &ReadTransaction, id: &str) -> Result<Option<RunId>> {
    let info = decode_found::<HideInfo>(read.open_table(HIDES)?.get(id)?).unwrap_or_default();
    let Some(maker) = info.and_then(|info| info.maker) else { return Ok(None) };
    Ok(read.open_table(RUNS)?.get(maker.0)?.map(|_| maker))
}

fn is_linked(read: &ReadTransaction, link: &Link) -> Result<bool> {
    Ok(!linked(read, link, RunId::LAST, 1)?.is_empty())
}

pub fn holds_on_run(read: &ReadTransaction, run: RunId) -> Result<RunHolds> {
    let start = run.to_string();
    let end = format!("{start}{}", char::MAX);
    let latest = read.open_table(LATEST)?;
    let latest = latest.range((run.0, "", "")..(run.0 + 1, "", ""))?.next().transpose()?;
    Ok(RunHolds {
        is_continued: is_linked(read, &Link::Earlier(run))?,
        is_followed: is_linked(read, &Link::Source(run))?,
        has_outputs: read.open_table(OUTBOX)?.range(&*start..&*end)?.next().is_some(),
        has_queued_output: is_awaited(read, key(&Link::Source(run)))?,
        latest_in: latest.map(|(key, _)| key.value().1.to_owned()),
    })
}

pub fn holds_on_hide(read: &ReadTransaction, id: &str) -> Result<HideHolds> {
    Ok(HideHolds {
        is_linked: is_linked(read, &Link::Hide(id.to_owned()))?,
        is_queued: is_awaited(read, hide_key(id))?,
    })
}

/// Whether a message on an embedded queue has this key.
fn is_awaited(read: &ReadTransaction, key: u128) -> Result<bool> {
    let awaited = read.open_table(AWAITED)?;
    let first = awaited.range((key, "", 0)..)?.next().transpose()?;
    Ok(first.is_some_and(|(found, _)| found.value().0 == key))
}

pub fn put_message(tables: &mut Tables, queue: &str, position: u64, keys: &[u128]) -> Result<()> {
    for &key in keys {
        tables.awaited.insert((key, queue, position), ())?;
        tables.awaiting.insert((queue, position, key), ())?;
    }
    Ok(())
}

pub fn remove_message(tables: &mut Tables, queue: &str, position: u64) -> Result<()> {
    let rows =
        tables.awaiting.opened()?.range((queue, position, 0)..=(queue, position, u128::MAX))?;
    for key in rows.map(|row| Ok(row?.0.value().2)).collect::<Result<Vec<_>>>()? {
        tables.awaited.remove((key, queue, position))?;
        tables.awaiting.remove((queue, position, key))?;
    }
    Ok(())
}

/// Makes the run its conversation's latest.
pub fn put_conversation(tables: &mut Tables, queue: &str, id: &str, run: RunId) -> Result<()> {
    let before = tables.conversations.insert((queue, id), run.0)?.map(|run| run.value());
    if let Some(before) = before {
        tables.latest.remove((before, queue, id))?;
    }
    tables.latest.insert((run.0, queue, id), ()).map(drop)
}

/// Those whose latest run this is.
pub fn remove_conversations(tables: &mut Tables, RunId(run): RunId) -> Result<()> {
    let mut names = Vec::new();
    for row in tables.latest.opened()?.range((run, "", "")..(run + 1, "", ""))? {
        let (key, _) = row?;
        let (_, queue, id) = key.value();
        names.push((queue.to_owned(), id.to_owned()));
    }
    for (queue, id) in &names {
        tables.conversations.remove((&**queue, &**id))?;
        tables.latest.remove((run, &**queue, &**id))?;
    }
    Ok(())
}
