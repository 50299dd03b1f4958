//! Journals in redb: one log shared by all runs, in which each append points to the run's last.
//!
//! Keyed by run, a group commit would rewrite a page for every run in it. In a log, it fills a few.

use redb::{ReadTransaction, ReadableTable};

use super::tables::{JOURNAL, TAILS, Tables};
use crate::run::{RunId, Stamped};
use crate::store::rules::Lines;
use crate::store::{Fence, Result, StoreError, records};

/// Where a run's journal ends. All zero for a run that does not exist.
#[derive(Default)]
pub struct Tail {
    position: u64,
    pub fence: Fence,
}

pub fn tail(tails: &impl ReadableTable<u128, (u64, u32, u32)>, run: RunId) -> Result<Tail> {
    let tail = |(position, claim, seq)| Tail { position, fence: Fence { claim, seq } };
    Ok(tails.get(run.0)?.map(|found| tail(found.value())).unwrap_or_default())
}

pub fn append(
    tables: &mut Tables,
    run: RunId,
    after: &Tail,
    claim: u32,
    lines: &Lines,
) -> Result<()> {
    let last = match tables.journal_end {
        Some(last) => last,
        None => tables.journal.opened()?.last()?.map_or(0, |(last, _)| last.value()),
    };
    let position = last + 1;
    tables.journal_end = Some(position);
    tables.journal.insert(position, (after.position, after.fence.seq, &*lines.bytes))?;
    tables.tails.insert(run.0, (position, claim, after.fence.seq + lines.count))?;
    Ok(())
}

pub fn remove(tables: &mut Tables, run: RunId) -> Result<()> {
    let mut position = tables.tails.remove(run.0)?.map_or(0, |tail| tail.value().0);
    while position > 0 {
        position = tables.journal.remove(position)?.map_or(0, |row| row.value().0);
    }
    Ok(())
}

/// Newest first, as far back as the journal is whole.
pub fn each_append(read: &ReadTransaction, run: RunId, mut take: impl FnMut(&[u8])) -> Result<()> {
    let journal = read.open_table(JOURNAL)?;
    let mut position = tail(&read.open_table(TAILS)?, run)?.position;
    while let Some(row) = journal.get(position)? {
        let (previous, _, lines) = row.value();
        take(lines);
        if previous >= position {
            break;
        }
        position = previous;
    }
    Ok(())
}

/// The size of the run's last append.
pub fn last_bytes(
    journal: &impl ReadableTable<u64, (u64, u32, &'static [u8])>,
    tail: &Tail,
) -> Result<usize> {
    Ok(journal.get(tail.position)?.map_or(0, |row| row.value().2.len()))
}

/// The events after the first `skip`.
pub fn read(transaction: &ReadTransaction, run: RunId, skip: u32) -> Result<Vec<Stamped>> {
    let tail = tail(&transaction.open_table(TAILS)?, run)?;
    read_back(&transaction.open_table(JOURNAL)?, run, &tail, skip)
}

pub fn read_back(
    journal: &impl ReadableTable<u64, (u64, u32, &'static [u8])>,
    run: RunId,
    tail: &Tail,
    skip: u32,
) -> Result<Vec<Stamped>> {
    let mut position = tail.position;
    let mut unread = tail.fence.seq;
    let mut newest_first = Vec::new();
    while unread > skip {
        let row = journal
            .get(position)?
            .ok_or_else(|| StoreError::BadRecord(format!("the journal of {run} has a gap")))?;
        let (previous, events_before, lines) = row.value();
        for line in
            Lines::split(lines).rev().take(unread.saturating_sub(events_before.max(skip)) as usize)
        {
            // No newer daemon shares the file, so its records are as good as damaged.
            let event = records::event(line);
            newest_first.push(event.map_err(|fault| StoreError::BadRecord(fault.into_cause()))?);
        }
        position = previous;
        unread = events_before;
    }
    newest_first.reverse();
    Ok(newest_first)
}

#[cfg(test)]
mod tests {
    use redb::ReadableDatabase as _;

    use super::*;
    use crate::run::Event;

    #[test]
    fn interleaved_runs_read_back_in_order_from_any_point() {
        let folder = tempfile::tempdir().unwrap();
        let database = redb::Database::create(folder.path().join("store.redb")).unwrap();
        let transaction = database.begin_write().unwrap();
        let changes = Default::default();
        let mut tables = Tables::of(&transaction, &changes);
        for (run, times) in [(1, 0..3), (2, 10..11), (1, 3..3), (1, 3..4), (2, 11..13), (1, 4..6)] {
            let events: Vec<_> =
                times.map(|at| Event::GoalOpen { message: "a\nb".into() }.at(at)).collect();
            let after = tail(tables.tails.opened().unwrap(), RunId(run)).unwrap();
            append(&mut tables, RunId(run), &after, 0, &Lines::of(&events)).unwrap();
        }
        drop(tables);
        transaction.commit().unwrap();

        let times = |run, skip| -> Vec<u64> {
            read(&database.begin_read().unwrap(), RunId(run), skip)
                .unwrap()
                .iter()
                .map(|event| event.at)
                .collect()
        };
        for skip in 0..8 {
            assert_eq!(times(1, skip), (u64::from(skip)..6).collect::<Vec<_>>());
        }
        assert_eq!((times(2, 0), times(3, 0)), (vec![10, 11, 12], vec![]));
    }
}
