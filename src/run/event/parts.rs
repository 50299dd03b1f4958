//! What events carry. All of it is part of the store's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{Effect, Schema};
use crate::data::file::FileRef;
use crate::data::item::Item;
use crate::data::json::{Object, is_default};
use crate::data::text;
use crate::run::names::{Reason, RunId, ToolOutcome};
use crate::run::paging::Passage;
use crate::system::clock::Millis;

/// In a failure's detail, another program's own words follow this.
pub const SAID: &str = "; it said: ";

/// Fits in an AMQP header beside the producer's own.
const DETAIL_BYTES: usize = 600;

/// The run whose conversation this one continues, as far as it had got.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    pub run: RunId,
    pub seq: u32,
}

impl Earlier {
    /// The `seq` of a run that was still being cancelled. The next run waits, and sees all of it.
    pub const TO_ITS_END: u32 = u32::MAX;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Incoming {
    pub id: String,
    pub hide_id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<FileRef>,
    /// Set when the message came as a queue item, which then shares the run's ending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<Item>,
}

impl Incoming {
    /// `stored_id` names the hide that stands in for the item's own, if it has none.
    pub fn of_item(item: &Item, stored_id: Option<&String>) -> Self {
        Self {
            id: item.id.clone(),
            hide_id: item.hide_id.as_ref().or(stored_id).cloned().unwrap_or_default(),
            files: item.files.clone(),
            item: Some(item.clone()),
        }
    }
}

/// What an MCP server said of one of its tools.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Described {
    pub description: String,
    pub parameters: Schema,
    pub effect: Effect,
    /// The plan's patterns that match it, unless the plan names it. The first gives its definition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Opening {
    pub turn: usize,
    /// Absent when it is the same as the last turn's.
    #[serde(skip_serializing_if = "is_default")]
    pub system: Option<Arc<str>>,
    pub prompt: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    pub clear: bool,
    /// A turn of reflection mode, of which only the notes are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub reading: bool,
    /// After a redrive: the current turn, with today's prompts.
    #[serde(skip_serializing_if = "is_default")]
    pub again: bool,
}

/// How a provider turned a request away.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unavailability {
    Outage,
    Throttled,
    /// The request failed, and the provider was then found to be down.
    Doubtful,
}

#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Fallback {
    pub call: u32,
    pub from: String,
    pub to: String,
    pub cause: String,
}

/// Tokens that a request may take: in all, and for its input.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub window: u32,
    pub input: u32,
}

/// Why a reply did not end its turn.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Blank,
    /// The token limit came before any content.
    NoRoom,
    CutText,
    CutCall,
    MalformedCall,
    RequiredTool,
    InvalidOutput,
    /// The model only said what it is about to do.
    Commentary,
    /// The server may have failed at holding the reply to `output_schema`.
    HeldToSchema,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finished {
    pub index: usize,
    pub tool: String,
    pub outcome: ToolOutcome,
    pub result: Passage,
    /// They are read once the result is on disk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<FileRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub variables: Object,
    /// A fork kept the call from being sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_withheld: bool,
    /// The result came with the end of a wait, and from another writer than the run's driver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_awaited: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub detail: String,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl AsRef<str>) -> Self {
        Self { reason, detail: text::line(detail.as_ref(), DETAIL_BYTES) }
    }

    /// Schema violations can quote the answer's keys, and a server's words the prompt. Logs hold neither.
    pub fn loggable_detail(&self) -> &str {
        match self.reason {
            Reason::InvalidOutput => "the answer does not fit output_schema",
            _ => self.detail.split(SAID).next().unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub text: Arc<str>,
    pub hide_id: String,
}

/// An outbox entry that an ending made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutboxRef {
    pub name: String,
    pub id: String,
    /// The entry is only made at this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Millis>,
}
