//! A file whose writes wait in memory until they are let through.
//!
//! Opening a database marks its file, and repairs it after a kill. That must not reach a file that
//! turns out to be a newer version's, or one that is only being checked.

use std::ops::Bound;
use std::sync::{Arc, PoisonError, RwLock};

use redb::{BackendError, StorageBackend};

use super::disk::DiskFile;

type Result<T = ()> = std::result::Result<T, BackendError>;

#[derive(Debug)]
enum Change {
    Write(u64, Vec<u8>),
    Resize(u64),
    Sync,
}

#[derive(Debug, Clone)]
pub struct HeldFile(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    file: DiskFile,
    /// `None` once they are let through.
    changes: RwLock<Option<Vec<Change>>>,
}

impl HeldFile {
    pub fn new(file: DiskFile) -> Self {
        Self(Arc::new(Shared { file, changes: Some(Vec::new()).into() }))
    }

    /// Keeps the changes' order and syncs, so a crash here is no worse than one during an open.
    pub fn release(&self) -> Result {
        let mut held = self.0.changes.write().unwrap_or_else(PoisonError::into_inner);
        for change in held.iter().flatten() {
            match change {
                Change::Write(offset, bytes) => self.0.file.write(*offset, bytes)?,
                Change::Resize(length) => self.0.file.set_len(*length)?,
                Change::Sync => self.0.file.sync_data()?,
            }
        }
        *held = None;
        Ok(())
    }

    fn with_changes<T>(&self, look: impl FnOnce(&[Change]) -> T) -> Option<T> {
        self.0.changes.read().unwrap_or_else(PoisonError::into_inner).as_deref().map(look)
    }

    /// `false` means that the change is to be made now.
    fn hold(&self, change: impl FnOnce() -> Change) -> bool {
        self.with_changes(|_| ()).is_some() && {
            let mut held = self.0.changes.write().unwrap_or_else(PoisonError::into_inner);
            held.as_mut().map(|changes| changes.push(change())).is_some()
        }
    }

    fn read_changed(&self, changes: &[Change], offset: u64, out: &mut [u8]) -> Result {
        let stored = self.0.file.len()?;
        let end = offset.saturating_add(out.len() as u64);
        if end > resized(changes).unwrap_or(stored) {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        }
        let index = |position: u64| (position.clamp(offset, end) - offset) as usize;
        out.fill(0);
        if offset < stored {
            self.0.file.read(offset, &mut out[..index(stored)])?;
        }
        for change in changes {
            match change {
                Change::Write(at, bytes) => {
                    let part = &mut out[index(*at)..index(at + bytes.len() as u64)];
                    let rest = bytes.get(offset.saturating_sub(*at) as usize..).unwrap_or_default();
                    part.copy_from_slice(&rest[..part.len()]);
                }
                Change::Resize(length) => out[index(*length)..].fill(0),
                Change::Sync => {}
            }
        }
        Ok(())
    }
}

fn resized(changes: &[Change]) -> Option<u64> {
    changes.iter().rev().find_map(|change| match change {
        Change::Resize(length) => Some(*length),
        _ => None,
    })
}

macro_rules! pass_on {
    ($($method:ident -> $outcome:ty,)*) => {
        $(fn $method(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$outcome> {
            self.0.file.$method(start, end)
        })*
    };
}

impl StorageBackend for HeldFile {
    fn len(&self) -> Result<u64> {
        self.with_changes(resized).flatten().map_or_else(|| self.0.file.len(), Ok)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result {
        self.with_changes(|changes| self.read_changed(changes, offset, out))
            .unwrap_or_else(|| self.0.file.read(offset, out))
    }

    fn set_len(&self, length: u64) -> Result {
        if self.hold(|| Change::Resize(length)) { Ok(()) } else { self.0.file.set_len(length) }
    }

    fn sync_data(&self) -> Result {
        if self.hold(|| Change::Sync) { Ok(()) } else { self.0.file.sync_data() }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result {
        if self.hold(|| Change::Write(offset, bytes.to_vec())) {
            Ok(())
        } else {
            self.0.file.write(offset, bytes)
        }
    }

    fn close(&self) -> Result {
        self.0.file.close()
    }

    pass_on! {
        try_lock_range -> bool,
        try_lock_shared_range -> bool,
        lock_range -> (),
        lock_shared_range -> (),
        unlock_range -> (),
        query_lock_range -> bool,
    }
}
