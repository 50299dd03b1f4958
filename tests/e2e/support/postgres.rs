//! Private PostgreSQL servers: one that the tests share, and others that a test may crash.

use std::io::BufRead as _;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio_postgres::{Client, NoTls};

use super::Project;

/// A crash of the server alone loses nothing without fsync.
fn script() -> std::process::Command {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres");
    let mut command = std::process::Command::new(path);
    command.args(["-c", "fsync=off"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// The script stops the server when its standard input closes, however this process ends.
static SHARED: LazyLock<(String, std::process::Child)> = LazyLock::new(|| {
    let mut script = script().args(["-c", "max_connections=1000"]).spawn().unwrap();
    let url = std::io::BufReader::new(script.stdout.take().unwrap()).lines().next();
    (url.expect("PostgreSQL did not start").unwrap(), script)
});

/// Emptying a database is much quicker than making one.
static SPARE_URLS: Mutex<Vec<String>> = Mutex::new(Vec::new());

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// A database on the shared server, with nothing in it. It must outlive its daemons.
pub struct Database {
    pub url: String,
    client: Client,
}

impl Database {
    pub async fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let spare = SPARE_URLS.lock().unwrap().pop();
        let url = match spare {
            Some(url) => url,
            None => {
                let number = COUNT.fetch_add(1, Ordering::Relaxed);
                let create = format!("create database postgres{number}");
                connect(&SHARED.0).await.batch_execute(&create).await.unwrap();
                format!("{}{number}", SHARED.0)
            }
        };
        let database = Self { client: connect(&url).await, url };
        database.end_sessions().await;
        database.execute("drop schema if exists currier cascade").await;
        database
    }

    pub async fn execute(&self, sql: &str) {
        self.client.batch_execute(sql).await.unwrap();
    }

    /// Whether a query finds a row.
    pub async fn finds(&self, sql: &str) -> bool {
        !self.client.query(sql, &[]).await.unwrap().is_empty()
    }

    pub async fn wait_until_it_finds(&self, sql: &str) {
        super::eventually(sql, async || self.finds(sql).await.then_some(())).await;
    }

    /// Runs `sql` in a session of its own, which keeps its locks until it is dropped.
    pub async fn lock(&self, sql: &str) -> Client {
        let session = connect(&self.url).await;
        session.batch_execute(&format!("begin; {sql}")).await.unwrap();
        session
    }

    /// Spares a test the wait for dead daemons' leases.
    pub async fn end_leases(&self) {
        self.end_sessions().await;
        if self.finds("select where to_regclass('currier.owners') is not null").await {
            self.execute("delete from currier.owners").await;
        }
    }

    /// What a daemon sent just before it died may still be on its way.
    async fn end_sessions(&self) {
        let end = "select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and application_name like 'currier %'";
        super::eventually("sessions to end", async || (!self.finds(end).await).then_some(())).await;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            SPARE_URLS.lock().unwrap().push(self.url.clone());
        }
    }
}

impl Project {
    /// Every daemon that the project starts from now on is in one fleet.
    pub async fn on_postgres(&self, lease: &str) -> Database {
        let database = Database::new().await;
        self.use_store(&database.url, lease);
        database
    }

    pub fn use_store(&self, url: &str, lease: &str) {
        self.set("store", serde_json::json!({"url": url, "lease": lease}));
    }
}

/// Dropping it closes the script's standard input, which stops the server.
pub struct OwnPostgres {
    pub url: String,
    script: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl OwnPostgres {
    pub async fn start() -> Self {
        Self::start_with([]).await
    }

    /// The server takes only TLS.
    pub async fn with_certificate(certificate: PathBuf, key: PathBuf) -> Self {
        Self::start_with([("POSTGRES_CERT", certificate), ("POSTGRES_KEY", key)]).await
    }

    async fn start_with<const N: usize>(environment: [(&str, PathBuf); N]) -> Self {
        let mut script = Command::from(script()).envs(environment).spawn().unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let url = lines.next_line().await.unwrap().expect("PostgreSQL did not start");
        Self { url, script, lines }
    }

    pub async fn crash(&mut self) {
        assert_eq!(self.order(Signal::USR2).await, "stopped");
    }

    /// Crashes the server if it is up, and returns when it is back with its data.
    pub async fn restart(&mut self) {
        assert_eq!(self.order(Signal::USR1).await, self.url);
    }

    async fn order(&mut self, signal: Signal) -> String {
        let script = Pid::from_raw(self.script.id().unwrap().cast_signed()).unwrap();
        kill_process(script, signal).unwrap();
        self.lines.next_line().await.unwrap().expect("scripts/postgres has ended")
    }
}
