//! Who is at the other end of a connection from this machine.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpStream;
use tokio::sync::{OnceCell, mpsc, oneshot};

use super::processes::{self, Process};
use super::socket::Socket;
use crate::config::Permit;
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
    lookups: Lookups,
}

impl Peer {
    pub fn of(stream: &TcpStream, lookups: Lookups) -> std::io::Result<Self> {
        let theirs = stream.peer_addr()?;
        let ours = stream.local_addr()?;
        Ok(Self { theirs, ours, caller: Arc::default(), lookups })
    }

    pub async fn caller(&self) -> Caller {
        self.caller.get_or_init(|| self.lookups.ask(self.theirs, self.ours)).await.clone()
    }
}

/// A producer opens many connections at once, so all that wait share one reading of `/proc`.
#[derive(Clone)]
pub struct Lookups(mpsc::UnboundedSender<Question>);

struct Question {
    theirs: SocketAddr,
    ours: SocketAddr,
    reply: oneshot::Sender<Caller>,
}

impl Lookups {
    pub fn start() -> Self {
        let (questions, mut inbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while inbox.recv_many(&mut waiting, usize::MAX).await > 0 {
                let group = std::mem::take(&mut waiting);
                tokio::task::spawn_blocking(|| answer(group)).await.ok();
            }
        });
        Self(questions)
    }

    async fn ask(&self, theirs: SocketAddr, ours: SocketAddr) -> Caller {
        let (reply, caller) = oneshot::channel();
        self.0.send(Question { theirs, ours, reply }).ok();
        caller.await.unwrap_or(Caller::Unknown)
    }
}

fn answer(group: Vec<Question>) {
    // The list is newer than each socket, so it has the supervisor of any program that made one.
    let processes = processes::list();
    for Question { theirs, ours, reply } in group {
        reply.send(identify(theirs, ours, &processes)).ok();
    }
}

fn identify(theirs: SocketAddr, ours: SocketAddr, processes: &[Process]) -> Caller {
    let Some(socket) = Socket::find(theirs, ours) else { return Caller::Unknown };
    let owner = || Caller::Owner(Arc::new(Permit::full(user::name_of(socket.uid))));
    if socket.uid != rustix::process::geteuid().as_raw() {
        return if socket.uid == ROOT { owner() } else { Caller::OtherUser };
    }
    match holder(&socket, processes).map(Process::is_confined) {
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
fn holder<'a>(socket: &Socket, processes: &'a [Process]) -> Option<&'a Process> {
    static LATEST_ID: AtomicU32 = AtomicU32::new(0);
    let latest_id = LATEST_ID.load(Ordering::Relaxed);
    let is_known = processes.iter().any(|process| process.id == latest_id && process.holds(socket));
    let is_passed_over = |process: &Process| {
        is_known && process.id != latest_id && process.is_confined() == Some(false)
    };
    let found =
        processes.iter().find(|process| !is_passed_over(process) && process.holds(socket))?;
    LATEST_ID.store(found.id, Ordering::Relaxed);
    Some(found)
}

/// Whether it is confined, and not known to be in another control group than the socket's maker.
fn may_have_made(process: &Process, socket: &Socket) -> bool {
    if process.is_confined() != Some(true) {
        return false;
    }
    match (process.control_group(), socket.control_group) {
        (Some(own), Some(makers)) => own == makers,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// The client's end, and the server's.
    fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (client, listener.accept().unwrap().0)
    }

    /// It lives until it is waited for.
    fn confined_holder((client, served): &mut (TcpStream, TcpStream)) -> Child {
        // A limit of no file locks is the sandbox's mark.
        let confined = Command::new("bash")
            .args(["-c", "ulimit -x 0 && echo && read"])
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(client.try_clone().unwrap()))
            .spawn()
            .unwrap();
        served.read_exact(&mut [0]).unwrap();
        confined
    }

    async fn caller_of(lookups: &Lookups, (_, served): &(TcpStream, TcpStream)) -> Caller {
        lookups.ask(served.peer_addr().unwrap(), served.local_addr().unwrap()).await
    }

    #[tokio::test]
    async fn a_confined_process_is_found_on_a_socket_that_it_shares_with_the_latest_caller() {
        let lookups = Lookups::start();
        let mut shared = connection();
        assert!(matches!(caller_of(&lookups, &shared).await, Caller::Owner(_)));

        let mut confined = confined_holder(&mut shared);
        let caller = caller_of(&lookups, &shared).await;
        confined.wait().unwrap();

        assert!(matches!(caller, Caller::Confined), "{caller:?}");
    }

    #[tokio::test]
    async fn connections_that_are_looked_up_together_each_get_their_own_caller() {
        let lookups = Lookups::start();
        let mut connections = [connection(), connection(), connection(), connection()];
        let mut confined = confined_holder(&mut connections[1]);
        connections[2].0.shutdown(std::net::Shutdown::Both).unwrap();

        let asked = connections.iter().map(|connection| caller_of(&lookups, connection));
        let callers = futures_util::future::join_all(asked).await;
        confined.wait().unwrap();

        use Caller::{Confined, Owner, Unknown};
        assert!(matches!(callers[..], [Owner(_), Confined, Unknown, Owner(_)]), "{callers:?}");
    }
}
