//! Why an exchange with an MCP server failed on our side.

use std::error::Error;

use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::config::Effect;
use crate::data::json::RESERVED_KEY;
use crate::tool::{Away, Unsent};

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
    /// The server has not acted on the message.
    #[error("{0}")]
    Unsent(Unsent),
    /// The server seems to be away, and may have acted on the message first.
    #[error("{0}")]
    Gateway(Away),
    #[error("{0}")]
    Broken(String),
    #[error("{0}")]
    Other(String),
}

impl Fault {
    /// Finds it among the causes that rmcp wraps around it.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        causes.find_map(|cause| match cause.downcast_ref() {
            Some(StreamableHttpError::Client(fault)) => Some(fault),
            _ => None,
        })
    }

    /// `None` unless a message with this effect has certainly changed nothing.
    pub fn unsent(&self, effect: Effect) -> Option<Unsent> {
        match self {
            Self::Unsent(unsent) => Some(unsent.clone()),
            Self::Gateway(away) if effect == Effect::ReadOnly => Some(Unsent::Away(away.clone())),
            _ => None,
        }
    }
}
