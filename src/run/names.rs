//! The ids and fixed vocabularies that users see.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Sorts by time of admission.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub u128);

impl RunId {
    /// The id is a UUID of version 7.
    pub fn made_at(self) -> crate::system::clock::Millis {
        (self.0 >> 80) as u64
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run_{:032x}", self.0)
    }
}

impl FromStr for RunId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix("run_").and_then(|hex| u128::from_str_radix(hex, 16).ok());
        number.map(Self).ok_or("a run id is `run_` and 32 hex digits")
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RunId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// An enum whose variants have one spelling in the journal, the API, logs and metrics.
macro_rules! vocabulary {
    ($(#[$attribute:meta])* $name:ident { $($(#[$own:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$own])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

vocabulary! {
    #[derive(Default)]
    Status {
        #[default]
        Queued = "queued",
        Running = "running",
        Waiting = "waiting",
        Parked = "parked",
        Completed = "completed",
        Dead = "dead",
        Cancelled = "cancelled",
    }
}

impl Status {
    /// The statuses of a run that goes on without anyone's help.
    pub const ACTIVE: [Self; 3] = [Self::Queued, Self::Running, Self::Waiting];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|status| status.as_str() == name)
    }

    /// It has ended, and nothing can revive it.
    pub fn is_final(self) -> bool {
        self.has_ended() && self != Self::Dead
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Dead | Self::Cancelled)
    }
}

vocabulary! {
    #[derive(Default)]
    Checkpoint {
        #[default]
        Admitted = "admitted",
        AwaitingTools = "awaiting_tools",
        ToolsCompleted = "tools_completed",
        FinalResponse = "final_response",
    }
}

vocabulary! {
    /// Why a run ended.
    Reason {
        Completed = "completed",
        MaxIterations = "max_iterations",
        ToolError = "tool_error",
        Error = "error",
        EmptyFinalResponse = "empty_final_response",
        Refused = "refused",
        Truncated = "truncated",
        RequiredToolMissing = "required_tool_missing",
        InvalidOutput = "invalid_output",
        BudgetExceeded = "budget_exceeded",
        Timeout = "timeout",
        Cancelled = "cancelled",
        Malformed = "malformed",
        TooLarge = "too_large",
        IdConflict = "id_conflict",
        HideUnresolved = "hide_unresolved",
        HideUnreadable = "hide_unreadable",
        TemplateError = "template_error",
        OutcomeUnknown = "outcome_unknown",
        CollectTimeout = "collect_timeout",
        TooManyHops = "too_many_hops",
        CrashLoop = "crash_loop",
    }
}

impl Reason {
    pub(super) fn is_retried(self) -> bool {
        matches!(self, Self::Error | Self::Timeout)
    }

    /// Reasons that lie outside the agent's loop stop the run with `error`.
    pub fn stop_reason(self) -> Self {
        match self {
            Self::Malformed
            | Self::TooLarge
            | Self::IdConflict
            | Self::HideUnresolved
            | Self::HideUnreadable
            | Self::TemplateError
            | Self::OutcomeUnknown
            | Self::CollectTimeout
            | Self::TooManyHops
            | Self::CrashLoop => Self::Error,
            stop_reason => stop_reason,
        }
    }
}

vocabulary! {
    ToolOutcome {
        Ok = "ok",
        Error = "error",
        Unknown = "unknown",
        /// Not dispatched: out of scope, or with bad arguments.
        Rejected = "rejected",
        /// Not dispatched: answered with an identical call's result.
        Replayed = "replayed",
    }
}

impl ToolOutcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Replayed)
    }
}

vocabulary! {
    /// Why a runner gave no usable answer.
    Fault {
        Absent = "absent",
        Refused = "refused",
        Failed = "failed",
        Unparsable = "unparsable",
        Invalid = "invalid",
    }
}
