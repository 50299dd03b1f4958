//! Backing up and compacting the redb file.

use std::path::Path;
use std::sync::Arc;

use redb::{CompactionMode, Database, ReadableDatabase as _};

use super::disk::LocalDisk;
use super::open::{self, OpenError, Scrutiny, Untouched};
use crate::store::StoreError;

/// Copies one read transaction, so the copy is of a single instant while writes go on.
pub fn back_up(database: &Database, to: &Path) -> Result<(), OpenError> {
    let (copy, mut wal) = open::writable(Arc::new(LocalDisk::creating(to)?))?;
    wal.commit(&copy, |tables| tables.copy_from(&database.begin_read()?))?;
    wal.finish(&copy)?;
    Ok(copy.close().map_err(StoreError::from)?)
}

pub fn compact(path: &Path) -> Result<(), OpenError> {
    // Moving pages would give damaged ones fresh checksums.
    let sound = Untouched::open(Arc::new(LocalDisk::existing(path)), Scrutiny::Pages)?;
    let (mut database, wal) = sound.into_writable()?;
    wal.finish(&database)?;
    database
        .compact(CompactionMode::default())
        .map_err(|error| StoreError::Failed(error.to_string()))?;
    Ok(database.close().map_err(StoreError::from)?)
}
