//! The write-ahead log, which makes a commit durable with one append and one sync.
//!
//! redb opens at once after a kill only if its last durable commit saved the allocator's state, and
//! that costs two syncs and 64 KiB for each GiB of the store. So it does that only when the log is
//! full, which is called a *flush*, and the commits in between are redone from the log.
//!
//! Each flush names a new *lap*, and the log starts again from its first byte. A record counts if it
//! has that lap's name and its checksum, and so do all before it. Records say what rows became, so
//! redoing one that redb has already does no harm.

use std::cell::RefCell;
use std::sync::Arc;

use redb::{Database, Durability, StorageBackend};

use super::changes::{Change, Changes};
use super::disk::{Disk, DiskFile};
use super::tables::Tables;
use crate::store::Result;

/// The key in `meta` of the lap. A store that was closed properly has none, and no log.
pub const LAP: &str = "wal_lap";

/// The lap, the length of the changes, and their CRC-32.
const HEADER_BYTES: usize = 16;

/// More than this is not worth writing twice, and is flushed.
const LARGEST_RECORD: usize = 4 * 1024 * 1024;

/// A sync is slower when the file has grown, so it grows to its full size in this many steps.
const GROWTH_STEPS: usize = 128;

pub struct Wal {
    disk: Arc<dyn Disk>,
    file: DiskFile,
    file_bytes: u64,
    lap: u64,
    end: u64,
    /// Of this lap's changes.
    weight: usize,
}

/// The log of a store that was not closed properly.
pub struct Leftover {
    pub file: DiskFile,
    pub lap: u64,
}

impl Wal {
    /// Redoes what is left over, and flushes that together with `prepare`.
    pub fn start(
        disk: Arc<dyn Disk>,
        database: &Database,
        leftover: Option<Leftover>,
        prepare: impl FnOnce(&mut Tables) -> Result<()>,
    ) -> Result<Self> {
        let (file, last_lap) = match leftover {
            Some(Leftover { file, lap }) => (file, Some(lap)),
            None => (disk.new_wal()?, None),
        };
        let lap = new_lap();
        flush(database, |tables| {
            last_lap.map_or(Ok(()), |last_lap| redo(&*file, last_lap, tables))?;
            prepare(tables)?;
            tables.meta.insert(LAP, lap).map(drop)
        })?;
        Ok(Self { disk, file_bytes: file.len()?, file, lap, end: 0, weight: 0 })
    }

    /// What `work` writes is durable before any reader sees it. After an error, commit no more.
    pub fn commit<T>(
        &mut self,
        database: &Database,
        work: impl FnOnce(&mut Tables) -> Result<T>,
    ) -> Result<T> {
        let room = (self.disk.wal_bytes() - self.weight).min(LARGEST_RECORD);
        let (mut transaction, changes) =
            (database.begin_write()?, RefCell::new(Changes::within(room)));
        let mut tables = Tables::open(&transaction, &changes)?;
        let outcome = work(&mut tables)?;
        if !changes.borrow().fit() {
            (self.lap, self.end, self.weight) = (new_lap(), 0, 0);
            tables.meta.insert(LAP, self.lap)?;
        }
        drop(tables);
        match changes.into_inner() {
            Changes { weight: 0, .. } => return Ok(transaction.abort().map(|()| outcome)?),
            changes if changes.fit() => {
                self.append(changes)?;
                transaction.set_durability(Durability::None)?;
            }
            _ => transaction.set_quick_repair(true),
        }
        transaction.commit()?;
        Ok(outcome)
    }

    /// Leaves the whole store in redb's file.
    pub fn finish(self, database: &Database) -> Result<()> {
        flush(database, |tables| tables.meta.remove(LAP).map(drop))?;
        Ok(self.disk.remove_wal()?)
    }

    fn append(&mut self, Changes { bytes, weight, .. }: Changes) -> Result<()> {
        let start = self.end + HEADER_BYTES as u64;
        let end = start + bytes.len() as u64;
        self.file.write(self.end, &header(self.lap, &bytes))?;
        self.file.write(start, &bytes)?;
        if end > self.file_bytes {
            let zeros = vec![0; self.disk.wal_bytes() / GROWTH_STEPS];
            self.file.write(end, &zeros)?;
            self.file_bytes = end + zeros.len() as u64;
        }
        self.file.sync_data()?;
        (self.end, self.weight) = (end, self.weight + weight);
        Ok(())
    }
}

/// Random, so that neither an old record nor a hide's bytes can pass for a record of this lap.
fn new_lap() -> u64 {
    crate::id::fresh().as_u64_pair().1
}

fn header(lap: u64, changes: &[u8]) -> [u8; HEADER_BYTES] {
    let (length, checksum) = (changes.len() as u128, u128::from(crc32fast::hash(changes)));
    (u128::from(lap) | length << 64 | checksum << 96).to_le_bytes()
}

fn flush(database: &Database, work: impl FnOnce(&mut Tables) -> Result<()>) -> Result<()> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    work(&mut Tables::open(&transaction, &RefCell::default())?)?;
    Ok(transaction.commit()?)
}

fn redo(file: &dyn StorageBackend, lap: u64, tables: &mut Tables) -> Result<()> {
    let (mut offset, mut commits) = (0, 0);
    while let Some(record) = read_record(file, lap, offset)? {
        let mut rest = record.as_slice();
        while !rest.is_empty() {
            tables.redo(&Change::take(&mut rest)?)?;
        }
        offset += (HEADER_BYTES + record.len()) as u64;
        commits += 1;
    }
    tracing::info!(commits, "recovered the store after an unclean stop");
    Ok(())
}

/// `None` past the lap's last whole record.
fn read_record(file: &dyn StorageBackend, lap: u64, offset: u64) -> Result<Option<Vec<u8>>> {
    let start = offset + HEADER_BYTES as u64;
    let Some(rest) = file.len()?.checked_sub(start) else { return Ok(None) };
    let mut found = [0; HEADER_BYTES];
    file.read(offset, &mut found)?;
    let length = (u128::from_le_bytes(found) >> 64) as u32;
    if u64::from(length) > rest.min(LARGEST_RECORD as u64) {
        return Ok(None);
    }
    let mut changes = vec![0; length as usize];
    file.read(start, &mut changes)?;
    Ok((found == header(lap, &changes)).then_some(changes))
}
