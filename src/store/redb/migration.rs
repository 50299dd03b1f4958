//! The file's side of `store migrate`. Once its contents have moved, it is marked and refused.

use std::path::Path;
use std::sync::Arc;

use super::disk::LocalDisk;
use super::open::{OpenError, Scrutiny, Untouched};
use super::tables::MIGRATED_AT;
use super::{Redb, wal};
use crate::store::StoreError;
use crate::system::clock::{self, Millis};
use crate::system::crash_point;

impl Redb {
    /// Also gives the time of the file's mark, if it has one.
    pub fn open_to_migrate(path: &Path) -> Result<(Self, Option<Millis>), OpenError> {
        let disk = Arc::new(LocalDisk::existing(path));
        let sound = Untouched::open_even_if_migrated(disk.clone(), Scrutiny::Pages)?;
        let migrated_at = sound.migrated_at;
        Ok((Self::start(&*disk, sound.into_writable()?, path)?, migrated_at))
    }

    /// The file stays locked until it is marked, so no daemon can start on it in between.
    pub async fn close_as_migrated(&self) -> Result<(), StoreError> {
        // An open looks for the mark before it redoes the log, so the log goes first.
        self.writer.stop().await?;
        let database = self.database()?;
        let mark = async move {
            wal::flush(&database, |tables| tables.meta.insert(MIGRATED_AT, clock::now()).map(drop))
        };
        crash_point::around(|| "commit:migrated".into(), mark).await?;
        self.close_database().await
    }

    pub fn undo_migration(path: &Path) -> Result<(), OpenError> {
        let disk = Arc::new(LocalDisk::existing(path));
        let sound = Untouched::open_even_if_migrated(disk, Scrutiny::Pages)?;
        if sound.migrated_at.is_none() {
            return Ok(());
        }
        let (database, mut wal) = sound.into_writable()?;
        wal.commit(&database, |tables| tables.meta.remove(MIGRATED_AT).map(drop))?;
        wal.finish(&database)?;
        Ok(database.close().map_err(StoreError::from)?)
    }
}
