//! Opening the store, and recovering it after an unclean stop.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{Database, DatabaseError, ReadableDatabase as _, ReadableTable as _, TableError};

use super::disk::Disk;
use super::held::HeldFile;
use super::tables::{FORMAT, INDEXED, MARKS, META, MIGRATED_AT, OLDEST_FORMAT};
use super::wal::{LAP, Log, Wal};
use super::{hides, indexing};
use crate::store::{Counter, StoreError};
use crate::system::clock::{self, Millis};

/// The operating system caches the file too. Half of this holds changed pages, and with less, a busy
/// store writes out and reads back many that are about to change again.
const CACHE_BYTES: usize = 8 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another process has it open")]
    InUse,
    #[error("it has format {0}, and this version of currier reads up to format {FORMAT}")]
    Newer(u64),
    #[error(
        "it has format {0}, from before currier's first release, and this version reads formats \
         {OLDEST_FORMAT} to {FORMAT}; move it away to start a new store"
    )]
    Unreleased(u64),
    #[error("it was not closed properly, and the file with its last commits is missing: {0}")]
    NoWal(std::io::Error),
    #[error(
        "its log is damaged at byte {at}, and whole commits follow the damage\n\
         Keep a copy of the store and its log. Then do one of these:\n\
         - put a backup in their place: currier store restore FILE\n\
         - give up the commits from the damage on: truncate -s {at} {}\n\
         Either way the store forgets its latest items and steps, so `once` calls can repeat.",
        quoted(.log)
    )]
    DamagedWal { log: PathBuf, at: u64 },
    #[error(
        "`store migrate` moved it to PostgreSQL at {:.0}, so its unfinished runs would run twice\n\
         Set `store.url` to that database. If the migration was cut short, run it again.\n\
         To abandon the database instead: currier store restore --undo-migration FILE",
        clock::timestamp(*.0)
    )]
    Migrated(Millis),
    #[error(
        "it is sound, but may still hold erased data, since no fresh copy could take its place: {0}"
    )]
    NotRewritten(String),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{}", .0.clone().into_cause())]
    Store(#[from] StoreError),
}

/// For a command that the reader will paste into a shell.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

/// How much of the file an open reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Scrutiny {
    /// Trusts redb's last durable commit.
    Format,
    /// Checks every page's checksum.
    Pages,
}

/// A database that is locked against others, and whose files are still as they were.
pub struct Untouched {
    disk: Arc<dyn Disk>,
    database: Database,
    file: HeldFile,
    leftover: Option<Log>,
    /// Otherwise the file is new, or not ours.
    pub has_format: bool,
    pub migrated_at: Option<Millis>,
}

impl Untouched {
    pub fn open(disk: Arc<dyn Disk>, scrutiny: Scrutiny) -> Result<Self, OpenError> {
        let store = Self::open_even_if_migrated(disk, scrutiny)?;
        match store.migrated_at {
            Some(at) => Err(OpenError::Migrated(at)),
            None => Ok(store),
        }
    }

    pub(super) fn open_even_if_migrated(
        disk: Arc<dyn Disk>,
        scrutiny: Scrutiny,
    ) -> Result<Self, OpenError> {
        let file = HeldFile::new(disk.database()?);
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(scrutiny == Scrutiny::Pages)
            .set_repair_callback(|repair| {
                tracing::info!(
                    percent = (repair.progress() * 100.0) as u32,
                    "checking the store after an unclean stop"
                );
            })
            .create_with_backend(file.clone())
            .map_err(|error| match error {
                DatabaseError::DatabaseAlreadyOpen => OpenError::InUse,
                error => OpenError::Store(error.into()),
            })?;
        let format = meta(&database, "format")?;
        match format {
            Some(format) if format > FORMAT => return Err(OpenError::Newer(format)),
            Some(format) if format < OLDEST_FORMAT => return Err(OpenError::Unreleased(format)),
            _ => {}
        }
        let leftover = meta(&database, LAP)?.map(|lap| match disk.wal() {
            Ok(file) => Ok(Log::new(file, format.unwrap_or(FORMAT), lap)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(OpenError::NoWal(error)),
            Err(error) => Err(error.into()),
        });
        let leftover = leftover.transpose()?;
        if let Some(log) = &leftover
            && let Some(at) = log.find_damage()?
        {
            return Err(OpenError::DamagedWal { log: disk.wal_path(), at });
        }
        let migrated_at = meta(&database, MIGRATED_AT)?;
        Ok(Self { disk, database, file, leftover, has_format: format.is_some(), migrated_at })
    }

    /// Whether the log may hold commits that the file lacks.
    pub fn is_unclean(&self) -> bool {
        self.leftover.is_some()
    }

    /// As the file has it, without the log.
    pub fn counter(&self, name: &str) -> Result<Option<Counter>, StoreError> {
        match self.database.begin_read()?.open_table(MARKS) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            marks => super::read_counter(&marks?, name),
        }
    }

    pub(super) fn into_writable(self) -> Result<(Database, Wal), OpenError> {
        self.file.release().map_err(std::io::Error::from)?;
        let mut wal = Wal::start(self.disk, &self.database, self.leftover, |tables| {
            tables.meta.insert("format", FORMAT)?;
            if !self.has_format {
                tables.meta.insert(INDEXED, 1)?;
            }
            hides::discard_all_staged(tables)
        })?;
        if meta(&self.database, INDEXED)?.is_none() {
            let read = self.database.begin_read().map_err(StoreError::from)?;
            wal.commit(&self.database, |tables| indexing::index_all(&read, tables))?;
        }
        Ok((self.database, wal))
    }
}

pub fn writable(disk: Arc<dyn Disk>) -> Result<(Database, Wal), OpenError> {
    Untouched::open(disk, Scrutiny::Format)?.into_writable()
}

fn meta(database: &Database, key: &str) -> Result<Option<u64>, StoreError> {
    match database.begin_read()?.open_table(META) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        meta => Ok(meta?.get(key)?.map(|value| value.value())),
    }
}

#[cfg(test)]
mod tests {
    use redb::ReadableTableMetadata as _;

    use super::super::disk::LocalDisk;
    use super::super::tables::{CHUNKS, Tables};
    use super::*;

    fn reopened_after(
        change: impl FnOnce(&mut Tables) -> Result<(), StoreError>,
    ) -> (Result<(Database, Wal), OpenError>, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(LocalDisk::creating(&folder.path().join("store.redb")).unwrap());
        let (first, mut wal) = writable(disk.clone()).unwrap();
        wal.commit(&first, change).unwrap();
        drop(first);
        (writable(disk), folder)
    }

    #[test]
    fn a_newer_format_is_refused() {
        let (reopened, _folder) =
            reopened_after(|tables| tables.meta.insert("format", FORMAT + 1).map(drop));
        assert!(matches!(reopened, Err(OpenError::Newer(format)) if format == FORMAT + 1));
    }

    #[test]
    fn an_unfinished_upload_leaves_no_chunks() {
        let (reopened, _folder) = reopened_after(|tables| {
            tables.staged.insert(7, ())?;
            hides::write_chunks(tables, 7, 0, b"half")
        });
        let (database, _) = reopened.unwrap();
        assert!(database.begin_read().unwrap().open_table(CHUNKS).unwrap().is_empty().unwrap());
    }
}
