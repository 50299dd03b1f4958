//! Reminders in redb, and the rows that they name.

use std::ops::Bound::Excluded;

use redb::{ReadTransaction, ReadableTable};

use super::tables::{CACHE, HIDES, ITEMS, MARKS, Tables, decode_found};
use super::{read_counter, runs};
use crate::run::RunId;
use crate::store::{List, Reminder, Rescheduling, Result, Row, RowKey};

pub fn put(tables: &mut Tables, reminder: Option<Reminder>) -> Result<()> {
    reminder.map_or(Ok(()), |reminder| tables.reminders.insert(&*reminder.0, ()).map(drop))
}

pub fn between(
    reminders: &impl ReadableTable<&'static [u8], ()>,
    after: &Reminder,
    before: &Reminder,
    most: usize,
) -> Result<Vec<Reminder>> {
    let rows = reminders.range((Excluded(&*after.0), Excluded(&*before.0)))?.take(most);
    rows.map(|row| Ok(Reminder(row?.0.value().to_vec()))).collect()
}

pub fn reschedule(
    tables: &mut Tables,
    Rescheduling { woken, done, next }: Rescheduling,
) -> Result<()> {
    for run in woken {
        let [after, before] = [run, RunId(run.0 + 1)].map(|run| Reminder::before(List::Kept, run));
        for kept in between(tables.reminders.opened()?, &after, &before, usize::MAX)? {
            tables.reminders.remove(&*kept.0)?;
            put(tables, Some(kept.woken()))?;
        }
    }
    for reminder in done {
        tables.reminders.remove(&*reminder.0)?;
    }
    for reminder in next {
        put(tables, Some(reminder))?;
    }
    Ok(())
}

pub fn look_up(read: &ReadTransaction, key: RowKey) -> Result<Option<Row>> {
    Ok(match key {
        RowKey::Run(run) => runs::head(read, run)?.map(Row::Run),
        RowKey::Hide(id) => {
            let info = decode_found(read.open_table(HIDES)?.get(&*id)?).unwrap_or_default();
            info.map(|info| Row::Hide { id, info })
        }
        RowKey::Item(key) => {
            let known = decode_found(read.open_table(ITEMS)?.get(runs::item_key(&key))?);
            known.unwrap_or_default().map(|known| Row::Item { key, known })
        }
        RowKey::Cached(key) => {
            let cached = decode_found(read.open_table(CACHE)?.get(&*key)?).unwrap_or_default();
            cached.map(|cached| Row::Cached { key, cached })
        }
        RowKey::Counter(name) => read_counter(&read.open_table(MARKS)?, &name)?
            .map(|counter| Row::Counter { name, counter }),
    })
}
