//! Why an exchange with an MCP server failed on our side.

use std::error::Error;

use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::data::json::RESERVED_KEY;

/// A message that we would not read.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("a message of over {limit} bytes (limits.tool_result_bytes)")]
    TooLarge { limit: usize },
    #[error("a message with the reserved key `{RESERVED_KEY}`")]
    ReservedKey,
}

/// An error of our HTTP client. None holds the URL.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("refused to read {0}")]
    Refused(Refusal),
    #[error("an event is too large")]
    EventTooLarge,
    #[error("{0}")]
    Other(String),
}

impl Refusal {
    /// Finds the refusal of an answer over HTTP among the causes that rmcp wraps around it.
    pub fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        causes.find_map(|cause| match cause.downcast_ref() {
            Some(StreamableHttpError::Client(Fault::Refused(refusal))) => Some(*refusal),
            _ => None,
        })
    }
}
