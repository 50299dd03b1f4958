//! Writing an output as a QueueItem.

use serde::Serialize;

use super::file::FileRef;
use super::item::Item;
use super::json::{self, is_default};
use super::payload::Payload;
use super::traceparent::TraceParent;

/// An output carries its answer inline up to this size.
const INLINE_ANSWER_BYTES: usize = 256 * 1024;

/// The item that carries a run's answer downstream.
pub struct Output<'a> {
    pub id: &'a str,
    pub input: &'a Item,
    pub hide_id: &'a str,
    pub answer: &'a str,
    pub files: Vec<FileRef>,
    pub curing_name: &'a str,
    pub agent_name: &'a str,
    pub group_key: Option<String>,
    pub source: Source<'a>,
    pub traceparent: Option<TraceParent>,
    pub unix_seconds: u64,
}

#[derive(Serialize)]
pub struct Source<'a> {
    pub run_id: String,
    pub item_id: &'a str,
    pub item_ids: Vec<&'a str>,
    pub stop_reason: &'a str,
    /// Set when the run failed.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<&'a str>,
}

/// An output's JSON. The order of its fields is part of its bytes, which every copy must share.
#[derive(Serialize)]
struct Wire<'a> {
    id: &'a str,
    hide_id: &'a str,
    hide_kind: &'a str,
    payload: &'a Payload,
    correlation_id: &'a str,
    curing_name: &'a str,
    agent_name: &'a str,
    enqueued_at: u64,
    attempt_count: u32,
    hops: u32,
    source: &'a Source<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hide: Option<Hide<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<TraceParent>,
}

#[derive(Serialize)]
struct Hide<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    files: &'a [FileRef],
}

impl Output<'_> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let text = (self.answer.len() <= INLINE_ANSWER_BYTES).then_some(self.answer);
        let files = &self.files[..];
        json::to_bytes(&Wire {
            id: self.id,
            hide_id: self.hide_id,
            hide_kind: self.curing_name,
            payload: &self.input.payload,
            correlation_id: &self.input.correlation_id,
            curing_name: self.curing_name,
            agent_name: self.agent_name,
            enqueued_at: self.unix_seconds,
            attempt_count: 0,
            hops: self.input.hops.saturating_add(1),
            source: &self.source,
            hide: (text.is_some() || !files.is_empty()).then_some(Hide { text, files }),
            group_key: self.group_key.as_deref(),
            traceparent: self.traceparent,
        })
    }
}
