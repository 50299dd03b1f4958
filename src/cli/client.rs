//! How commands reach the store: through the daemon's API. When no daemon has the store open, the
//! command opens it and serves that same API to itself.

use std::io::Write as _;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use super::{Failure, Result, cannot_open, load, load_settings};
use crate::api::{self, Tokens};
use crate::config::{Secrets, Settings};
use crate::limits::Limits;
use crate::store::{OpenError, Postgres, Redb, Store};
use crate::worker::Worker;
use crate::{http, json};

/// A daemon that has opened its store is about to listen.
const DAEMON_PATIENCE: Duration = Duration::from_secs(10);

pub struct Client {
    http: reqwest::Client,
    address: SocketAddr,
    token: Option<String>,
    /// Otherwise the command serves itself, and nothing runs.
    pub is_daemon: bool,
    pub limits: Limits,
}

impl Client {
    pub fn new(address: SocketAddr, token: Option<String>) -> Result<Self> {
        // The API is plain HTTP on this machine, so it needs no certificates and no proxy.
        let http = http::client()
            .tls_certs_only([])
            .no_proxy()
            // Checking or copying a large store says nothing until it is done.
            .read_timeout(Duration::from_secs(3600))
            .build()?;
        Ok(Self { http, address, token, is_daemon: true, limits: Limits::default() })
    }

    pub fn request(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder> {
        if segments.iter().any(|segment| ["", ".", ".."].contains(segment)) {
            return Err(Failure::Usage("a name or id cannot be empty, `.` or `..`".into()));
        }
        let mut url = reqwest::Url::parse(&format!("http://{}/v1", self.address))?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        Ok(self.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth))
    }

    pub async fn send(request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| {
            Failure::Unreachable(format!("the daemon did not answer: {}", http::describe(error)))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Value = response.json().await.unwrap_or_default();
        let hint =
            if status == reqwest::StatusCode::UNAUTHORIZED { "; set CURRIER_TOKEN" } else { "" };
        Err(Failure::Other(format!(
            "{}{hint}",
            problem["detail"].as_str().unwrap_or(status.as_str())
        )))
    }

    pub async fn json(request: RequestBuilder) -> Result<Value> {
        Ok(json::parse_trusted(&Self::send(request).await?.bytes().await?)?)
    }

    pub async fn copy_to_stdout(&self, segments: &[&str]) -> Result {
        let mut response = Self::send(self.request(Method::GET, segments)?).await?;
        while let Some(chunk) = response.chunk().await? {
            std::io::stdout().write_all(&chunk)?;
        }
        Ok(std::io::stdout().flush()?)
    }

    pub async fn post(&self, segments: &[&str], body: &Value) -> Result<Value> {
        Self::json(self.request(Method::POST, segments)?.json(body)).await
    }

    pub async fn get(&self, segments: &[&str]) -> Result<Value> {
        Self::json(self.request(Method::GET, segments)?).await
    }
}

pub async fn with_client(path: &Path, work: impl AsyncFnOnce(&Client) -> Result) -> Result {
    let settings = load_settings(path)?;
    let Some(store) = open_unless_served(&settings).await? else {
        let client = Client::new(daemon_address(&settings), token(&settings))?;
        return work(&Client { limits: settings.limits, ..client }).await;
    };
    let worker = Worker::new(load(path)?.0, store);
    let (listener, token) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, one_time_token()?);
    let client = Client {
        is_daemon: false,
        limits: settings.limits,
        ..Client::new(listener.local_addr()?, Some(token.clone()))?
    };
    api::serve(
        listener,
        api::full(worker.clone(), Tokens { operator: Some(token.into()), producer: None }),
    );
    let outcome = work(&client).await;
    worker.close().await?;
    outcome
}

pub async fn is_served(path: &Path) -> Result<bool> {
    Ok(TcpStream::connect(daemon_address(&load_settings(path)?)).await.is_ok())
}

/// `None` when a daemon answers instead.
async fn open_unless_served(settings: &Settings) -> Result<Option<Arc<dyn Store>>> {
    let (path, address, start) = (&settings.store_path, daemon_address(settings), Instant::now());
    loop {
        let is_served = TcpStream::connect(address).await.is_ok();
        if let Some(postgres) = settings.postgres.clone().filter(|_| !is_served) {
            return Ok(Some(Arc::new(Postgres::new(postgres, false))));
        }
        if is_served && (settings.postgres.is_some() || !path.exists()) {
            return Ok(None);
        }
        if !is_ours(path) {
            let advice = format!(
                "no daemon answers at {address}, and the store {} is not this user's; start the daemon",
                path.display()
            );
            return if is_served { Ok(None) } else { Err(Failure::Other(advice)) };
        }
        match Redb::open(path).await {
            Err(OpenError::InUse) if is_served => return Ok(None),
            Err(OpenError::InUse) if start.elapsed() < DAEMON_PATIENCE => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            opened => {
                return Ok(Some(Arc::new(opened.map_err(|error| cannot_open(path, &error))?)));
            }
        }
    }
}

/// A service keeps its store where systemd says, and under its own user. A command must not make a
/// second one under `/etc`, nor one that the service cannot open.
fn is_ours(store: &Path) -> bool {
    let nearest = store.ancestors().find_map(|path| path.metadata().ok());
    let is_owned = nearest.is_some_and(|file| {
        file.uid() == rustix::process::geteuid().as_raw() || file.mode() & 0o002 != 0
    });
    is_owned && (store.exists() || !store.starts_with("/etc"))
}

fn daemon_address(settings: &Settings) -> SocketAddr {
    match settings.api.listen {
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, any.port()).into()
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, any.port()).into()
        }
        address => address,
    }
}

fn token(settings: &Settings) -> Option<String> {
    let configured = || {
        [&settings.api.token, &settings.api.submit_token]
            .into_iter()
            .flatten()
            .find_map(|token| token.reveal(&mut Secrets::default()).ok())
    };
    std::env::var("CURRIER_TOKEN").ok().or_else(configured)
}

fn one_time_token() -> Result<String> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    random
        .map(|random| hex::encode(random.expose()))
        .map_err(|_| Failure::Other("the system has no randomness".into()))
}
