//! Empty stores. Those on PostgreSQL share one private server.

use std::io::{BufRead as _, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::config::PostgresSettings;
use crate::store::{Postgres, Redb};

/// The script stops the server when its standard input closes, however this process ends.
static SERVER: LazyLock<(String, Child)> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"))
        .args(["-c", "fsync=off", "-c", "max_connections=300"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
    (url.expect("PostgreSQL did not start").unwrap(), script)
});

pub async fn redb() -> (Redb, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Redb::open(&folder.path().join("store.redb")).await.ok().unwrap(), folder)
}

/// The URL of a new one.
pub async fn database() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    execute(&SERVER.0, &format!("create database postgres{number}")).await;
    format!("{}{number}", SERVER.0)
}

pub async fn execute(url: &str, sql: &str) {
    let (client, socket) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(socket);
    client.batch_execute(sql).await.unwrap();
}

#[expect(deprecated, reason = "ring is the only TLS provider that is built")]
pub fn postgres(url: &str) -> Postgres {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let url = serde_json::from_value(url.into()).unwrap();
    Postgres::new(PostgresSettings { url, lease: Duration::from_secs(3600), connections: 2 }, false)
}
