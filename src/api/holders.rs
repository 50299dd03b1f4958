//! Which of the machine's processes holds a socket, by what `/proc` says.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{Dir, DirEntry, readlinkat};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::socket::Socket;
use crate::system::lock::lock;
use crate::{process, sandbox};

pub enum Holder {
    Free,
    Confined,
    /// One that is confined is not ruled out.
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
            |process: &Process| process.may_have_made(socket) || process.had_descriptor_of(socket);
        // A list that could be read has the daemon in it, at least.
        let is_ruled_out = || !self.0.is_empty() && !self.0.iter().any(raises_doubt);
        match self.newest_holder(socket).map(Process::standing) {
            Some(Standing::Free) => Holder::Free,
            Some(Standing::Confined) => Holder::Confined,
            None if is_ruled_out() => Holder::Hidden,
            _ => Holder::MaybeConfined,
        }
    }

    /// A producer opens one connection after another, and searching every process's descriptors is slow.
    /// So if the latest holder has this socket too, only a confined process can come before it.
    fn newest_holder(&self, socket: &Socket) -> Option<&Process> {
        static LATEST: Mutex<Option<Pid>> = Mutex::new(None);
        let latest = *lock(&LATEST);
        let known = self
            .0
            .iter()
            .find(|process| Some(process.id) == latest && process.is_living_holder(socket));
        let found = self.0.iter().find(|process| match known {
            Some(known) if known.id == process.id => true,
            Some(_) if process.standing() == Standing::Free => false,
            _ => process.is_living_holder(socket),
        })?;
        *lock(&LATEST) = Some(found.id);
        Some(found)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Free,
    Confined,
    /// It has ended, or `/proc` keeps it from this user.
    Gone,
    /// The daemon could not look, as when it has no descriptor to spare.
    Unknown,
}

impl Standing {
    fn of(is_confined: io::Result<bool>) -> Self {
        match is_confined.map_err(|error| Errno::from_io_error(&error)) {
            Ok(false) => Self::Free,
            Ok(true) => Self::Confined,
            Err(Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM)) => Self::Gone,
            Err(_) => Self::Unknown,
        }
    }
}

struct Process {
    id: Pid,
    standing: OnceCell<Standing>,
    socket_inodes: OnceCell<HashSet<u32>>,
}

impl Process {
    fn unread(id: Pid) -> Self {
        Self { id, standing: OnceCell::new(), socket_inodes: OnceCell::new() }
    }

    fn standing(&self) -> Standing {
        *self.standing.get_or_init(|| Standing::of(sandbox::is_confined(&self.folder())))
    }

    /// A producer's children inherit its sockets, and may end at any time. One that has must not
    /// stand in for the producer.
    fn is_living_holder(&self, socket: &Socket) -> bool {
        self.had_descriptor_of(socket) && self.standing() != Standing::Gone
    }

    fn had_descriptor_of(&self, socket: &Socket) -> bool {
        let inodes = self.socket_inodes.get_or_init(|| self.read_sockets().unwrap_or_default());
        inodes.contains(&socket.inode)
    }

    /// Whether it may be confined, and is not known to be in another control group than the socket's maker.
    fn may_have_made(&self, socket: &Socket) -> bool {
        if matches!(self.standing(), Standing::Free | Standing::Gone) {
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
        assert!(processes.0[0].had_descriptor_of(&socket));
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

    #[test]
    fn what_cannot_be_read_lets_nobody_in() {
        let socket = Socket { uid: 0, inode: 1, control_group: None };
        let beside_one_with = |error: Errno| {
            let standing = Standing::of(Err(error.into())).into();
            Processes(vec![Process { standing, ..Process::unread(getpid()) }]).holder_of(&socket)
        };
        assert!(matches!(beside_one_with(Errno::NOENT), Holder::Hidden));
        assert!(matches!(beside_one_with(Errno::MFILE), Holder::MaybeConfined));
        assert!(matches!(Processes(Vec::new()).holder_of(&socket), Holder::MaybeConfined));
    }
}
