//! Dead letters: picking them from the store, which is the authority, and redriving or dropping them.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::{RequestError, Worker, dead_letter_queue};
use crate::broker::DeathMark;
use crate::config::Span;
use crate::run::{Event, Reason, RunId, State, Status};
use crate::store::{self, RunHead, RunQuery};
use crate::system::clock;

type Result<T> = std::result::Result<T, RequestError>;

/// A misspelt filter must not pick everything.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    reason: Option<Reason>,
    item_id: Option<String>,
    run_id: Option<RunId>,
    /// Only these, as an earlier answer listed them.
    letters: Option<BTreeSet<Death>>,
    /// Since it died.
    older_than: Option<Span>,
    newer_than: Option<Span>,
    /// A drop with no filter needs it.
    #[serde(default)]
    all: bool,
    /// Only say which.
    #[serde(default)]
    dry_run: bool,
}

/// Names one letter. A run that is redriven and dies again makes another.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
struct Death {
    run_id: RunId,
    deaths: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct DeadLetter {
    run_id: RunId,
    queue: String,
    item_id: String,
    reason: Option<Reason>,
    #[schemars(with = "String")]
    died_at: jiff::Timestamp,
    deaths: u32,
}

#[derive(Clone, Copy)]
pub enum DeadLetterAction {
    Redrive,
    /// The run becomes `cancelled`, and so can expire.
    Drop,
}

impl Selection {
    fn is_vague(&self) -> bool {
        let names_some = self.reason.is_some()
            || self.item_id.is_some()
            || self.run_id.is_some()
            || self.letters.is_some();
        !(names_some || self.older_than.or(self.newer_than).is_some() || self.all || self.dry_run)
    }

    fn picks(&self, run: &RunHead) -> bool {
        let age = clock::since(run.ended_at.unwrap_or_default());
        let death = Death { run_id: run.id, deaths: run.deaths };
        self.reason.is_none_or(|reason| run.reason == Some(reason))
            && self.letters.as_ref().is_none_or(|letters| letters.contains(&death))
            && self.run_id.is_none_or(|id| run.id == id)
            && self.older_than.is_none_or(|least| age >= least.0)
            && self.newer_than.is_none_or(|most| age < most.0)
    }
}

impl Worker {
    /// Oldest first.
    pub async fn dead_letters(
        &self,
        queue: Option<&str>,
        selection: &Selection,
    ) -> Result<Vec<DeadLetter>> {
        let query = RunQuery {
            queue: queue.map(str::to_owned),
            item_id: selection.item_id.clone(),
            status: Some(Status::Dead),
            before: None,
            limit: 1000,
        };
        let letter = |run: RunHead| DeadLetter {
            run_id: run.id,
            died_at: clock::timestamp(run.ended_at.unwrap_or_default()),
            queue: run.queue,
            item_id: run.item_id,
            reason: run.reason,
            deaths: run.deaths,
        };
        let mut letters =
            self.pick_runs(query, |run| selection.picks(&run).then(|| letter(run))).await?;
        letters.reverse();
        // A queue whose curing is gone may still have some.
        queue.filter(|_| letters.is_empty()).map_or(Ok(()), |queue| self.check_queue(queue))?;
        Ok(letters)
    }

    /// Returns those that it was applied to.
    pub async fn remedy(
        self: &Arc<Self>,
        queue: &str,
        selection: Selection,
        remedy: DeadLetterAction,
    ) -> Result<Vec<DeadLetter>> {
        if matches!(remedy, DeadLetterAction::Drop) && selection.is_vague() {
            return Err(RequestError::Invalid(
                "a drop is for good; give a filter, or `\"all\": true`".into(),
            ));
        }
        let mut done = Vec::new();
        if !self.is_started() {
            self.store_plans().await?;
        }
        for letter in self.dead_letters(Some(queue), &selection).await? {
            if selection.dry_run || self.apply(remedy, &letter).await? {
                done.push(letter);
            }
        }
        Ok(done)
    }

    async fn apply(
        self: &Arc<Self>,
        remedy: DeadLetterAction,
        letter: &DeadLetter,
    ) -> store::Result<bool> {
        let state = self.load(letter.run_id).await?;
        match remedy {
            _ if state.status != Status::Dead || state.deaths != letter.deaths => Ok(false),
            DeadLetterAction::Redrive if state.was_refused() => {
                Ok(self.plans.current(&state.queue).is_some() && self.admit_again(&state).await?)
            }
            DeadLetterAction::Redrive => self.redrive_run(state).await,
            DeadLetterAction::Drop => {
                let mut journal = Journal::new(self, state);
                journal.record(Event::Cancelled { was_dead: true });
                journal.commit_and_schedule().await
            }
        }
    }

    /// The run adopts today's definitions, and repeats the step that failed.
    pub(super) async fn redrive_run(self: &Arc<Self>, state: State) -> store::Result<bool> {
        // A fork keeps the model that it was given.
        let today = self.plans.current(&state.queue).filter(|_| state.fork.is_none());
        let plan = today.as_ref().map_or(&state.plan, |(digest, _)| digest).clone();
        let mut journal = Journal::new(self, state);
        journal.record(Event::Redriven { plan });
        if let Some(group) = journal.state.group.as_ref().filter(|_| journal.state.lacks_members())
        {
            journal.open_group(group.key.clone(), today.and_then(|(_, plan)| plan.collect)).await?;
        }
        journal.commit_and_schedule().await
    }

    /// Removes the broker's letters for deaths that the store knows to be over, and says how many.
    pub async fn purge(&self, queue: Option<&str>, dry_run: bool) -> Result<usize> {
        queue.map_or(Ok(()), |queue| self.check_queue(queue))?;
        let broker = match (self.broker.get(), &self.settings.broker) {
            (Some(broker), _) => broker,
            (None, Some(_)) => {
                return Err(RequestError::Unavailable("purging needs a running daemon".into()));
            }
            (None, None) => return Ok(0),
        };
        let (mut purged, unavailable) =
            (0, |error: crate::broker::BrokerError| RequestError::Unavailable(error.to_string()));
        for queue in
            self.plans.queues().iter().filter(|own| queue.is_none_or(|queue| queue == *own))
        {
            let mut browser =
                broker.browse(&dead_letter_queue(queue)).await.map_err(unavailable)?;
            while let Some(mark) = browser.next().await.map_err(unavailable)? {
                if self.is_stale(mark).await? {
                    purged += 1;
                    if !dry_run {
                        browser.remove_last().await.map_err(unavailable)?;
                    }
                }
            }
            browser.close().await;
        }
        Ok(purged)
    }

    /// A letter of a run that this store does not know may be the last copy of its item.
    async fn is_stale(&self, mark: Option<DeathMark>) -> store::Result<bool> {
        let Some(DeathMark { run, death }) = mark else { return Ok(false) };
        Ok(self
            .store
            .run(run)
            .await?
            .is_some_and(|head| head.status != Status::Dead || head.deaths > death))
    }
}
