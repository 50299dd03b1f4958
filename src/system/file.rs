//! Replacing a file all at once.

use std::fs::{DirBuilder, File};
use std::io::{self, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, mkdirat, openat};

/// Makes the folder and its parents, for their owner alone. Their names are on disk when it returns.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = &std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    for parent in folder.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}

/// Leaves `path` with mode 0600, on disk, and never half written. A second try with the same
/// `writer` clears away what a crash left of the first.
pub fn replace(path: &Path, bytes: &[u8], writer: &str) -> io::Result<()> {
    Draft::write(path, bytes, writer)?.put_in_place()
}

/// The same, where others can make links: none in `relative` is followed.
pub fn replace_beneath(root: &Path, relative: &Path, bytes: &[u8]) -> io::Result<()> {
    create_folder(root)?;
    let mut folder = File::open(root)?;
    for name in relative.parent().into_iter().flatten() {
        if mkdirat(&folder, name, Mode::RWXU).is_ok() {
            folder.sync_all()?;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        folder = openat(&folder, name, flags, Mode::empty())?.into();
    }
    let held = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let path = held.join(relative.file_name().unwrap_or_default());
    replace(&path, bytes, &super::id::fresh().to_string())
}

/// A file's next content, on disk beside it under a hidden name. Dropping it removes it.
pub struct Draft {
    hidden: tempfile::TempPath,
    path: PathBuf,
}

impl Draft {
    pub fn write(path: &Path, bytes: &[u8], writer: &str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        create_folder(path.parent().unwrap_or(&path))?;
        Self::remove(&path, writer)?;
        let name = Self::name(&path, writer);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&name)?;
        let hidden = tempfile::TempPath::try_from_path(name)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(Self { hidden, path })
    }

    /// Fails with `NotFound` if the draft has been removed.
    pub fn put_in_place(self) -> io::Result<()> {
        self.hidden.persist(&self.path)?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    /// Removes the draft that `writer` has for `path`, if there is one.
    pub fn remove(path: &Path, writer: &str) -> io::Result<()> {
        match std::fs::remove_file(Self::name(path, writer)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn name(path: &Path, writer: &str) -> PathBuf {
        path.with_file_name(format!(".{writer}.tmp"))
    }
}

/// Of the disk that `path` is, or would be, on.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// The path of a store's write-ahead log.
pub fn wal_beside(store: &Path) -> PathBuf {
    let mut path = store.as_os_str().to_owned();
    path.push("-wal");
    path.into()
}
