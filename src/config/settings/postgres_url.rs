//! `store.url`, with libpq's meaning of `sslmode` and `sslrootcert`.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

const USUAL_PORT: u16 = 5432;
const NOT_A_URL: &str = "must be a URL such as postgres://user:password@host/database";

pub struct PostgresUrl {
    pub config: Config,
    /// Whether the server's certificate is checked against the system's roots, failing a `root_file`.
    pub verifies: bool,
    pub root_file: Option<String>,
}

impl PostgresUrl {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut verifies = false;
        let mut root_file = None;
        let mut passed_on = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => verifies = true,
                Some(("sslrootcert", "system")) => verifies = true,
                Some(("sslrootcert", path)) => {
                    root_file = Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
                }
                _ => passed_on.push(pair),
            }
        }
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(NOT_A_URL.into());
        }
        let mut config: Config =
            format!("{base}?{}", passed_on.join("&")).parse().map_err(|_| NOT_A_URL)?;
        if verifies {
            config.ssl_mode(SslMode::Require);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        // With several hosts, this finds the primary.
        config
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .keepalives_idle(Duration::from_secs(30));
        Ok(Self { config, verifies, root_file })
    }

    /// The Unix sockets that the URL names.
    pub fn sockets(&self) -> Vec<PathBuf> {
        let ports = self.config.get_ports();
        let socket = |(position, host): (usize, &Host)| {
            let Host::Unix(folder) = host else { return None };
            let port = ports.get(position).or(ports.first()).unwrap_or(&USUAL_PORT);
            Some(folder.join(format!(".s.PGSQL.{port}")))
        };
        self.config.get_hosts().iter().enumerate().filter_map(socket).collect()
    }
}
