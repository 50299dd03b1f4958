//! Who is at the other end of a connection from this machine.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::socket::Socket;
use crate::config::Permit;
use crate::sandbox;
use crate::system::lock::lock;
use crate::system::user;

const ROOT: u32 = 0;

#[derive(Debug, Clone)]
pub enum Caller {
    /// The daemon's own user or root, outside any sandbox.
    Owner(Arc<Permit>),
    OtherUser,
    Confined,
    Unknown,
}

/// One connection. Its caller is looked up at most once, and only if that matters.
#[derive(Clone)]
pub struct Peer {
    theirs: SocketAddr,
    ours: SocketAddr,
    caller: Arc<OnceCell<Caller>>,
}

impl Peer {
    pub fn of(stream: &TcpStream) -> std::io::Result<Self> {
        Ok(Self { theirs: stream.peer_addr()?, ours: stream.local_addr()?, caller: Arc::default() })
    }

    pub async fn caller(&self) -> Caller {
        let Self { theirs, ours, .. } = *self;
        let look_up = async || {
            let caller = tokio::task::spawn_blocking(move || identify(theirs, ours)).await;
            caller.unwrap_or(Caller::Unknown)
        };
        self.caller.get_or_init(look_up).await.clone()
    }
}

fn identify(theirs: SocketAddr, ours: SocketAddr) -> Caller {
    let Some(socket) = Socket::find(theirs, ours) else { return Caller::Unknown };
    let owner = || Caller::Owner(Arc::new(Permit::full(user::name_of(socket.uid))));
    if socket.uid != rustix::process::geteuid().as_raw() {
        return if socket.uid == ROOT { owner() } else { Caller::OtherUser };
    }
    let processes = processes();
    match holder(&socket, &processes).map(|process| sandbox::is_confined(process)) {
        Some(Some(false)) => owner(),
        Some(Some(true)) => Caller::Confined,
        Some(None) => Caller::Unknown,
        // sshd hides its descriptors, and so can a confined program, whose supervisor shows.
        None if processes.iter().any(|process| may_have_made(process, &socket)) => Caller::Unknown,
        // A program that has ended since would have taken the socket with it.
        None if Socket::find(theirs, ours) == Some(socket) => owner(),
        None => Caller::Unknown,
    }
}

/// A producer opens one connection after another, and searching every process's descriptors is slow.
/// So if the latest holder has this socket too, only a confined process can come before it.
fn holder<'a>(socket: &Socket, processes: &'a [PathBuf]) -> Option<&'a PathBuf> {
    static LATEST: Mutex<Option<PathBuf>> = Mutex::new(None);
    let link = PathBuf::from(format!("socket:[{}]", socket.inode));
    let latest = lock(&LATEST).clone();
    let known_holder = latest.filter(|process| holds(process, &link));
    let found = processes.iter().find(|process| match &known_holder {
        Some(known) if known == *process => true,
        Some(_) if sandbox::is_confined(process) == Some(false) => false,
        _ => holds(process, &link),
    })?;
    *lock(&LATEST) = Some(found.clone());
    Some(found)
}

/// Each process's folder in `/proc`. The newest come first, since a client most often is one, and
/// the daemon last, since it has the most descriptors to search.
fn processes() -> Vec<PathBuf> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut ids: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let own_id = std::process::id();
    ids.sort_unstable_by_key(|id| (*id == own_id, std::cmp::Reverse(*id)));
    ids.into_iter().map(|id| format!("/proc/{id}").into()).collect()
}

fn holds(process: &Path, link: &Path) -> bool {
    let mut descriptors = process.join("fd").read_dir().into_iter().flatten().flatten();
    descriptors.any(|descriptor| descriptor.path().read_link().is_ok_and(|target| target == link))
}

/// Whether it is confined, and not known to be in another control group than the socket's maker.
fn may_have_made(process: &Path, socket: &Socket) -> bool {
    if sandbox::is_confined(process) != Some(true) {
        return false;
    }
    match (control_group(process), socket.control_group) {
        (Some(own), Some(makers)) => own == makers,
        _ => true,
    }
}

/// A group's id is the inode of its folder.
fn control_group(process: &Path) -> Option<u64> {
    let groups = std::fs::read_to_string(process.join("cgroup")).ok()?;
    let folder = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    // Where the older hierarchies are mounted too, the one that counts is `unified`.
    let mut mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new).into_iter();
    let mount = mounts.find(|mount| mount.join("cgroup.controllers").exists())?;
    Some(mount.join(folder).metadata().ok()?.ino())
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_confined_process_is_found_on_a_socket_that_it_shares_with_the_latest_caller() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = listener.local_addr().unwrap();
        let client = TcpStream::connect(ours).unwrap();
        let (mut served, theirs) = listener.accept().unwrap();
        assert!(matches!(identify(theirs, ours), Caller::Owner(_)));

        // A limit of no file locks is the sandbox's mark.
        let mut confined = Command::new("bash")
            .args(["-c", "ulimit -x 0 && echo && read"])
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(client.try_clone().unwrap()))
            .spawn()
            .unwrap();
        served.read_exact(&mut [0]).unwrap();
        let caller = identify(theirs, ours);
        confined.wait().unwrap();

        assert!(matches!(caller, Caller::Confined), "{caller:?}");
    }
}
