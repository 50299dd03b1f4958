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

use redb::{Database, Durability};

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
    /// Without one, every commit is a flush.
    log: Option<Log>,
}

pub struct Log {
    file: DiskFile,
    /// The file is at least this long.
    room_made: u64,
    lap: u64,
    end: u64,
    /// Of this lap's changes.
    weight: usize,
}

impl Wal {
    /// Redoes what an unclean stop has left over, and begins a new log.
    pub fn start(
        disk: Arc<dyn Disk>,
        database: &Database,
        leftover: Option<Log>,
        prepare: impl FnOnce(&mut Tables) -> Result<()>,
    ) -> Result<Self> {
        // The leftover may be a file that an operator made, so it is never written to.
        if let Some(log) = leftover {
            flush(database, |tables| {
                log.redo(tables)?;
                tables.meta.remove(LAP).map(drop)
            })?;
        }
        let mut log = disk.new_wal()?.map(|file| Log::new(file, 0));
        if log.is_none() {
            tracing::warn!("commits are slow: the store's folder cannot hold a write-ahead log");
        }
        flush(database, |tables| {
            prepare(tables)?;
            log.iter_mut().try_for_each(|log| log.begin_lap(tables))
        })?;
        Ok(Self { disk, log })
    }

    /// What `work` writes is durable before any reader sees it. After an error, commit no more.
    pub fn commit<T>(
        &mut self,
        database: &Database,
        work: impl FnOnce(&mut Tables) -> Result<T>,
    ) -> Result<T> {
        let capacity = self.disk.wal_bytes();
        let room = self.log.as_ref().map_or(0, |log| (capacity - log.weight).min(LARGEST_RECORD));
        let (mut transaction, changes) =
            (database.begin_write()?, RefCell::new(Changes::within(room)));
        let mut tables = Tables::open(&transaction, &changes)?;
        let outcome = work(&mut tables)?;
        if let Some(log) = self.log.as_mut().filter(|_| !changes.borrow().fit()) {
            log.begin_lap(&mut tables)?;
        }
        drop(tables);
        match (changes.into_inner(), &mut self.log) {
            (Changes { weight: 0, .. }, _) => return Ok(transaction.abort().map(|()| outcome)?),
            (changes, Some(log)) if changes.fit() => {
                log.append(&changes, capacity / GROWTH_STEPS)?;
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
        self.disk.remove_wal();
        Ok(())
    }
}

impl Log {
    pub fn new(file: DiskFile, lap: u64) -> Self {
        Self { file, room_made: 0, lap, end: 0, weight: 0 }
    }

    /// Its name is random, so that neither an old record nor a hide's bytes can pass for its own.
    fn begin_lap(&mut self, tables: &mut Tables) -> Result<()> {
        (self.lap, self.end, self.weight) = (crate::id::fresh().as_u64_pair().1, 0, 0);
        tables.meta.insert(LAP, self.lap).map(drop)
    }

    fn append(&mut self, Changes { bytes, weight, .. }: &Changes, growth: usize) -> Result<()> {
        let start = self.end + HEADER_BYTES as u64;
        let end = start + bytes.len() as u64;
        if end > self.room_made {
            self.file.write(end, &vec![0; growth])?;
            self.room_made = end + growth as u64;
        }
        self.file.write(self.end, &self.header(bytes))?;
        self.file.write(start, bytes)?;
        self.file.sync_data()?;
        (self.end, self.weight) = (end, self.weight + weight);
        Ok(())
    }

    fn header(&self, changes: &[u8]) -> [u8; HEADER_BYTES] {
        let (length, checksum) = (changes.len() as u128, u128::from(crc32fast::hash(changes)));
        (u128::from(self.lap) | length << 64 | checksum << 96).to_le_bytes()
    }

    fn redo(&self, tables: &mut Tables) -> Result<()> {
        let (mut offset, mut commits) = (0, 0);
        while let Some(record) = self.record_at(offset)? {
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
    fn record_at(&self, offset: u64) -> Result<Option<Vec<u8>>> {
        let start = offset + HEADER_BYTES as u64;
        let Some(rest) = self.file.len()?.checked_sub(start) else { return Ok(None) };
        let mut header = [0; HEADER_BYTES];
        self.file.read(offset, &mut header)?;
        let length = (u128::from_le_bytes(header) >> 64) as u32;
        if u64::from(length) > rest.min(LARGEST_RECORD as u64) {
            return Ok(None);
        }
        let mut changes = vec![0; length as usize];
        self.file.read(start, &mut changes)?;
        Ok((header == self.header(&changes)).then_some(changes))
    }
}

fn flush(database: &Database, work: impl FnOnce(&mut Tables) -> Result<()>) -> Result<()> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    work(&mut Tables::open(&transaction, &RefCell::default())?)?;
    Ok(transaction.commit()?)
}
