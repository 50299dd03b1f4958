//! What a run remembers of its writes, to tell a repeat from a call that is needed again.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::message::Call;
use super::names::ToolOutcome;
use crate::config::Effect;
use crate::data::{digest, number};

#[derive(Debug, Default)]
pub(super) struct Writes {
    by_signature: HashMap<String, Past>,
    /// The write that succeeded last, unless anything may have changed since.
    latest: Option<Latest>,
}

#[derive(Debug, Default)]
struct Past {
    successes: u32,
    is_unknown: bool,
}

#[derive(Debug)]
struct Latest {
    signature: String,
    successes_in_a_row: u32,
    result: Arc<str>,
}

/// Why a call is not sent again.
pub(super) enum Repeat<'a> {
    /// An identical `once` call got no answer.
    Unanswered,
    /// An identical `once` call has succeeded as often as it may.
    Spent,
    /// An identical `idempotent` call gave this result, and nothing has changed since.
    Standing(&'a str),
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.by_signature.is_empty()
    }

    /// `None` when the call is to be sent.
    pub fn repeat(&self, call: &Call, effect: Effect, limit: Option<u32>) -> Option<Repeat<'_>> {
        if effect == Effect::ReadOnly || self.is_empty() {
            return None;
        }
        let signature = signature(call);
        let past = self.by_signature.get(&signature)?;
        if past.is_unknown {
            return Some(Repeat::Unanswered);
        }
        if effect == Effect::Once {
            return (past.successes >= limit?).then_some(Repeat::Spent);
        }
        let latest = self.latest.as_ref().filter(|latest| latest.signature == signature)?;
        (latest.successes_in_a_row >= limit?).then_some(Repeat::Standing(&latest.result))
    }

    /// Whether what the call once did still stands, as far as the run knows.
    pub fn is_latest(&self, call: &Call) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.signature == signature(call))
    }

    pub fn note(&mut self, call: &Call, effect: Effect, outcome: ToolOutcome, result: &Arc<str>) {
        if effect == Effect::ReadOnly {
            return;
        }
        if outcome == ToolOutcome::Ok {
            let signature = signature(call);
            self.by_signature.entry(signature.clone()).or_default().successes += 1;
            let same = self.latest.take().filter(|latest| latest.signature == signature);
            let successes_in_a_row = same.map_or(0, |latest| latest.successes_in_a_row) + 1;
            self.latest = Some(Latest { signature, successes_in_a_row, result: result.clone() });
        } else if outcome == ToolOutcome::Unknown {
            let past = self.by_signature.entry(signature(call)).or_default();
            past.is_unknown |= effect == Effect::Once;
            self.note_change();
        } else if outcome == ToolOutcome::Error {
            // A gateway's error or a program's exit status does not show that nothing was changed.
            self.note_change();
        }
    }

    /// Something may have undone the latest write.
    pub fn note_change(&mut self) {
        self.latest = None;
    }

    /// A person has said what became of the call.
    pub fn note_resolved(&mut self, call: &Call) {
        if let Some(past) = self.by_signature.get_mut(&signature(call)) {
            past.is_unknown = false;
        }
    }
}

/// Equal for calls that differ only in spacing, key order and the spelling of their numbers.
pub fn signature(call: &Call) -> String {
    let mut arguments = Value::Object(call.parsed_arguments().unwrap_or_default());
    number::respell(&mut arguments, &mut number::canonical);
    digest::of_json(Value::Array(vec![call.name.as_str().into(), arguments]))
}
