//! Reading a streamed reply. Deltas go to listeners as they come; only a whole reply is returned.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt as _};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::fault::{self, Fault, Kind};
use super::protocol::Protocol;
use super::sse::{Decoder, Event};
use super::wire;
use crate::data::limits::Limits;
use crate::system::steady;

/// Each token comes wrapped in an event many times its size.
const FRAMING_ALLOWANCE: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
    /// The stream goes on, perhaps with a call's arguments, which nobody is shown.
    Progress,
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
    protocol: &dyn Protocol,
    mut bytes: impl Stream<Item = Result<Bytes, String>> + Unpin + Send,
    idle_timeout: Duration,
    limits: &Limits,
    listener: Listener<'_>,
) -> Result<Value, Fault> {
    let mut assembly = protocol.assembly();
    let mut decoder = Decoder::default();
    let mut has_ended = false;
    let mut room = limits.model_reply_bytes.saturating_mul(FRAMING_ALLOWANCE);
    'stream: loop {
        let part = if has_ended {
            Err(Fault::new(Kind::Failed, "a stream that ended before the reply did"))
        } else {
            next_part(&mut bytes, idle_timeout).await
        };
        let part = match part {
            Ok(Some(part)) => part,
            // Some servers leave out the blank line after their last event.
            Ok(None) => {
                has_ended = true;
                Bytes::from_static(b"\n\n")
            }
            Err(_) if assembly.has_finish() => break,
            Err(fault) => return Err(fault),
        };
        // All that fits is read first, so that the outcome does not depend on where a part ends.
        for event in decoder.feed(&part[..part.len().min(room)]) {
            if is_last(&mut *assembly, &event, limits, listener)? {
                break 'stream;
            }
        }
        room = room.checked_sub(part.len()).ok_or_else(|| too_large(limits))?;
    }
    let body = assembly.into_body();
    if body.to_string().len() > limits.model_reply_bytes {
        Err(too_large(limits))
    } else {
        Ok(body)
    }
}

async fn next_part(
    bytes: &mut (impl Stream<Item = Result<Bytes, String>> + Unpin),
    idle_timeout: Duration,
) -> Result<Option<Bytes>, Fault> {
    let next = steady::timeout(idle_timeout, bytes.next()).await;
    next.map_err(|_| silent_for(idle_timeout))?
        .transpose()
        .map_err(|cause| Fault::new(Kind::Failed, format!("a stream that broke off ({cause})")))
}

/// Adds the event to the assembly, and says whether it ends the reply.
fn is_last(
    assembly: &mut dyn Assembly,
    event: &Event,
    limits: &Limits,
    listener: Listener,
) -> Result<bool, Fault> {
    if event.is_error {
        return Err(fault::of_event(&event.data));
    }
    if event.data == b"[DONE]" {
        return Ok(true);
    }
    match wire::parse(&event.data, limits.json_depth) {
        Ok(chunk) => {
            listener(Delta::Progress);
            Ok(assembly.add(&chunk, listener))
        }
        // Only usage was still to come, and a reply is not paid for twice over that.
        Err(_)
            if assembly.has_finish()
                && serde_json::from_slice::<IgnoredAny>(&event.data).is_err() =>
        {
            Ok(true)
        }
        Err(fault) => Err(fault),
    }
}
