//! The `sleep` tool: when a call's sleep ends, and what the model is then told.

use std::time::Duration;

use serde_json::Value;

use super::event::Event;
use super::state::{State, ToolRound};
use super::wait::{Subject, WaitKind};
use crate::config::{Action, Plan};
use crate::data::json::Object;
use crate::data::moment;
use crate::system::clock::{self, Millis};

/// The error is for the model.
pub(super) fn open(
    index: usize,
    arguments: &Object,
    max: Duration,
    now: Millis,
) -> Result<Event, String> {
    let seconds = arguments.get("seconds").and_then(Value::as_f64);
    // Some models fill every field, and leave the one that they do not mean empty or zero.
    let until =
        arguments.get("until").and_then(Value::as_str).filter(|text| !text.trim().is_empty());
    let deadline = match (seconds, until) {
        (Some(seconds), None) => now.saturating_add((seconds * 1000.0).ceil() as Millis),
        (None | Some(0.0), Some(until)) => moment::parse(until)
            .ok_or_else(|| format!("`until` must be a time such as {}", moment::EXAMPLE))?,
        _ => return Err("give either `seconds` or `until`".into()),
    };
    if deadline.saturating_sub(now) > clock::millis(max) {
        return Err(format!(
            "this tool waits for at most {} seconds, and it is now {:.0}",
            max.as_secs_f64(),
            clock::timestamp(now)
        ));
    }
    let subject = Subject::Call(index);
    Ok(Event::WaitOpened { subject, kind: WaitKind::Sleep, deadline: Some(deadline), child: None })
}

/// Whether the model asked for the call at `index` to follow a sleep, and has yet to see a message
/// that may make it wrong.
pub(super) fn is_overtaken(plan: &Plan, state: &State, batch: &ToolRound, index: usize) -> bool {
    let mut earlier = batch.reply.calls.iter().zip(&batch.calls).take(index);
    state.has_unseen_message()
        && earlier.any(|(call, progress)| {
            let action = state.tool(plan, &call.name).map(|tool| &tool.action);
            progress.woken.is_some() && matches!(action, Some(Action::Sleep { .. }))
        })
}

impl State {
    /// Whether the run is suspended, and a message would end one of its waits.
    pub fn is_asleep(&self) -> bool {
        self.is_suspended && self.has_open_sleep()
    }

    pub(super) fn has_open_sleep(&self) -> bool {
        self.awaited_calls(WaitKind::Sleep).next().is_some()
    }
}
