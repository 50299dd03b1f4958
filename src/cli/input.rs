//! What `run`, `submit` and `hide put` take as input.

use std::path::Path;

use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use super::{Failure, Result};
use crate::data::json::Object;

pub type Bytes = ReaderStream<Box<dyn AsyncRead + Send + Unpin>>;

/// A file's bytes, or standard input's for `-`.
pub async fn open(path: &Path) -> Result<Bytes> {
    if path == Path::new("-") {
        return Ok(stream(tokio::io::stdin()));
    }
    let file = if path.is_dir() {
        Err(std::io::ErrorKind::IsADirectory.into())
    } else {
        tokio::fs::File::open(path).await
    };
    file.map(stream)
        .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))
}

pub fn of_text(text: String) -> Bytes {
    stream(std::io::Cursor::new(text))
}

pub fn stream(reader: impl AsyncRead + Send + Unpin + 'static) -> Bytes {
    ReaderStream::with_capacity(Box::new(reader), 256 * 1024)
}

#[derive(clap::Args)]
pub struct Variables {
    /// A template variable; repeat it for more
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pairs: Vec<(String, String)>,
    /// Template variables as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    payload: Option<Object>,
}

impl Variables {
    pub fn into_payload(self) -> Object {
        self.payload
            .into_iter()
            .flatten()
            .chain(self.pairs.into_iter().map(|(name, value)| (name, value.into())))
            .collect()
    }
}

pub fn name_and_value(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}

fn object(text: &str) -> serde_json::Result<Object> {
    crate::data::json::parse_untrusted(text.as_bytes())
}
