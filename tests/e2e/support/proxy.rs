//! A TCP proxy that puts network faults between the daemon and one of the test's servers.

use std::sync::{Arc, Mutex};

use reqwest::Url;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::eventually;

#[derive(Default)]
struct Faults {
    /// Cancelled for as long as the link is cut.
    cut: CancellationToken,
    silent: bool,
    rewrite: Option<Rewrite>,
    /// What must still pass before a client is hung up on.
    cues: &'static [&'static str],
    /// A cue, and the first bytes after it that are not to pass.
    silence_at: Option<(&'static [u8], &'static [u8])>,
    /// A cue, and what lets the bytes that hold it pass.
    delay: Option<(&'static [u8], CancellationToken)>,
}

/// Replaces `from`, and the `lead` bytes before it.
#[derive(Clone, Copy)]
struct Rewrite {
    lead: usize,
    from: &'static [u8],
    to: &'static [u8],
}

enum End {
    Closed,
    HangUp,
}

pub struct Proxy {
    /// The server's URL, with the proxy's port in it.
    pub url: String,
    faults: Arc<Mutex<Faults>>,
}

impl Proxy {
    pub async fn to(server_url: &str) -> Self {
        let server_port = Url::parse(server_url).unwrap().port().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let own_port = listener.local_addr().unwrap().port();
        let faults = Arc::default();
        tokio::spawn(accept(listener, server_port, Arc::clone(&faults)));
        Self {
            url: server_url.replace(&format!(":{server_port}"), &format!(":{own_port}")),
            faults,
        }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.faults.lock().unwrap().cut.cancel();
    }

    /// Swallows all traffic and closes nothing.
    pub fn go_silent(&self) {
        self.faults.lock().unwrap().silent = true;
    }

    /// Goes silent in the middle of a message: after `cue`, just before the next `first_lost`.
    pub fn go_silent_at(&self, cue: &'static str, first_lost: &'static [u8]) {
        self.faults.lock().unwrap().silence_at = Some((cue.as_bytes(), first_lost));
    }

    /// Lets new connections through. The old ones have lost bytes, so they are closed.
    pub fn restore(&self) {
        let old = std::mem::take(&mut *self.faults.lock().unwrap());
        old.cut.cancel();
    }

    /// Replaces the next occurrence of `from`, in either direction.
    pub fn rewrite_once(&self, from: &'static [u8], to: &'static [u8]) {
        self.faults.lock().unwrap().rewrite = Some(Rewrite { lead: 0, from, to });
    }

    /// Loses the next AMQP frame that is `rest` after its type and channel.
    pub fn lose_frame(&self, rest: &'static [u8]) {
        self.faults.lock().unwrap().rewrite = Some(Rewrite { lead: 3, from: rest, to: b"" });
    }

    pub async fn wait_for_rewrite(&self) {
        let is_done = async || self.faults.lock().unwrap().rewrite.is_none().then_some(());
        eventually("the proxy to rewrite", is_done).await;
    }

    /// Holds back the next bytes with `cue` in them, and all behind them, until the guard is dropped.
    pub fn delay(&self, cue: &'static [u8]) -> DropGuard {
        let released = CancellationToken::new();
        self.faults.lock().unwrap().delay = Some((cue, released.clone()));
        released.drop_guard()
    }

    /// Waits for each cue in turn, in either direction. The bytes that hold the last are lost, and
    /// their client's connection is closed. The server is not told.
    pub fn hang_up_at(&self, cues: &'static [&'static str]) {
        self.faults.lock().unwrap().cues = cues;
    }
}

async fn accept(listener: TcpListener, server_port: u16, faults: Arc<Mutex<Faults>>) {
    while let Ok((client, _)) = listener.accept().await {
        let cut = faults.lock().unwrap().cut.clone();
        if !cut.is_cancelled() {
            tokio::spawn(cut.run_until_cancelled_owned(link(client, server_port, faults.clone())));
        }
    }
}

async fn link(mut client: TcpStream, port: u16, faults: Arc<Mutex<Faults>>) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let end = tokio::select! {
        end = forward(from_client, to_server, &faults) => end?,
        end = forward(from_server, to_client, &faults) => end?,
    };
    drop(client);
    match end {
        End::Closed => Ok(()),
        End::HangUp => std::future::pending().await,
    }
}

async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    faults: &Mutex<Faults>,
) -> io::Result<End> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let bytes = &buffer[..length];
        if faults.lock().unwrap().silent {
            // Not even a close gets through.
            return std::future::pending().await;
        }
        if bytes.is_empty() {
            return Ok(End::Closed);
        }
        if faults.lock().unwrap().is_last_cue(bytes) {
            return Ok(End::HangUp);
        }
        let delay = faults.lock().unwrap().delay.take_if(|(cue, _)| find(cue, bytes).is_some());
        if let Some((_, released)) = delay {
            released.cancelled().await;
        }
        let bytes = faults.lock().unwrap().rewritten(bytes);
        let passing = faults.lock().unwrap().until_silence(&bytes);
        to.write_all(passing).await?;
    }
}

impl Faults {
    fn is_last_cue(&mut self, bytes: &[u8]) -> bool {
        let Some((cue, rest)) = self.cues.split_first() else { return false };
        if find(cue.as_bytes(), bytes).is_some() {
            self.cues = rest;
        }
        self.cues.is_empty()
    }

    fn rewritten(&mut self, bytes: &[u8]) -> Vec<u8> {
        let Some(Rewrite { lead, from, to }) = self.rewrite else { return bytes.to_vec() };
        let Some(start) = find(from, bytes) else { return bytes.to_vec() };
        self.rewrite = None;
        [&bytes[..start - lead], to, &bytes[start + from.len()..]].concat()
    }

    fn until_silence<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let end = self.silence_at.and_then(|(cue, first_lost)| {
            let start = find(cue, bytes)?;
            Some(start + find(first_lost, &bytes[start..])?)
        });
        self.silent |= end.is_some();
        &bytes[..end.unwrap_or(bytes.len())]
    }
}

fn find(part: &[u8], bytes: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}
