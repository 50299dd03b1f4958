//! What `/proc` says of the machine's processes, with each part read at most once.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, DirEntry, readlinkat};

use super::socket::Socket;
use crate::sandbox;

/// It knows nothing of a socket that was made after it was listed.
pub struct Process {
    pub id: u32,
    is_confined: OnceCell<Option<bool>>,
    socket_inodes: OnceCell<HashSet<u32>>,
}

/// The newest come first, since a client most often is one, and the daemon last, since it has the
/// most descriptors to search.
pub fn list() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut ids: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let own_id = std::process::id();
    ids.sort_unstable_by_key(|id| (*id == own_id, std::cmp::Reverse(*id)));
    let unread = |id| Process { id, is_confined: OnceCell::new(), socket_inodes: OnceCell::new() };
    ids.into_iter().map(unread).collect()
}

impl Process {
    /// `None` if the process is gone.
    pub fn is_confined(&self) -> Option<bool> {
        *self.is_confined.get_or_init(|| sandbox::is_confined(&self.folder()))
    }

    /// False too if it hides its descriptors.
    pub fn holds(&self, socket: &Socket) -> bool {
        let inodes = self.socket_inodes.get_or_init(|| self.read_sockets().unwrap_or_default());
        inodes.contains(&socket.inode)
    }

    /// A group's id is the inode of its folder.
    pub fn control_group(&self) -> Option<u64> {
        let groups = std::fs::read_to_string(self.folder().join("cgroup")).ok()?;
        let folder = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        // Where the older hierarchies are mounted too, the one that counts is `unified`.
        let mut mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new).into_iter();
        let mount = mounts.find(|mount| mount.join("cgroup.controllers").exists())?;
        Some(mount.join(folder).metadata().ok()?.ino())
    }

    fn read_sockets(&self) -> Option<HashSet<u32>> {
        // A link is read from the open folder, since each step of a path in `/proc` is slow.
        let descriptors = File::open(self.folder().join("fd")).ok()?;
        let inode_of = |descriptor: DirEntry| {
            let target = readlinkat(&descriptors, descriptor.file_name(), Vec::new()).ok()?;
            target.to_str().ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        };
        Some(Dir::read_from(&descriptors).ok()?.flatten().filter_map(inode_of).collect())
    }

    fn folder(&self) -> PathBuf {
        format!("/proc/{}", self.id).into()
    }
}
