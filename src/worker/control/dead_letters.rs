//! Dead letters: picking them from the store, which is the authority, and redriving or dropping them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Control, Result};
use crate::broker::{BrokerError, DeathMark};
use crate::config::Span;
use crate::run::{Event, Reason, RunId, Status};
use crate::store::{self, RunHead, RunQuery};
use crate::system::clock;
use crate::worker::queues::dead_letter_queue;
use crate::worker::request_error::RequestError;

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

impl Control {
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
        let pick = |run: RunHead| selection.picks(&run).then(|| letter(run));
        let mut letters = self.journals.pick_runs(query, pick).await?;
        letters.reverse();
        // A queue whose curing is gone may still have letters.
        if letters.is_empty()
            && let Some(queue) = queue
        {
            self.plans.check_queue(queue)?;
        }
        Ok(letters)
    }

    /// Returns the letters that the action was applied to.
    pub async fn act_on_dead_letters(
        &self,
        queue: &str,
        selection: Selection,
        action: DeadLetterAction,
    ) -> Result<Vec<DeadLetter>> {
        if matches!(action, DeadLetterAction::Drop) && selection.is_vague() {
            return Err(RequestError::Invalid(
                "a drop is for good; give a filter, or `\"all\": true`".into(),
            ));
        }
        if !self.lifecycle.is_started() {
            self.plans.store_current().await?;
        }
        let mut done = Vec::new();
        for letter in self.dead_letters(Some(queue), &selection).await? {
            if selection.dry_run || self.apply(action, &letter).await? {
                done.push(letter);
            }
        }
        Ok(done)
    }

    async fn apply(&self, action: DeadLetterAction, letter: &DeadLetter) -> store::Result<bool> {
        let Some(state) = self.journals.load_if_sound(letter.run_id).await? else {
            return match (action, self.store.run(letter.run_id).await?) {
                (DeadLetterAction::Drop, Some(head)) if head.status == Status::Dead => {
                    self.journals.cancel_unread(head).await
                }
                _ => Ok(false),
            };
        };
        if state.status != Status::Dead || state.deaths != letter.deaths {
            return Ok(false);
        }
        match action {
            DeadLetterAction::Redrive if state.was_refused() => {
                Ok(self.plans.current(&state.queue).is_some()
                    && self.intake.admit_again(&state).await?)
            }
            DeadLetterAction::Redrive => self.intake.redrive(state).await,
            DeadLetterAction::Drop => {
                let mut writer = self.journals.writer(state);
                writer.record(Event::Cancelled { was_dead: true });
                self.scheduler.commit(writer).await
            }
        }
    }

    /// Removes the broker's letters for deaths that the store knows to be over, and says how many.
    pub async fn purge(&self, queue: Option<&str>, dry_run: bool) -> Result<usize> {
        if let Some(queue) = queue {
            self.plans.check_queue(queue)?;
        }
        let broker = match self.queues.broker() {
            Some(broker) => broker,
            None if self.settings.broker.is_none() => return Ok(0),
            None => return Err(RequestError::Unavailable("purging needs a running daemon".into())),
        };
        let unavailable = |error: BrokerError| RequestError::Unavailable(error.to_string());
        let mut queues = self.plans.queues();
        queues.retain(|own| queue.is_none_or(|queue| queue == own));
        let mut purged = 0;
        for queue in queues {
            let mut browser =
                broker.browse(&dead_letter_queue(&queue)).await.map_err(unavailable)?;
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
