//! Reading a streamed reply. Deltas go to listeners as they come; only a whole reply is returned.

use std::time::Duration;

use axum::body::Bytes;
use futures_util::stream::{self, Stream, StreamExt as _};
use serde::Serialize;
use serde_json::Value;
use sse_stream::SseStream;

use super::fault::{Fault, Kind};
use super::{anthropic, openai, wire};
use crate::config::Protocol;
use crate::limits::Limits;

/// Each token comes wrapped in an event many times its size.
const FRAMING_ALLOWANCE: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
}

pub type Listener<'a> = &'a (dyn Fn(Delta) + Send + Sync);

/// Builds, from a stream's events, the body that the server would have sent whole.
pub trait Assembly: Send {
    /// Says whether this was the last event.
    fn add(&mut self, event: &Value, listener: Listener) -> bool;
    /// The model has said why it stopped. Only usage can still be missing.
    fn has_finish(&self) -> bool;
    fn into_body(self: Box<Self>) -> Value;
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.summary)]
struct Cut(Fault);

pub fn too_large(limits: &Limits) -> Fault {
    Fault::new(
        Kind::Item,
        format!("a reply of over {} bytes (limits.model_reply_bytes)", limits.model_reply_bytes),
    )
}

pub fn silent_for(idle_timeout: Duration) -> Fault {
    Fault::new(Kind::Failed, format!("silence for {idle_timeout:?} (idle_timeout)"))
}

pub async fn read(
    protocol: Protocol,
    bytes: impl Stream<Item = Result<Bytes, String>> + Unpin + Send,
    idle_timeout: Duration,
    limits: &Limits,
    listener: Listener<'_>,
) -> Result<Value, Fault> {
    let mut assembly: Box<dyn Assembly> = match protocol {
        Protocol::Openai => Box::new(openai::Chunks::default()),
        Protocol::Anthropic => Box::new(anthropic::Blocks::default()),
    };
    // Some servers leave out the blank line after their last event.
    let bytes = bounded(bytes, idle_timeout, *limits)
        .chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    let mut events = std::pin::pin!(SseStream::from_bytes_stream(bytes));
    loop {
        let data = match events.next().await {
            Some(Ok(event)) => event.data.unwrap_or_default(),
            _ if assembly.has_finish() => break,
            Some(Err(error)) => return Err(fault_of(&error)),
            None => {
                return Err(Fault::new(Kind::Failed, "a stream that ended before the reply did"));
            }
        };
        match data.trim() {
            "[DONE]" => break,
            keep_alive if keep_alive.is_empty() || keep_alive.starts_with(':') => {}
            data if assembly.add(&wire::parse(data.as_bytes(), limits.json_depth)?, listener) => {
                break;
            }
            _ => {}
        }
    }
    let body = assembly.into_body();
    if body.to_string().len() > limits.model_reply_bytes {
        Err(too_large(limits))
    } else {
        Ok(body)
    }
}

fn fault_of(error: &sse_stream::Error) -> Fault {
    match std::error::Error::source(error).and_then(|cause| cause.downcast_ref()) {
        Some(Cut(fault)) => fault.clone(),
        None => {
            Fault::new(Kind::Failed, format!("a stream that is not server-sent events ({error})"))
        }
    }
}

fn bounded(
    bytes: impl Stream<Item = Result<Bytes, String>> + Unpin,
    idle_timeout: Duration,
    limits: Limits,
) -> impl Stream<Item = Result<Bytes, Cut>> {
    stream::try_unfold((bytes, 0), move |(mut bytes, total)| async move {
        let next = tokio::time::timeout(idle_timeout, bytes.next())
            .await
            .map_err(|_| Cut(silent_for(idle_timeout)))?;
        let Some(part) = next else { return Ok(None) };
        let part = part.map_err(|cause| {
            Cut(Fault::new(Kind::Failed, format!("a stream that broke off ({cause})")))
        })?;
        match total + part.len() {
            total if total > FRAMING_ALLOWANCE * limits.model_reply_bytes => {
                Err(Cut(too_large(&limits)))
            }
            total => Ok(Some((part, (bytes, total)))),
        }
    })
}
