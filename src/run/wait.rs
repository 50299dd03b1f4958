//! What a run that nobody drives is waiting for. It is derived from the state, and never stored.

use super::state::State;
use crate::system::clock::Millis;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    /// For the rest of its group. The deadline is on the working clock.
    Group {
        deadline: Option<Millis>,
    },
    /// For a person to approve the call at `index`.
    Approval {
        index: usize,
        deadline: Option<Millis>,
    },
    /// For a person to say what became of the call at `index`.
    Resolution {
        index: usize,
    },
    /// For a person to let a harness's fallback start.
    Fallback,
    Retry {
        until: Millis,
    },
    /// For a provider or a harness to take it.
    Provider,
    /// For a tool's host or server.
    Tool,
}

impl State {
    pub fn wait(&self) -> Option<Wait> {
        if self.is_gathering() {
            return Some(Wait::Group { deadline: self.group_deadline() });
        }
        if let Some((index, deadline)) = self.awaited_approval() {
            return Some(Wait::Approval { index, deadline });
        }
        if self.held_launch().is_some() {
            return Some(Wait::Fallback);
        }
        if let Some(index) = self.parked_call() {
            return Some(Wait::Resolution { index });
        }
        if let Some(until) = self.wake_at {
            return Some(Wait::Retry { until });
        }
        if self.awaited_tool.is_some() {
            return Some(Wait::Tool);
        }
        self.awaited.is_some().then_some(Wait::Provider)
    }

    /// The wait that a person's answer under this `call_id` would end.
    pub fn wait_named(&self, call_id: &str) -> Option<Wait> {
        let wait = self.wait()?;
        let name = match wait {
            Wait::Approval { index, .. } | Wait::Resolution { index } => self.call_id(index),
            Wait::Fallback => self.held_launch()?,
            Wait::Group { .. } | Wait::Retry { .. } | Wait::Provider | Wait::Tool => return None,
        };
        (name == call_id).then_some(wait)
    }
}
