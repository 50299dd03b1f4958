//! Replacing a file all at once.

use std::fs::{DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

/// Makes the folder and its parents, for their owner alone. Their names are on disk when it returns.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = &std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Leaves `path` with mode 0600, on disk, and never half written. A second try with the same
/// `writer` clears away what a crash left of the first.
pub fn replace(path: &Path, bytes: &[u8], writer: &str) -> io::Result<()> {
    let path = &std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let draft = folder.join(format!(".{writer}.tmp"));
    let _ = std::fs::remove_file(&draft);
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        std::fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    File::open(folder)?.sync_all()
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
