//! The steps of a run that only read the store: its input, and a cached answer.

use super::driver::{Driver, Result};
use crate::run::{self, Event, Failure, Reason};
use crate::system::clock;

impl Driver<'_> {
    pub async fn read(&mut self, read: run::Read) -> Result {
        // A large hide takes a while to check, and a reply or result must not wait in memory for it.
        if self.journal.state.model_calls > 0 {
            self.journal.commit().await?;
        }
        let carried = self
            .input
            .take()
            .filter(|_| self.journal.state.item.hide_id.as_ref() == Some(&read.hide_id));
        let event = match self.worker.read_passage(read, carried).await? {
            Event::AttemptFailed(Failure { reason: reason @ Reason::HideUnresolved, detail })
                if self.worker.has_rivals(&self.journal.state.queue).await =>
            {
                Event::failed(reason, format!("{detail}; {}", super::rivals::NOT_SHARED))
            }
            event => event,
        };
        self.journal.record(event);
        Ok(())
    }

    pub async fn look_up_cache(&mut self, last_turn: usize) -> Result {
        let (store, state) = (&self.worker.store, &self.journal.state);
        let input = match state.input_hide() {
            Some(id) => store.hide(id).await?.map(|hide| hide.digest),
            None => None,
        };
        let key = run::cache_key(
            self.plan,
            state,
            input.as_deref(),
            &self.worker.providers.identity(&self.plan.agent.model.provider),
        );
        let answer =
            match store.cached(&key).await?.filter(|cached| cached.expires_at > clock::now()) {
                Some(cached) => self.worker.hide_text(&cached.hide_id).await?,
                None => None,
            };
        self.journal.record(answer.map_or(Event::CacheMissed { key }, |answer| Event::CacheHit {
            answer: answer.into(),
            last_turn,
        }));
        Ok(())
    }
}
