//! Conversations: finding their runs, recalling the earlier ones, and adding a message.

use std::sync::Arc;

use super::Worker;
use super::arrival::Arrival;
use crate::clock;
use crate::run::{Event, Incoming, State};
use crate::store::{Advance, Append, Attachments, NewHide, NewItem, Result, Row, RunHead};

/// Bounds the reads for one very long conversation of very short runs.
pub(super) const EARLIER_RUNS: usize = 200;

impl Worker {
    pub(super) async fn latest_in_conversation(
        &self,
        arrival: &Arrival,
    ) -> Result<Option<RunHead>> {
        let Some(id) = arrival.conversation() else { return Ok(None) };
        let Some(run) = self.store.conversation(&arrival.key.queue, id).await? else {
            return Ok(None);
        };
        let head = self.store.run(run).await?;
        if head.is_none() {
            // The run has expired, so the conversation starts anew.
            self.store
                .remove(vec![Row::Conversation {
                    queue: arrival.key.queue.clone(),
                    id: id.clone(),
                    run,
                }])
                .await?;
        }
        Ok(head)
    }

    /// A follow-up's message is its hide, or else its payload. `None` when the hide cannot be read.
    pub(super) async fn as_message(
        &self,
        arrival: &Arrival,
    ) -> Result<Option<(Incoming, Option<NewHide>)>> {
        let (hide_id, hide) = match (&arrival.inline_hide, &arrival.item.hide_id) {
            (Some(hide), _) => (hide.id.clone(), Some(hide.clone())),
            (None, Some(id)) if self.check_hide(id).await?.is_none() => (id.clone(), None),
            (None, Some(_)) => return Ok(None),
            (None, None) => {
                let hide =
                    NewHide::of_text(serde_json::json!(arrival.item.payload).to_string(), None);
                (hide.id.clone(), Some(hide))
            }
        };
        Ok(Some((
            Incoming { id: arrival.item.id.clone(), hide_id, item: Some(arrival.item.clone()) },
            hide,
        )))
    }

    /// Adds the earlier runs of the conversation, as far back as the window could show.
    pub(super) async fn recall_conversation(&self, state: &mut State) -> Result<()> {
        let (mut link, mut tokens) = (state.continues, 0);
        let window =
            self.plans.get(&*self.store, &state.plan).await?.agent.model.context_window as usize;
        for _ in 0..EARLIER_RUNS {
            let Some(earlier) = link.filter(|_| tokens < window) else { break };
            let journal = self.store.journal(earlier.run, 0).await?;
            let earlier = State::fold(earlier.run, journal.iter().take(earlier.seq as usize));
            link = earlier.earlier_in_view();
            tokens += state.remember(earlier);
        }
        Ok(())
    }

    /// Adds a message to a run. `false` means that the run has ended, or that the item's key is taken.
    pub(super) async fn post(
        &self,
        run: &RunHead,
        message: Incoming,
        item: NewItem,
        hide: Option<NewHide>,
    ) -> Result<bool> {
        let id = message.id.clone();
        let with = Attachments {
            item: Some(item),
            used_hides: hide
                .is_none()
                .then(|| (message.hide_id.clone(), clock::now()))
                .into_iter()
                .collect(),
            hides: hide.into_iter().collect(),
            ..Attachments::default()
        };
        let events = &[Event::MessageReceived(message).at(clock::now())];
        let posted = self
            .store
            .append(Append {
                run: run.id,
                advance: Advance::WhileUnfinished,
                events,
                with: Arc::new(with),
            })
            .await?;
        if posted {
            tracing::info!(queue = run.queue, item = id, run = %run.id, "joined");
            self.announce(run.id, || super::News::Committed);
        }
        Ok(posted)
    }
}
