//! Hides in redb, in chunks, so that neither a write nor a read holds a large one in memory.

use std::ops::Range;

use redb::{ReadTransaction, ReadableTable};

use super::reminders;
use super::tables::{CHUNKS, Tables, decode_found};
use crate::data::json;
use crate::run::RunId;
use crate::store::{HideInfo, List, NewHide, Reminder, Result, RowKey, rules};
use crate::system::clock::Millis;

pub fn write_chunks(tables: &mut Tables, blob: u128, offset: u64, bytes: &[u8]) -> Result<()> {
    for (number, chunk) in rules::chunks(offset, bytes) {
        tables.chunks.insert((blob, number), chunk)?;
    }
    Ok(())
}

pub fn discard_staged(tables: &mut Tables, blob: u128) -> Result<()> {
    if tables.staged.remove(blob)?.is_some() {
        remove_chunks(tables, blob)?;
    }
    Ok(())
}

/// Uploads that the last process did not finish.
pub fn discard_all_staged(tables: &mut Tables) -> Result<()> {
    let rows = tables.staged.opened()?.iter()?;
    let blobs = rows.map(|row| Ok(row?.0.value())).collect::<Result<Vec<_>>>()?;
    for blob in blobs {
        discard_staged(tables, blob)?;
    }
    Ok(())
}

pub fn put(
    tables: &mut Tables,
    NewHide { id, info, tail }: &NewHide,
    maker: Option<RunId>,
) -> Result<HideInfo> {
    let earlier = sound_info(tables, id)?;
    let kept = match earlier {
        Some(earlier) => {
            discard_staged(tables, info.blob)?;
            HideInfo { stored_at: info.stored_at, ..earlier }
        }
        None => {
            write_chunks(tables, info.blob, info.size - tail.len() as u64, tail)?;
            tables.staged.remove(info.blob)?;
            let reminder = Reminder::at(List::Hides, info.stored_at, &RowKey::Hide(id.clone()));
            reminders::put(tables, Some(reminder))?;
            HideInfo { maker, ..info.clone() }
        }
    };
    tables.hides.insert(&**id, json::to_bytes(&kept).as_slice())?;
    Ok(kept)
}

pub fn relabel(tables: &mut Tables, id: &str, info: &HideInfo) -> Result<()> {
    if let Some(now) = sound_info(tables, id)?.filter(|now| now.blob == info.blob) {
        let info = HideInfo { stored_at: now.stored_at, maker: now.maker, ..info.clone() };
        tables.hides.insert(id, &*json::to_bytes(&info))?;
    }
    Ok(())
}

pub fn note_use(tables: &mut Tables, id: &str, at: Millis) -> Result<()> {
    if let Some(info) = sound_info(tables, id)? {
        tables.hides.insert(id, &*json::to_bytes(&HideInfo { stored_at: at, ..info }))?;
    }
    Ok(())
}

/// An error here would fail every write of the commit, so a row that is bad counts as none.
pub fn sound_info(tables: &Tables, id: &str) -> Result<Option<HideInfo>> {
    Ok(decode_found(tables.hides.opened()?.get(id)?).unwrap_or_default())
}

pub fn remove(tables: &mut Tables, id: &str, blob: u128) -> Result<()> {
    tables.hides.remove(id)?;
    remove_chunks(tables, blob)
}

fn remove_chunks(tables: &mut Tables, blob: u128) -> Result<()> {
    tables.chunks.remove_range((blob, 0)..=(blob, u64::MAX))
}

pub fn read(transaction: &ReadTransaction, blob: u128, range: Range<u64>) -> Result<Vec<u8>> {
    let chunks = transaction.open_table(CHUNKS)?;
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    for number in rules::chunks_of(&range) {
        let chunk = chunks.get((blob, number))?;
        bytes.extend_from_slice(rules::part_of(
            chunk.as_ref().map(|chunk| chunk.value()),
            number,
            &range,
        )?);
    }
    Ok(bytes)
}
