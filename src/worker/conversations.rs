//! Conversations: finding their runs, recalling the earlier ones, and adding a message.

use std::sync::Arc;

use super::Worker;
use super::arrival::Arrival;
use crate::run::{Earlier, Event, Incoming, State};
use crate::store::{Advance, Append, Attachments, Fence, NewHide, NewItem, Result, Row};
use crate::system::clock;

/// Bounds the reads for one very long conversation of very short runs.
pub(super) const EARLIER_RUNS: usize = 200;

/// The latest run of a conversation.
pub(super) enum Latest {
    /// A follow-up joins it.
    Open(Box<State>),
    /// A follow-up starts the next run.
    Over(Earlier),
}

impl Latest {
    pub fn link(&self) -> Earlier {
        match self {
            Self::Open(state) => Earlier { run: state.id, seq: state.seq },
            Self::Over(earlier) => *earlier,
        }
    }
}

impl Worker {
    pub(super) async fn latest_in_conversation(&self, arrival: &Arrival) -> Result<Option<Latest>> {
        let Some(id) = arrival.conversation() else { return Ok(None) };
        let Some(run) = self.store.conversation(&arrival.key.queue, id).await? else {
            return Ok(None);
        };
        let Some(head) = self.store.run(run).await? else {
            // The run has expired, so the conversation starts anew.
            self.store
                .remove(vec![Row::Conversation {
                    queue: arrival.key.queue.clone(),
                    id: id.clone(),
                    run,
                }])
                .await?;
            return Ok(None);
        };
        if head.status.has_ended() {
            return Ok(Some(Latest::Over(Earlier { run, seq: head.seq })));
        }
        let state = self.load(run).await?;
        if state.takes_messages() {
            return Ok(Some(Latest::Open(Box::new(state))));
        }
        let seq = if state.status.has_ended() { state.seq } else { Earlier::TO_ITS_END };
        Ok(Some(Latest::Over(Earlier { run, seq })))
    }

    /// Whether the run before this one is still being cancelled, with a call whose outcome this
    /// run's model must know.
    pub(super) async fn awaits_earlier_run(&self, state: &State) -> Result<bool> {
        match state.continues {
            Some(Earlier { run, seq: Earlier::TO_ITS_END }) if state.started_at.is_none() => {
                Ok(self.store.run(run).await?.is_some_and(|head| !head.status.has_ended()))
            }
            _ => Ok(false),
        }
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
        let plan = self.plans.get(&*self.store, &state.plan).await?;
        // Never less than before the window was learned, since some of what was recalled then stays.
        let window = state.context_window(&plan).max(plan.agent.model.context_window) as usize;
        state.forget_history();
        for _ in 0..EARLIER_RUNS {
            let Some(earlier) = link.filter(|_| tokens < window) else { break };
            let journal = self.store.journal(earlier.run, 0).await?;
            let earlier = State::fold(earlier.run, journal.iter().take(earlier.seq as usize));
            link = earlier.earlier_in_view();
            tokens += state.remember(earlier);
        }
        Ok(())
    }

    /// Adds a message to a run. `false` means that the run takes no more, or that the item's key is taken.
    pub(super) async fn post(
        &self,
        mut state: State,
        message: Incoming,
        item: NewItem,
        hide: Option<NewHide>,
    ) -> Result<bool> {
        let id = message.id.clone();
        let with = Arc::new(Attachments {
            item: Some(item),
            used_hides: hide
                .is_none()
                .then(|| (message.hide_id.clone(), clock::now()))
                .into_iter()
                .collect(),
            hides: hide.into_iter().collect(),
            ..Attachments::default()
        });
        let events = &[Event::MessageReceived(message).at(clock::now())];
        let run = state.id;
        // The append is fenced, so that a message cannot slip in behind a cancel.
        while state.takes_messages() {
            let from = Fence { claim: state.claim, seq: state.seq };
            let advance = Advance::From { from, head: None, is_driver: false };
            if self.store.append(Append { run, advance, events, with: with.clone() }).await? {
                tracing::info!(queue = state.queue, item = id, %run, "joined");
                self.announce(run, || super::RunUpdate::Committed);
                return Ok(true);
            }
            let newer = self.store.journal(run, state.seq).await?;
            if newer.is_empty() {
                break;
            }
            newer.iter().for_each(|event| state.apply(event));
        }
        Ok(false)
    }
}
