//! Dead letters that come back, where today's definitions may make another item of them.

use super::Intake;
use crate::broker::{DeathMark, Inbound};
use crate::run::{Event, State, Status};
use crate::store::{AuditEntry, Original, Result, StoreError};

impl Intake {
    /// What moving the run's dead letter back would deliver, if a redrive must read that again.
    pub async fn letter_to_read_again(&self, dead: &State) -> Result<Option<Inbound>> {
        if !has_done_nothing(dead) {
            return Ok(None);
        }
        let original = self.store.original(dead.id, &dead.item.id).await?;
        let letter = original.map(|Original { body, properties }| Inbound {
            death: Some(DeathMark { run: dead.id, death: dead.deaths }),
            ..Inbound::stored(body.into(), properties)
        });
        Ok(letter.filter(|letter| dead.was_refused() || self.maps(&dead.queue, letter)))
    }

    /// A run that has done work goes on with the item that it has. Mapping its message again could
    /// start a second run, which would repeat the first one's calls.
    pub(super) async fn redrive_if_begun(
        &self,
        queue: &str,
        letter: &Inbound,
        audit: &Option<AuditEntry>,
    ) -> Result<bool> {
        let Some(mark) = letter.death.filter(|_| self.maps(queue, letter)) else {
            return Ok(false);
        };
        while let Some(dead) = self.still_dead(queue, mark).await? {
            let item = letter.joined_item.as_ref().unwrap_or(&dead.item.id);
            let original = self.store.original(dead.id, item).await?;
            if has_done_nothing(&dead) || original.is_none_or(|it| it.body != letter.body) {
                break;
            }
            if self.redrive(dead, audit.clone()).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Ends the dead run of a letter that has just gone elsewhere: to another id's run, to a group,
    /// or nowhere. After a crash before this, the letter comes again and is a duplicate.
    pub(super) async fn close_superseded(
        &self,
        queue: &str,
        mark: DeathMark,
        audit: Option<AuditEntry>,
    ) -> Result<()> {
        while let Some(dead) = self.still_dead(queue, mark).await?.filter(has_done_nothing) {
            let mut writer = self.journals.writer(dead);
            writer.attachments.audit = audit.clone().map(Box::new);
            writer.record(Event::Cancelled { was_dead: true });
            if self.scheduler.commit(writer).await? {
                break;
            }
        }
        Ok(())
    }

    async fn still_dead(&self, queue: &str, mark: DeathMark) -> Result<Option<State>> {
        let head = self.store.run(mark.run).await?;
        if head.is_none_or(|head| head.queue != queue || head.status != Status::Dead) {
            return Ok(None);
        }
        match self.journals.load(mark.run).await {
            Ok(run) => Ok((run.status == Status::Dead && run.deaths == mark.death).then_some(run)),
            // Admission says what becomes of an item whose run cannot be read.
            Err(StoreError::BadRecord(_) | StoreError::Newer(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn maps(&self, queue: &str, inbound: &Inbound) -> bool {
        self.reader(queue, self.plans.current(queue).as_ref()).maps(inbound)
    }
}

/// It was refused, or died before any model call, as when its prompt lacks a variable.
fn has_done_nothing(dead: &State) -> bool {
    let is_alone = dead.group.is_none() && dead.items().count() == 1;
    dead.was_refused() || (dead.model_calls == 0 && is_alone)
}
