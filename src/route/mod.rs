//! Outputs that leave by a file, by HTTP or as a notification. Retrying is the outbox's job.

mod file;
mod file_write;
mod http;
mod notify;
mod wording;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

pub use self::file::file_name;
pub use self::file_write::{FILE_CLAIM, FileError, Written, write_file};
pub use self::http::Content;
pub use self::notify::Notification;
use crate::config::Backend;

/// Why one try did not deliver.
#[derive(Debug, Clone)]
pub struct Undelivered {
    pub cause: String,
    /// How long the receiver has asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<String> for Undelivered {
    fn from(cause: String) -> Self {
        Self { cause, retry_after: None }
    }
}

pub struct Senders {
    backends: BTreeMap<String, notify::Paced>,
    /// Built on first use, since it reads the system's certificates.
    client: OnceLock<Result<reqwest::Client, String>>,
}

impl Senders {
    pub fn new(backends: &BTreeMap<String, Backend>) -> Self {
        let paced = |(name, backend): (&String, &Backend)| {
            (name.clone(), notify::Paced::new(backend.clone()))
        };
        Self { backends: backends.iter().map(paced).collect(), client: OnceLock::new() }
    }

    fn client(&self) -> Result<&reqwest::Client, String> {
        let client = self.client.get_or_init(|| {
            crate::system::http::client().build().map_err(crate::system::http::describe)
        });
        client.as_ref().map_err(String::clone)
    }
}
