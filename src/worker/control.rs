//! What operators ask of one run: settling a call in doubt, or adding a message.

use std::sync::Arc;

use super::journal::Journal;
use super::{RequestError, Worker};
use crate::run::{Event, Incoming, Outcome, RunId, State};
use crate::store::{ItemKey, KnownItem, NewHide, NewItem};

type Result<T> = std::result::Result<T, RequestError>;

/// A person's word on a call whose outcome is unknown.
pub enum Resolution {
    Happened(String),
    Resend,
}

impl Worker {
    pub async fn resolve(
        self: &Arc<Self>,
        run: RunId,
        call_id: &str,
        resolution: Resolution,
    ) -> Result<()> {
        loop {
            let state = self.existing(run).await?;
            if state.held_launch().as_deref() == Some(call_id) {
                let account = if let Resolution::Happened(account) = &resolution {
                    Some(account.clone())
                } else {
                    None
                };
                let mut journal = Journal::new(self, state);
                journal.record(Event::RunnerResolved { account });
                match journal.commit_and_schedule().await? {
                    true => return Ok(()),
                    false => continue,
                }
            }
            let Some(index) = state.parked_call().filter(|index| state.call_id(*index) == call_id)
            else {
                return Err(not_asked(&state, call_id, "is not parked on"));
            };
            let plan = self.plans.get(&*self.store, &state.plan).await?;
            let mut journal = Journal::new(self, state);
            journal.record(Event::Resolved { index });
            if let Resolution::Happened(result) = &resolution {
                journal.record_outcome(&plan, index, Outcome::Done(result.clone()));
            }
            if journal.commit_and_schedule().await? {
                return Ok(());
            }
        }
    }

    /// Adds a user message to an unfinished run, once for each id.
    pub async fn inject(&self, run: RunId, id: String, message: String) -> Result<()> {
        self.check_id("`id`", Some(&id))?;
        if message.trim().is_empty() {
            return Err(RequestError::Invalid("`text` is blank".into()));
        }
        let state = self.existing(run).await?;
        let hide = NewHide::of_text(message, Some("message".into()));
        let key = ItemKey {
            queue: state.queue.clone(),
            id: id.clone(),
            variant: format!("message to {run}"),
        };
        let known = KnownItem {
            run,
            fingerprint: String::new(),
            hide_id: Some(hide.id.clone()),
            at: crate::system::clock::now(),
        };
        let (hide_id, item) =
            (hide.id.clone(), NewItem { key: key.clone(), known, replaces: false, original: None });
        if self
            .post(state, Incoming { id, hide_id: hide_id.clone(), item: None }, item, Some(hide))
            .await?
        {
            return Ok(());
        }
        match self.store.item(key).await? {
            Some(earlier) if earlier.hide_id == Some(hide_id) => Ok(()),
            Some(_) => Err(RequestError::Conflict(
                "the run already has another message with this id".into(),
            )),
            None => Err(RequestError::Conflict(format!(
                "{run} has ended, or is being cancelled; an item with its `conversation_id` continues it"
            ))),
        }
    }

    pub(super) async fn existing(&self, run: RunId) -> Result<State> {
        Some(self.load(run).await?).filter(|state| state.seq > 0).ok_or_else(|| no_run(run))
    }

    pub(super) fn check_id(&self, what: &str, id: Option<&str>) -> Result<()> {
        match (id, self.settings.limits.id_bytes) {
            (Some(""), _) => Err(RequestError::Invalid(format!("{what} is empty"))),
            (Some(id), limit) if id.len() > limit => Err(RequestError::TooLarge(format!(
                "{what} is over {limit} bytes (limits.id_bytes)"
            ))),
            _ => Ok(()),
        }
    }
}

/// For an answer to something that the run does not ask, or no longer asks.
pub(super) fn not_asked(state: &State, call_id: &str, denial: &str) -> RequestError {
    let decided = state.decision_on(call_id).map(|what| format!(": {what}")).unwrap_or_default();
    RequestError::Conflict(format!(
        "{} {denial} that call{decided}; see its `pending_calls`",
        state.id
    ))
}

pub(super) fn no_run(run: RunId) -> RequestError {
    RequestError::NotFound(format!("there is no run {run}"))
}
