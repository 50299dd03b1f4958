//! Where a store's two files are. Tests put a disk that fails in this place.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use redb::backends::FileBackend;
use redb::{Database, StorageBackend};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

pub type DiskFile = Box<dyn StorageBackend>;

pub trait Disk: Send + Sync {
    fn database(&self) -> io::Result<DiskFile>;
    fn wal(&self) -> io::Result<DiskFile>;
    /// For messages.
    fn wal_path(&self) -> PathBuf;
    /// An empty one in place of any other, with a durable name. `None` if it has nowhere to be.
    fn new_wal(&self) -> io::Result<Option<DiskFile>>;
    /// One that stays does no harm.
    fn remove_wal(&self);
    /// Bounds the log's size, and the time that replaying it takes.
    fn wal_bytes(&self) -> usize;
    /// From this many items and hides on, it pays to read their pages ahead of the writer.
    fn many_keys(&self) -> u64;
    /// Starts work that blocks on these files.
    fn spawn(&self, name: &str, work: BoxFuture<'static, ()>) -> io::Result<()>;
}

pub struct LocalDisk {
    database: PathBuf,
    wal: PathBuf,
}

/// Every name of a store leads to the same log.
pub fn wal_path(database: &Path) -> PathBuf {
    crate::system::file::wal_beside(database.canonicalize().as_deref().unwrap_or(database))
}

impl LocalDisk {
    pub fn existing(path: &Path) -> Self {
        Self { database: path.to_owned(), wal: wal_path(path) }
    }

    /// The store holds prompts and answers, so only its owner may read it.
    pub fn creating(path: &Path) -> io::Result<Self> {
        crate::system::file::create_folder(folder_of(path))?;
        if !path.exists() {
            // redb cannot open a file whose making was cut short, so it gets its name only when whole.
            let draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
            Database::create(draft.path()).and_then(Database::close).map_err(io::Error::other)?;
            match draft.persist_noclobber(path) {
                Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => {
                    return Err(failed.error);
                }
                _ => {}
            }
        }
        File::options().append(true).create(true).mode(0o600).open(path)?;
        // A commit is only durable if the file's name is.
        File::open(folder_of(path))?.sync_all()?;
        Ok(Self::existing(path))
    }

    /// A container may be given the file alone. The folder around it then goes with the container.
    fn is_mounted_by_itself(&self) -> bool {
        statx(CWD, &self.database, AtFlags::empty(), StatxFlags::empty())
            .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    fn naming_wal<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.wal.display()))
        })
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn open(path: &Path) -> io::Result<DiskFile> {
    Ok(Box::new(FileBackend::new(File::options().read(true).write(true).open(path)?)))
}

impl Disk for LocalDisk {
    fn database(&self) -> io::Result<DiskFile> {
        open(&self.database)
    }

    fn wal(&self) -> io::Result<DiskFile> {
        self.naming_wal(open(&self.wal))
    }

    fn wal_path(&self) -> PathBuf {
        self.wal.clone()
    }

    fn new_wal(&self) -> io::Result<Option<DiskFile>> {
        if self.is_mounted_by_itself() {
            return Ok(None);
        }
        let created = match std::fs::remove_file(&self.wal) {
            Err(error) if self.wal.exists() => Err(error),
            _ => File::options().write(true).create_new(true).mode(0o600).open(&self.wal),
        };
        let is_forbidden = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
        };
        if created.as_ref().is_err_and(is_forbidden) {
            return Ok(None);
        }
        let file = self.naming_wal(created)?;
        let database = self.database.metadata()?;
        // Root may be working on a service's store. Anyone else owns the file already.
        let _ = std::os::unix::fs::fchown(&file, Some(database.uid()), Some(database.gid()));
        File::open(folder_of(&self.wal))?.sync_all()?;
        Ok(Some(Box::new(FileBackend::new(file))))
    }

    fn remove_wal(&self) {
        let _ = std::fs::remove_file(&self.wal);
    }

    fn wal_bytes(&self) -> usize {
        32 * 1024 * 1024
    }

    /// A store of a few GiB. One that fits in the system's cache gains nothing.
    fn many_keys(&self) -> u64 {
        1_000_000
    }

    /// The threads are the store's own, so that a hanging name lookup or file write on tokio's
    /// blocking pool cannot hold up a run's journal.
    fn spawn(&self, name: &str, work: BoxFuture<'static, ()>) -> io::Result<()> {
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || runtime.block_on(work))
            .map(drop)
    }
}
