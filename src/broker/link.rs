//! One connection, kept up. lapin's own recovery stays off: it does not recover channels.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt as _;
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, Event};
use tokio::sync::watch;

use super::{BrokerError, call, socket};
use crate::config::{BrokerSettings, SecretText, Secrets};
use crate::system::retry;

const HEARTBEAT_SECONDS: u16 = 10;

/// A connection that lasted this long was a success, and the delays start afresh.
const STABLE_AFTER: Duration = Duration::from_secs(10);

pub struct Link {
    purpose: &'static str,
    connection: watch::Sender<Option<Arc<Connection>>>,
}

impl Link {
    pub fn new(purpose: &'static str) -> Self {
        Self { purpose, connection: watch::Sender::new(None) }
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        self.connection.borrow().clone().filter(|connection| connection.status().connected())
    }

    pub async fn until_connected(&self) {
        let _ = self
            .connection
            .subscribe()
            .wait_for(|link| link.as_ref().is_some_and(|link| link.status().connected()))
            .await;
    }

    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        let connection = self
            .current()
            .ok_or_else(|| BrokerError::Other("the broker is not connected".into()))?;
        call(connection.create_channel()).await
    }

    /// Connects for ever, to each URL in turn, and runs `on_connect` on each new connection.
    pub async fn maintain<F: Future<Output = ()>>(
        &self,
        settings: &BrokerSettings,
        on_connect: impl Fn() -> F,
    ) {
        let mut failures = 0;
        let mut reported = String::new();
        for url in settings.urls.iter().cycle() {
            let cause = match self.connect(url, settings.ca_file.as_deref()).await {
                Err(error) => error.to_string(),
                Ok((connection, host)) => {
                    let connection = Arc::new(connection);
                    let since = Instant::now();
                    tracing::info!(connection = self.purpose, host, "broker connected");
                    let setup = on_connect();
                    self.connection.send_replace(Some(connection.clone()));
                    let cause = tokio::select! {
                        cause = lost(&connection) => cause,
                        cause = async { setup.await; std::future::pending().await } => cause,
                    };
                    self.connection.send_replace(None);
                    failures = if since.elapsed() > STABLE_AFTER { 0 } else { failures };
                    reported.clear();
                    cause
                }
            };
            // With one line for each new cause, a long outage does not flood the log.
            if !reported.contains(&cause) {
                tracing::warn!(connection = self.purpose, cause, "broker unavailable");
                reported += &cause;
            }
            failures += 1;
            tokio::time::sleep(retry::reconnect_delay(failures)).await;
        }
    }

    pub async fn connect(
        &self,
        url: &SecretText,
        ca_file: Option<&Path>,
    ) -> Result<(Connection, String), BrokerError> {
        let url = url.reveal(&mut Secrets::default()).map_err(BrokerError::Other)?;
        // The parser's message would quote the password.
        let mut uri: AMQPUri = url
            .parse()
            .map_err(|_| BrokerError::Other("broker.url is not a valid AMQP URL".into()))?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let host = format!("{}:{}", uri.authority.host, uri.authority.port);
        let properties = ConnectionProperties::default()
            .with_connection_name(format!("currier {}", self.purpose).into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: ca_file.map(read_pem).transpose()? };
        Ok((call(socket::connect(uri, tls, properties)).await?, host))
    }

    pub async fn close(&self) {
        if let Some(connection) = self.connection.send_replace(None) {
            let _ = connection.close(200, "stopping".into()).await;
        }
    }
}

/// Read for each connection, so that a renewed file takes effect.
fn read_pem(ca_file: &Path) -> Result<String, BrokerError> {
    let pem = std::fs::read_to_string(ca_file).ok();
    pem.filter(|pem| pem.contains("-----BEGIN CERTIFICATE-----")).ok_or_else(|| {
        BrokerError::Other(format!("no PEM certificate in {} (ca_file)", ca_file.display()))
    })
}

/// Waits for the connection to end, and says why it did.
async fn lost(connection: &Connection) -> String {
    let mut events = std::pin::pin!(connection.events_listener());
    let mut cause = None;
    while connection.status().connected() {
        // Not every way of ending raises an event, so the status is checked now and then too.
        match tokio::time::timeout(Duration::from_secs(1), events.next()).await {
            Ok(Some(Event::Error(error))) => cause = Some(error.to_string()),
            Ok(Some(Event::ConnectionBlocked(reason))) => {
                tracing::warn!(reason, "broker blocks publishing")
            }
            Ok(Some(Event::ConnectionUnblocked)) => {
                tracing::info!("broker allows publishing again")
            }
            Ok(None) => break,
            Ok(Some(_)) | Err(_) => {}
        }
    }
    cause.unwrap_or_else(|| "the connection closed".into())
}
