//! The write-ahead log, which makes a commit durable with one append and one sync.
//!
//! redb opens at once after a kill only if its last durable commit saved the allocator's state, and
//! that costs two syncs and 64 KiB for each GiB of the store. So it does that only when the log is
//! full, which is called a *flush*, and the commits in between are redone from the log.
//!
//! Each flush names a new *lap*, and the log starts again from its first byte. A record counts if it
//! has that lap's name and its checksum, and so do all before it. Records say what rows became, so
//! redoing one that redb has already does no harm. The checksum covers the name, or a write that was
//! cut short after the name would give it to the stale record beneath.
//!
//! A record is begun only when the one before it is on disk, so a power loss can tear none but the
//! last. A bad record with a whole one of its lap anywhere behind it was whole once, and is damage.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use redb::{Database, Durability};

use super::changes::{Change, Changes};
use super::disk::{Disk, DiskFile};
use super::tables::{FORMAT, Tables};
use crate::store::Result;

/// The key in `meta` of the lap. A store that was closed properly has none, and no log.
pub const LAP: &str = "wal_lap";

/// The lap, the length of the changes, and the CRC-32 of the lap and the changes.
const HEADER_BYTES: usize = 16;

/// In the log of a store with an earlier format, the checksum is of the changes alone.
const FIRST_FORMAT_TO_SUM_LAPS: u64 = 5;

/// More than this is not worth writing twice, and is flushed.
const LARGEST_RECORD: usize = 4 * 1024 * 1024;

/// How much of the log a search for records holds in memory.
const SEARCH_BYTES: u64 = 256 * 1024;

/// A sync is slower when the file has grown, so it grows to its full size in this many steps.
const GROWTH_STEPS: usize = 128;

pub struct Wal {
    disk: Arc<dyn Disk>,
    /// Without one, every commit is a flush.
    log: Option<Log>,
    /// A buffer that grew anew in each commit would leave copies of every size with the allocator.
    changes: RefCell<Changes>,
}

pub struct Log {
    file: DiskFile,
    /// The store's, when the lap began.
    format: u64,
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
        let mut log = disk.new_wal()?.map(|file| Log::new(file, FORMAT, 0));
        if log.is_none() {
            tracing::warn!("commits are slow: the store's folder cannot hold a write-ahead log");
        }
        flush(database, |tables| {
            prepare(tables)?;
            if let Some(log) = &mut log {
                log.begin_lap(tables)?;
            }
            Ok(())
        })?;
        Ok(Self { disk, log, changes: RefCell::default() })
    }

    /// What `work` writes is durable before any reader sees it. After an error, commit no more.
    pub fn commit<T>(
        &mut self,
        database: &Database,
        work: impl FnOnce(&mut Tables) -> Result<T>,
    ) -> Result<T> {
        let capacity = self.disk.wal_bytes();
        let room = self.log.as_ref().map_or(0, |log| (capacity - log.weight).min(LARGEST_RECORD));
        let mut transaction = database.begin_write()?;
        self.changes.get_mut().start_afresh(room);
        let mut tables = Tables::of(&transaction, &self.changes);
        let outcome = work(&mut tables)?;
        if let Some(log) = &mut self.log
            && !self.changes.borrow().fit()
        {
            log.begin_lap(&mut tables)?;
        }
        drop(tables);
        match (self.changes.get_mut(), &mut self.log) {
            (Changes { weight: 0, .. }, _) => return Ok(transaction.abort().map(|()| outcome)?),
            (changes, Some(log)) if changes.fit() => {
                log.append(changes, capacity / GROWTH_STEPS)?;
                transaction.set_durability(Durability::None)?;
            }
            _ => transaction.set_quick_repair(true),
        }
        self.changes.get_mut().discard();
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
    pub fn new(file: DiskFile, format: u64, lap: u64) -> Self {
        Self { file, format, room_made: 0, lap, end: 0, weight: 0 }
    }

    /// A lap's name is random, so that neither an old record nor a hide's bytes can pass for its own.
    fn begin_lap(&mut self, tables: &mut Tables) -> Result<()> {
        self.lap = crate::system::id::fresh().as_u64_pair().1;
        self.end = 0;
        self.weight = 0;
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
        self.end = end;
        self.weight += weight;
        Ok(())
    }

    fn header(&self, changes: &[u8]) -> [u8; HEADER_BYTES] {
        let length = changes.len() as u128;
        let mut sum = crc32fast::Hasher::new();
        if self.format >= FIRST_FORMAT_TO_SUM_LAPS {
            sum.update(&self.lap.to_le_bytes());
        }
        sum.update(changes);
        let checksum = u128::from(sum.finalize());
        (u128::from(self.lap) | length << 64 | checksum << 96).to_le_bytes()
    }

    /// Where the lap's records break off, if whole ones come after that.
    pub fn find_damage(&self) -> Result<Option<u64>> {
        let mut end = 0;
        let mut sound = HashSet::new();
        while let Some(record) = self.record_at(end)? {
            sound.insert(self.header(&record));
            end += (HEADER_BYTES + record.len()) as u64;
        }
        // The bad record's length cannot be trusted, so the next one may start anywhere.
        for start in (end..self.file.len()?).step_by(SEARCH_BYTES as usize) {
            for offset in self.places_of_lap(start)? {
                // A torn record may hold copies of earlier ones, if someone submitted the log itself.
                let found = self.record_at(offset)?;
                if found.is_some_and(|record| !sound.contains(&self.header(&record))) {
                    return Ok(Some(end));
                }
            }
        }
        Ok(None)
    }

    /// Where the lap's name begins, within `SEARCH_BYTES` of `start`.
    fn places_of_lap(&self, start: u64) -> Result<Vec<u64>> {
        let name = self.lap.to_le_bytes();
        let length = (self.file.len()? - start).min(SEARCH_BYTES + name.len() as u64 - 1);
        let mut bytes = vec![0; length as usize];
        self.file.read(start, &mut bytes)?;
        let windows = (start..).zip(bytes.windows(name.len()));
        Ok(windows.filter(|(_, window)| *window == name).map(|(offset, _)| offset).collect())
    }

    fn redo(&self, tables: &mut Tables) -> Result<()> {
        let mut offset = 0;
        let mut commits = 0;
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
        // No record is empty. The lap's name before zeros, as in a torn header, would pass for one.
        if length == 0 || u64::from(length) > rest.min(LARGEST_RECORD as u64) {
            return Ok(None);
        }
        let mut changes = vec![0; length as usize];
        self.file.read(start, &mut changes)?;
        Ok((header == self.header(&changes)).then_some(changes))
    }
}

/// Commits to redb's own file, past the log.
pub fn flush(database: &Database, work: impl FnOnce(&mut Tables) -> Result<()>) -> Result<()> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    let changes = RefCell::default();
    let mut tables = Tables::of(&transaction, &changes);
    tables.create_missing()?;
    work(&mut tables)?;
    drop(tables);
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;

    const THIS_LAP: u64 = 0x9E37_79B9_7F4A_7C15;
    const EARLIER_LAP: u64 = 0x8F1B_BCDC_BFA5_3E0B;

    fn record(lap: u64, changes: &[u8]) -> Vec<u8> {
        [&Log::new(Box::new(InMemoryBackend::new()), FORMAT, lap).header(changes), changes].concat()
    }

    fn log_of(bytes: &[u8]) -> Log {
        let file: DiskFile = Box::new(InMemoryBackend::new());
        file.set_len(bytes.len() as u64).unwrap();
        file.write(0, bytes).unwrap();
        Log::new(file, FORMAT, THIS_LAP)
    }

    fn damage_in(bytes: &[u8]) -> Option<u64> {
        log_of(bytes).find_damage().unwrap()
    }

    /// What a lap leaves in the file for the next one to write over.
    fn stale_records() -> Vec<u8> {
        (0..12).flat_map(|number| record(EARLIER_LAP, &[number; 9])).collect()
    }

    #[test]
    fn a_torn_write_gives_no_stale_record_this_laps_name() {
        let new = record(THIS_LAP, b"longer than a stale one");
        for written in 0..new.len() {
            let mut bytes = stale_records();
            bytes[..written].copy_from_slice(&new[..written]);
            assert_eq!(log_of(&bytes).record_at(0).unwrap(), None, "{written} bytes written");
        }
    }

    #[test]
    fn any_flipped_bit_before_a_whole_record_is_damage() {
        let records = ["first", "the second", "last"].map(|it| record(THIS_LAP, it.as_bytes()));
        let sound = [records.concat(), stale_records()].concat();
        assert_eq!(damage_in(&sound), None);

        let second = records[0].len();
        for bit in 0..8 * (second + records[1].len()) {
            let mut damaged = sound.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let start = if bit / 8 < second { 0 } else { second };
            assert_eq!(damage_in(&damaged), Some(start as u64), "bit {bit}");
        }
    }

    #[test]
    fn a_record_is_found_however_long_the_gap_before_it() {
        let search = SEARCH_BYTES as usize;
        for gap in search - HEADER_BYTES..=search {
            let bytes = [vec![0; gap], record(THIS_LAP, b"last")].concat();
            assert_eq!(damage_in(&bytes), Some(0), "a gap of {gap}");
        }
    }

    #[test]
    fn no_part_of_a_last_record_is_damage_even_over_stale_ones() {
        let first = record(THIS_LAP, b"first");
        let last = record(THIS_LAP, &[b"a copy of the log: ", &first[..], b"."].concat());
        for beneath in [vec![0; last.len()], stale_records()] {
            for from in 0..=last.len() {
                for to in from..=last.len() {
                    let mut tail = beneath.clone();
                    tail[from..to].copy_from_slice(&last[from..to]);
                    assert_eq!(damage_in(&[&first[..], &tail].concat()), None, "{from}..{to}");
                }
                assert_eq!(damage_in(&[&first[..], &last[..from]].concat()), None, "cut at {from}");
            }
        }
        assert_eq!(damage_in(&stale_records()), None);
    }
}
