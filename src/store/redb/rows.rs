//! redb's tables, row by row.

use std::collections::BTreeSet;
use std::ops::Bound::{self, Excluded, Unbounded};

use redb::{Key, ReadTransaction, ReadableTable as _, TableDefinition, Value};

use super::tables::*;
use super::{hides, journal, links, read_counter, reminders, runs, totals};
use crate::data::json;
use crate::run::{Link, RunId};
use crate::store::records::decode;
use crate::store::{
    Amounts, AuditEntry, Cached, Counter, HideInfo, ItemKey, KnownItem, List, Original, PLAN_MARK,
    Queued, Read, Reminder, Result, Row, RowKey, Table,
};

pub fn page(read: &ReadTransaction, table: Table, after: Option<&Row>) -> Result<Vec<Read>> {
    let pager = Pager { read, most: table.page_rows() };
    macro_rules! after {
        ($row:pat => $key:expr) => {
            if let Some($row) = after { Excluded($key) } else { Unbounded }
        };
    }
    match table {
        Table::Plans => {
            pager.of(PLANS, after!(Row::Plan { digest, .. } => &**digest), |digest, plan| {
                Ok(Row::Plan { digest: digest.into(), plan: plan.into() })
            })
        }
        Table::Hides => pager.of(HIDES, after!(Row::Hide { id, .. } => &**id), |id, info| {
            Ok(Read::of(decode(info), |info| Row::Hide { id: id.into(), info }))
        }),
        Table::Runs => {
            let tails = read.open_table(TAILS)?;
            pager.of(RUNS, after!(Row::Run(head) => head.id.0), |run, head| {
                Ok(Row::Run(runs::decode_head(read, &tails, RunId(run), head)?))
            })
        }
        Table::Items => pager.of(
            ITEMS,
            after!(Row::Item { key, .. } => runs::item_key(key)),
            |(id, queue, variant), known| {
                let key = ItemKey { queue: queue.into(), id: id.into(), variant: variant.into() };
                Ok(Read::of(decode(known), |known| Row::Item { key, known }))
            },
        ),
        Table::Conversations => pager.of(
            CONVERSATIONS,
            after!(Row::Conversation { queue, id, .. } => (&**queue, &**id)),
            |(queue, id), run| {
                Ok(Row::Conversation { queue: queue.into(), id: id.into(), run: RunId(run) })
            },
        ),
        Table::Originals => pager.of(
            ORIGINALS,
            after!(Row::Original { run, item_id, .. } => (run.0, &**item_id)),
            |(run, item_id), (properties, body)| {
                Ok(Row::Original {
                    run: RunId(run),
                    item_id: item_id.into(),
                    original: Original {
                        body: body.to_vec().into(),
                        properties: properties.into(),
                    },
                })
            },
        ),
        Table::Cache => {
            pager.of(CACHE, after!(Row::Cached { key, .. } => &**key), |key, cached| {
                Ok(Read::of(decode(cached), |cached| Row::Cached { key: key.into(), cached }))
            })
        }
        Table::Backlog => pager.of(
            BACKLOG,
            after!(Row::Message { queue, position, .. } => (&**queue, *position)),
            |(queue, position), (id, body)| {
                Ok(Row::Message {
                    queue: queue.into(),
                    position,
                    message: Queued { id: id.into(), body: body.into() },
                })
            },
        ),
        Table::Audit => pager.of(AUDIT, after!(Row::Audit(entry) => entry.key), |key, entry| {
            Ok(Read::of(decode(entry), |entry| Row::Audit(AuditEntry { key, ..entry })))
        }),
        Table::Totals => pager.of(TOTALS, after!(Row::Total { key, .. } => &**key), |key, sums| {
            Ok(Row::Total { key: key.into(), amounts: Amounts::from_array(sums) })
        }),
        Table::Marks => {
            pager.of(MARKS, after!(Row::Counter { name, .. } => &**name), |name, (value, at)| {
                Ok(Row::Counter { name: name.into(), counter: Counter { value, at } })
            })
        }
    }
}

struct Pager<'a> {
    read: &'a ReadTransaction,
    most: usize,
}

impl Pager<'_> {
    fn of<K: Key + 'static, V: Value + 'static, R: Into<Read>>(
        &self,
        table: TableDefinition<K, V>,
        after: Bound<K::SelfType<'_>>,
        row: impl Fn(K::SelfType<'_>, V::SelfType<'_>) -> Result<R>,
    ) -> Result<Vec<Read>> {
        let table = self.read.open_table(table)?;
        let found = table.range((after, Unbounded))?.take(self.most);
        found
            .map(|found| {
                let (key, value) = found?;
                row(key.value(), value.value()).map(Into::into)
            })
            .collect()
    }
}

pub fn put(tables: &mut Tables, row: &Row) -> Result<()> {
    match row {
        Row::Item { key, known } => put_item(tables, key, known)?,
        Row::Conversation { queue, id, run } => {
            links::put_conversation(tables, queue, id, *run)?;
        }
        Row::Original { run, item_id, original } => {
            let message = (&*original.properties, &*original.body);
            tables.originals.insert((run.0, &**item_id), message)?;
        }
        Row::Cached { key, cached } => {
            tables.cache.insert(&**key, &*json::to_bytes(cached))?;
            reminders::put(tables, Reminder::first_of(row))?;
        }
        Row::Counter { name, counter } => {
            if tables.marks.insert(&**name, (counter.value, counter.at))?.is_none() {
                reminders::put(tables, Reminder::first_of(row))?;
            }
        }
        Row::Plan { digest, plan } => {
            tables.plans.insert(&**digest, &**plan)?;
        }
        Row::Audit(entry) => audit(tables, Some(entry))?,
        Row::Total { key, amounts } => totals::add(tables, key, *amounts),
        Row::Hide { .. } | Row::Run(_) | Row::Message { .. } => {}
    }
    Ok(())
}

pub fn audit(tables: &mut Tables, entry: Option<&AuditEntry>) -> Result<()> {
    if let Some(entry) = entry {
        tables.audit.insert(entry.key, &*json::to_bytes(entry))?;
    }
    Ok(())
}

pub fn put_item(tables: &mut Tables, key: &ItemKey, known: &KnownItem) -> Result<()> {
    let is_new = tables.items.insert(runs::item_key(key), &*json::to_bytes(known))?.is_none();
    let reminder = || Reminder::new(List::Items, known.run, &RowKey::Item(key.clone()));
    reminders::put(tables, is_new.then(reminder))
}

/// `link_keys` are those of a run.
pub fn remove_if_unchanged(
    tables: &mut Tables,
    row: &Row,
    link_keys: &BTreeSet<u128>,
) -> Result<()> {
    match row {
        Row::Run(head) if journal::tail(tables.tails.opened()?, head.id)?.fence.seq == head.seq => {
            runs::remove(tables, head, link_keys)?
        }
        Row::Hide { id, info }
            if decode_found::<HideInfo>(tables.hides.opened()?.get(&**id)?)?
                .is_some_and(|now| now.stored_at == info.stored_at) =>
        {
            hides::remove(tables, id, info.blob)?
        }
        Row::Item { key, known }
            if decode_found::<KnownItem>(tables.items.opened()?.get(runs::item_key(key))?)?
                .is_some_and(|now| now.run == known.run) =>
        {
            tables.items.remove(runs::item_key(key))?;
            // A search must still find a run that outlasts its id.
            if tables.tails.opened()?.get(known.run.0)?.is_some() {
                let link = links::keyed([Link::Item(key.id.clone())].into());
                links::put(tables, known.run, &link, &[])?;
            }
        }
        Row::Conversation { queue, id, run }
            if tables
                .conversations
                .opened()?
                .get((&**queue, &**id))?
                .is_some_and(|now| now.value() == run.0) =>
        {
            tables.conversations.remove((&**queue, &**id))?;
            tables.latest.remove((run.0, &**queue, &**id))?;
        }
        Row::Cached { key, cached }
            if decode_found::<Cached>(tables.cache.opened()?.get(&**key)?)?
                .is_some_and(|now| now.expires_at == cached.expires_at) =>
        {
            tables.cache.remove(&**key)?;
        }
        Row::Total { key, .. } => {
            tables.totals.remove(&**key)?;
        }
        Row::Counter { name, counter }
            if read_counter(tables.marks.opened()?, name)? == Some(*counter) =>
        {
            tables.marks.remove(&**name)?;
            if let Some(digest) = name.strip_prefix(PLAN_MARK) {
                tables.plans.remove(digest)?;
            }
        }
        Row::Audit(entry) => {
            tables.audit.remove(entry.key)?;
        }
        _ => {}
    }
    Ok(())
}
