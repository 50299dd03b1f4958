//! Which of the machine's processes holds a socket, by what `/proc` says.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{Dir, DirEntry, readlinkat};
use rustix::process::{Pid, getpid};

use super::socket::Socket;
use crate::system::lock::lock;
use crate::{process, sandbox};

pub enum Holder {
    Free,
    Confined,
    /// None shows, and one that is confined is not ruled out.
    MaybeConfined,
    /// None shows, and none that is confined can have made the socket.
    Hidden,
}

/// The processes of one moment. Each fact about one is read once, however many sockets are asked about.
pub struct Processes(Vec<Process>);

impl Processes {
    /// List them after the sockets are found, so that whoever made one is among them, or has ended.
    pub fn list() -> Self {
        let own_id = getpid();
        let mut ids: Vec<Pid> = process::all_ids().collect();
        // A client is most often among the newest, and the daemon has the most descriptors to search.
        ids.sort_unstable_by_key(|id| (*id == own_id, Reverse(id.as_raw_pid())));
        Self(ids.into_iter().map(Process::unread).collect())
    }

    pub fn holder_of(&self, socket: &Socket) -> Holder {
        // sshd hides its descriptors, and so can a confined program, whose supervisor shows. A holder
        // that has ended may have been confined, and have left the socket to a child.
        let raises_doubt =
            |process: &Process| process.may_have_made(socket) || process.held(socket);
        match self.newest_holder(socket).and_then(Process::is_confined) {
            Some(false) => Holder::Free,
            Some(true) => Holder::Confined,
            None if self.0.iter().any(raises_doubt) => Holder::MaybeConfined,
            None => Holder::Hidden,
        }
    }

    /// A producer opens one connection after another, and searching every process's descriptors is slow.
    /// So if the latest holder has this socket too, only a confined process can come before it.
    fn newest_holder(&self, socket: &Socket) -> Option<&Process> {
        static LATEST: Mutex<Option<Pid>> = Mutex::new(None);
        let latest = *lock(&LATEST);
        let known =
            self.0.iter().find(|process| Some(process.id) == latest && process.holds(socket));
        let found = self.0.iter().find(|process| match known {
            Some(known) if known.id == process.id => true,
            Some(_) if process.is_confined() == Some(false) => false,
            _ => process.holds(socket),
        })?;
        *lock(&LATEST) = Some(found.id);
        Some(found)
    }
}

struct Process {
    id: Pid,
    is_confined: OnceCell<Option<bool>>,
    socket_inodes: OnceCell<HashSet<u32>>,
}

impl Process {
    fn unread(id: Pid) -> Self {
        Self { id, is_confined: OnceCell::new(), socket_inodes: OnceCell::new() }
    }

    /// `None` if it had ended when this was first asked.
    fn is_confined(&self) -> Option<bool> {
        *self.is_confined.get_or_init(|| sandbox::is_confined(&self.folder()))
    }

    /// A producer's children inherit its sockets, and may end at any time. One that has must not
    /// stand in for the producer.
    fn holds(&self, socket: &Socket) -> bool {
        self.held(socket) && self.is_confined().is_some()
    }

    /// Whether the socket was among its descriptors when they were read.
    fn held(&self, socket: &Socket) -> bool {
        let inodes = self.socket_inodes.get_or_init(|| self.read_sockets().unwrap_or_default());
        inodes.contains(&socket.inode)
    }

    /// Whether it is confined, and not known to be in another control group than the socket's maker.
    fn may_have_made(&self, socket: &Socket) -> bool {
        if self.is_confined() != Some(true) {
            return false;
        }
        match (self.control_group(), socket.control_group) {
            (Some(own), Some(makers)) => own == makers,
            _ => true,
        }
    }

    /// A group's id is the inode of its folder.
    fn control_group(&self) -> Option<u64> {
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

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::process::{Command, Stdio};

    use super::*;

    /// The child that shares the client's socket ends after its descriptors are read.
    fn holder_after_a_child_ends(keeps_client: bool) -> Holder {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket =
            Socket::find(client.local_addr().unwrap(), client.peer_addr().unwrap()).unwrap();
        let _kept = keeps_client.then(|| client.try_clone().unwrap());
        let mut child = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(client))
            .spawn()
            .unwrap();
        let processes = Processes([Pid::from_child(&child), getpid()].map(Process::unread).into());
        assert!(processes.0[0].held(&socket));
        // This closes its input, which ends it.
        child.wait().unwrap();
        processes.holder_of(&socket)
    }

    #[test]
    fn a_child_that_has_ended_does_not_stand_in_for_its_parent() {
        assert!(matches!(holder_after_a_child_ends(true), Holder::Free));
    }

    #[test]
    fn a_socket_whose_only_holder_has_ended_is_not_taken_for_hidden() {
        assert!(matches!(holder_after_a_child_ends(false), Holder::MaybeConfined));
    }
}
