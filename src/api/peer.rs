//! Who is at the other end of a connection from this machine.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::{OnceCell, mpsc, oneshot};

use super::holders::{Holder, Processes};
use super::socket::Socket;
use crate::config::Permit;
use crate::system::user;

const ROOT: u32 = 0;

/// The most that share one reading of `/proc`, which grows stale as they are answered.
const LOOKUPS_TOGETHER: usize = 128;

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
    ends: Ends,
    caller: Arc<OnceCell<Caller>>,
    lookups: Lookups,
}

impl Peer {
    pub fn of(stream: &TcpStream, lookups: Lookups) -> std::io::Result<Self> {
        Ok(Self { ends: Ends::of(stream)?, caller: Arc::default(), lookups })
    }

    pub async fn caller(&self) -> Caller {
        self.caller.get_or_init(|| self.lookups.ask(self.ends)).await.clone()
    }
}

#[derive(Clone, Copy)]
struct Ends {
    theirs: SocketAddr,
    ours: SocketAddr,
}

impl Ends {
    fn of(stream: &TcpStream) -> std::io::Result<Self> {
        Ok(Self { theirs: stream.peer_addr()?, ours: stream.local_addr()? })
    }

    fn their_socket(self) -> Option<Socket> {
        Socket::find(self.theirs, self.ours)
    }
}

/// A producer opens many connections at once, so all that wait share one reading of `/proc`.
#[derive(Clone)]
pub struct Lookups(mpsc::Sender<Question>);

struct Question {
    ends: Ends,
    reply: oneshot::Sender<Caller>,
}

impl Lookups {
    pub fn start() -> Self {
        let (questions, mut inbox) = mpsc::channel(LOOKUPS_TOGETHER);
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while inbox.recv_many(&mut waiting, LOOKUPS_TOGETHER).await > 0 {
                let group = std::mem::take(&mut waiting);
                tokio::task::spawn_blocking(|| answer(group)).await.ok();
            }
        });
        Self(questions)
    }

    async fn ask(&self, ends: Ends) -> Caller {
        let (reply, caller) = oneshot::channel();
        self.0.send(Question { ends, reply }).await.ok();
        caller.await.unwrap_or(Caller::Unknown)
    }
}

fn answer(group: Vec<Question>) {
    let sockets: Vec<_> = group.iter().map(|question| question.ends.their_socket()).collect();
    let processes = Processes::list();
    for (Question { ends, reply }, socket) in group.into_iter().zip(sockets) {
        let caller = socket.map_or(Caller::Unknown, |socket| identify(socket, ends, &processes));
        reply.send(caller).ok();
    }
}

fn identify(socket: Socket, ends: Ends, processes: &Processes) -> Caller {
    let owner = || Caller::Owner(Arc::new(Permit::full(user::name_of(socket.uid))));
    if socket.uid != rustix::process::geteuid().as_raw() {
        return if socket.uid == ROOT { owner() } else { Caller::OtherUser };
    }
    match processes.holder_of(&socket) {
        Holder::Free => owner(),
        Holder::Confined => Caller::Confined,
        // A program that has ended since would have taken the socket with it.
        Holder::Hidden if ends.their_socket() == Some(socket) => owner(),
        Holder::Hidden | Holder::MaybeConfined => Caller::Unknown,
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

    /// It lives until `wait` closes its input.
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
        let ends = Ends { theirs: served.peer_addr().unwrap(), ours: served.local_addr().unwrap() };
        lookups.ask(ends).await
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
