//! The ids and fixed vocabularies that users see. A word has one spelling in the journal, the API,
//! logs and metrics.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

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
    JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub u128);

impl RunId {
    /// Above every run's.
    pub const LAST: Self = Self(u128::MAX);

    /// The id is a UUID of version 7.
    pub fn made_at(self) -> crate::system::clock::Millis {
        (self.0 >> 80) as u64
    }

    /// The id of the run's item, if the run is a fork.
    pub fn as_forks_item(self) -> String {
        format!("fork_{:032x}", self.0)
    }

    /// No id of that moment or a later one is lower.
    pub fn first_at(moment: crate::system::clock::Millis) -> Self {
        Self(u128::from(moment) << 80)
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
        let digits = text.strip_prefix("run_");
        let bytes = digits.and_then(|digits| hex::FromHex::from_hex(digits).ok());
        bytes.map(u128::from_be_bytes).map(Self).ok_or("a run id is `run_` and 32 hex digits")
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Waiting,
    Parked,
    Completed,
    Dead,
    Cancelled,
}

impl Status {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The statuses of a run that goes on without anyone's help.
    pub const ACTIVE: [Self; 3] = [Self::Queued, Self::Running, Self::Waiting];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// The run has ended, and nothing can revive it.
    pub fn is_final(self) -> bool {
        self.has_ended() && self != Self::Dead
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Dead | Self::Cancelled)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Checkpoint {
    #[default]
    Admitted,
    AwaitingTools,
    ToolsCompleted,
    FinalResponse,
}

impl Checkpoint {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Completed,
    MaxIterations,
    ToolError,
    Error,
    EmptyFinalResponse,
    Refused,
    Truncated,
    RequiredToolMissing,
    InvalidOutput,
    BudgetExceeded,
    Timeout,
    Cancelled,
    Malformed,
    TooLarge,
    IdConflict,
    HideUnresolved,
    HideUnreadable,
    TemplateError,
    OutcomeUnknown,
    CollectTimeout,
    TooManyHops,
    CrashLoop,
}

impl Reason {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ToolOutcome {
    Ok,
    Error,
    Unknown,
    /// Not dispatched: out of scope, or with bad arguments.
    Rejected,
    /// Not dispatched: answered with an identical call's result.
    Replayed,
}

impl ToolOutcome {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Replayed)
    }
}

/// Why a runner gave no usable answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    Absent,
    Refused,
    Failed,
    Unparsable,
    Invalid,
}

impl Fault {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Hook, Runner};

    fn check<T: Copy + Serialize>(words: &[T], as_str: fn(T) -> &'static str) {
        for word in words {
            assert_eq!(serde_json::json!(word), as_str(*word));
        }
    }

    #[test]
    fn a_producers_id_that_only_starts_like_a_runs_is_none() {
        assert_eq!(RunId(7).to_string().parse(), Ok(RunId(7)));
        for id in ["run_1".to_owned(), format!("run_+{:031}", 1), format!("run_{:033}", 1)] {
            assert!(id.parse::<RunId>().is_err(), "{id}");
        }
    }

    #[test]
    fn a_word_is_stored_as_it_is_shown() {
        check(Status::ALL, Status::as_str);
        check(Checkpoint::ALL, Checkpoint::as_str);
        check(Reason::ALL, Reason::as_str);
        check(ToolOutcome::ALL, ToolOutcome::as_str);
        check(Fault::ALL, Fault::as_str);
        check(&[Runner::Host, Runner::Claude, Runner::Opencode], Runner::as_str);
        check(&[Hook::PreRun, Hook::PostSuccess, Hook::PostError], Hook::as_str);
    }
}
