//! The outbox in redb. An entry's id starts with its run's.

use redb::{ReadTransaction, ReadableTable as _};
use serde::Deserialize;

use super::tables::{OUTBOX, Tables};
use crate::data::json;
use crate::run::RunId;
use crate::store::records::{self, decode};
use crate::store::rules::{FoundEntry, revised};
use crate::store::{OutboxEntry, Result, Settlement};

pub fn put(tables: &mut Tables, entries: &[(OutboxEntry, Vec<u8>)]) -> Result<()> {
    for (entry, body) in entries {
        tables.outbox.insert(&*entry.id, (&*json::to_bytes(entry), &**body))?;
    }
    Ok(())
}

pub fn settle(tables: &mut Tables, settlement: &Settlement) -> Result<bool> {
    for entry in settlement.entries() {
        let Some(stored) = tables.outbox.opened()?.get(&*entry.id)? else { return Ok(false) };
        if !FoundEntry::read(stored.value().0, true).admits(settlement, entry) {
            return Ok(false);
        }
    }
    super::rows::audit(tables, settlement.audit.as_ref())?;
    for entry in &settlement.removed {
        tables.outbox.remove(&*entry.id)?;
    }
    for entry in &settlement.rewritten {
        let stored = tables.outbox.opened()?.get(&*entry.id)?.map(|found| found.value().1.to_vec());
        let body = settlement.bodies.get(&entry.id).cloned().or(stored);
        put(tables, body.map(|body| (revised(entry), body)).as_slice())?;
    }
    Ok(true)
}

pub fn list(read: &ReadTransaction, run: Option<RunId>) -> Result<Vec<OutboxEntry>> {
    let start = run.map(|run| run.to_string()).unwrap_or_default();
    let end = format!("{start}{}", char::MAX);
    let outbox = read.open_table(OUTBOX)?;
    let rows = outbox.range(&*start..&*end)?;
    rows.map(|row| Ok(row.map(|(id, found)| records::entry(id.value(), found.value().0))?))
        .collect()
}

pub fn get(read: &ReadTransaction, ids: &[String]) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
    let outbox = read.open_table(OUTBOX)?;
    let mut entries = Vec::new();
    for id in ids {
        if let Some(found) = outbox.get(&**id)? {
            entries.push((records::entry(id, found.value().0), found.value().1.to_vec()));
        }
    }
    Ok(entries)
}

/// How many entries are pending, and how many were given up on.
pub fn counts(read: &ReadTransaction) -> Result<(u64, u64)> {
    #[derive(Deserialize)]
    struct Standing {
        due_at: Option<u64>,
    }

    let mut pending = 0;
    let mut failed = 0;
    for row in read.open_table(OUTBOX)?.iter()? {
        match decode(row?.1.value().0) {
            Ok(Standing { due_at: Some(_) }) => pending += 1,
            _ => failed += 1,
        }
    }
    Ok((pending, failed))
}
