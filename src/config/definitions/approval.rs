//! A tool's `approval`: `true`, or a mapping with a deadline and a backend to notify.

use serde::Deserialize;

use crate::config::plan::Approval;
use crate::config::syntax::{FlagOr, Span};

pub type ApprovalKeys = FlagOr<Terms>;

#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// After this long without an answer, the call is denied.
    deadline: Option<Span>,
    /// A backend of the `notify` setting.
    notify: Option<String>,
}

impl ApprovalKeys {
    pub fn read(&self) -> Option<Approval> {
        match self {
            Self::Flag(is_needed) => is_needed.then(Approval::default),
            Self::Keys(terms) => Some(Approval {
                deadline: terms.deadline.map(Span::limit),
                notify: terms.notify.clone(),
            }),
        }
    }
}
