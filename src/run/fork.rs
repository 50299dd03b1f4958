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

/// What a run does outside its own journal, and a fork may be kept from.
#[derive(Debug, Clone, Copy)]
pub enum SideEffect {
    /// A tool call that changes things, or an `output_file`.
    Write,
    Output,
    Hook,
    GoalCommand,
    ApprovalNotice,
    /// A fork came in no message, so it has no letter.
    DeadLetter,
    /// Reading the cache, or filling it.
    Cache,
}

impl State {
    pub fn may(&self, effect: SideEffect) -> bool {
        // A child came in no message either.
        if self.parent.is_some() && matches!(effect, SideEffect::DeadLetter) {
            return false;
        }
        let Some(fork) = self.restrictions() else { return true };
        match effect {
            SideEffect::Write => fork.once_calls,
            SideEffect::Output | SideEffect::Hook => fork.routes,
            SideEffect::GoalCommand | SideEffect::ApprovalNotice => fork.routes || fork.once_calls,
            SideEffect::DeadLetter | SideEffect::Cache => false,
        }
    }

    /// The fork that the run is, or lies below.
    pub(super) fn restrictions(&self) -> Option<Fork> {
        self.fork.or_else(|| self.parent.as_ref()?.fork)
    }
}

impl Event {
    /// A group's input is all of its members, and a child's has its variables.
    pub fn adds_to_input(&self) -> bool {
        matches!(
            self,
            Self::GroupOpened { .. }
                | Self::MemberJoined { .. }
                | Self::Adopted(_)
                | Self::Continued { .. }
        )
    }
}

/// The events that a fork starts with, as those of the item `item_id`, which waits for no reply.
pub fn events_up_to(
    mut journal: Vec<Stamped>,
    point: ForkPoint,
    item_id: &str,
) -> Result<Vec<Stamped>, String> {
    let is_wanted = |position: &usize| {
        let checkpoint = journal[*position].event.checkpoint();
        match point {
            ForkPoint::Named(name) => checkpoint == Some(name),
            ForkPoint::Seq(seq) => *position as u32 + 1 == seq && checkpoint.is_some(),
        }
    };
    let Some(position) = (0..journal.len()).rfind(is_wanted) else {
        return Err("the run has no such checkpoint; `runs show` numbers them".into());
    };
    let mut later = journal.split_off(position + 1);
    match journal.last().and_then(|stamped| stamped.event.checkpoint()) {
        Some(Checkpoint::FinalResponse) => journal.truncate(position),
        Some(Checkpoint::Admitted) => {
            later.retain(|stamped| stamped.event.adds_to_input());
            journal.extend(later);
        }
        _ => {}
    }
    for Stamped { event, .. } in &mut journal {
        if let Event::Admitted { item, .. } = event {
            item.id = item_id.to_owned();
            item.reply_to = None;
            item.conversation_id = None;
        } else if let Event::MemberJoined { item, .. } = event {
            item.reply_to = None;
        } else if let Event::MessageReceived(message) = event {
            message.item = None;
        }
    }
    Ok(journal)
}
