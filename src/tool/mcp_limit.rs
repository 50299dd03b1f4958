//! What one MCP connection may send, and the words for a message that is refused.

use std::io::{self, Cursor};
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt as _;
use tokio::io::AsyncRead;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use tokio_util::io::StreamReader;

use crate::json;

#[derive(Clone)]
pub struct MessageLimit {
    bytes: usize,
    refused: Arc<OnceLock<String>>,
}

impl MessageLimit {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, refused: Arc::default() }
    }

    /// Breaks off at a long line, to whose end rmcp would skip for as long as that takes, and at
    /// one that could get past the parser's limit on depth.
    pub fn bound<R: AsyncRead + Unpin>(&self, stdout: R) -> impl AsyncRead + Unpin + use<R> {
        let lines = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), self.bytes);
        let limit = self.clone();
        StreamReader::new(FramedRead::new(stdout, lines).map(move |line| match line {
            Ok(line) if json::has_reserved_key(&line) => Err(
                limit.refuse(format!("a message with the reserved key `{}`", json::RESERVED_KEY)),
            ),
            Ok(line) => Ok(Cursor::new([&line[..], b"\n"].concat())),
            Err(AnyDelimiterCodecError::Io(error)) => Err(error),
            Err(_) => Err(limit.refuse(limit.too_much())),
        }))
    }

    fn refuse(&self, message: String) -> io::Error {
        io::Error::other(self.refused.get_or_init(|| message).clone())
    }

    /// Our words for the error, if the limit caused it. rmcp's own bounds show only in its text.
    pub fn blame(&self, error: &impl ToString) -> Option<String> {
        let too_much =
            || error.to_string().contains("exceeded the maximum").then(|| self.too_much());
        self.refused.get().cloned().or_else(too_much)
    }

    pub fn too_much(&self) -> String {
        format!("a message of over {} bytes (limits.tool_result_bytes)", self.bytes)
    }

    pub fn explain(&self, error: impl ToString) -> String {
        self.blame(&error).map_or_else(|| error.to_string(), |message| format!("it sent {message}"))
    }
}
