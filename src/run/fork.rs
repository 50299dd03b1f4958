//! A fork: a new run whose journal starts as a copy of another's, up to a checkpoint.

use serde::{Deserialize, Serialize};

use super::event::{Event, Stamped};
use super::names::{Checkpoint, RunId};
use super::state::State;

/// Part of the store's format. What it withholds stays withheld after a redrive.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Fork {
    pub from: RunId,
    /// How many of that run's events were copied.
    pub seq: u32,
    pub routes: bool,
    pub once_calls: bool,
}

#[derive(Debug, Clone, Copy, Deserialize, schemars::JsonSchema)]
#[serde(untagged, expecting = "a checkpoint's name, or its `seq` in the journal")]
pub enum ForkPoint {
    /// The last of that name.
    Named(Checkpoint),
    Seq(u32),
}

impl State {
    /// It sends no output, runs no hook and leaves the cache alone.
    pub fn is_muted(&self) -> bool {
        self.fork.is_some_and(|fork| !fork.routes)
    }

    /// Whether its tools may change things, and write their `output_file`.
    pub fn may_write(&self) -> bool {
        self.fork.is_none_or(|fork| fork.once_calls)
    }

    /// A fork with no options, which changes nothing outside: it runs no goal command either, and
    /// notifies nobody.
    pub fn is_trial(&self) -> bool {
        self.is_muted() && !self.may_write()
    }
}

/// The events that a fork starts with, as those of the item `item_id`, which waits for no reply.
pub fn events_up_to(
    mut journal: Vec<Stamped>,
    point: ForkPoint,
    item_id: &str,
) -> Result<Vec<Stamped>, String> {
    let is_wanted = |(seq, stamped): (u32, &Stamped)| match point {
        ForkPoint::Named(name) => stamped.event.checkpoint() == Some(name),
        ForkPoint::Seq(wanted) => seq == wanted && stamped.event.checkpoint().is_some(),
    };
    let Some(position) =
        (0..journal.len()).rfind(|position| is_wanted((*position as u32 + 1, &journal[*position])))
    else {
        return Err("the run has no such checkpoint; `runs show` numbers them".into());
    };
    let mut later = journal.split_off(position + 1);
    match journal.last().and_then(|stamped| stamped.event.checkpoint()) {
        Some(Checkpoint::FinalResponse) => drop(journal.pop()),
        // A group's input is all of its members.
        Some(Checkpoint::Admitted) => {
            later.retain(|stamped| {
                matches!(stamped.event, Event::GroupOpened { .. } | Event::MemberJoined { .. })
            });
            journal.extend(later);
        }
        _ => {}
    }
    for stamped in &mut journal {
        match &mut stamped.event {
            Event::Admitted { item, .. } => {
                (item.id, item.reply_to, item.conversation_id) = (item_id.to_owned(), None, None)
            }
            Event::MemberJoined { item, .. } => item.reply_to = None,
            Event::MessageReceived(message) => message.item = None,
            _ => {}
        }
    }
    Ok(journal)
}
