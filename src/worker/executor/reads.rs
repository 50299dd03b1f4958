//! The steps of a run that only read the store: its input, and a cached answer.

use super::driver::{Driver, Result};
use crate::run::{self, Event, Reason};
use crate::system::clock;
use crate::worker::queues::NOT_SHARED;

impl Driver<'_> {
    pub async fn read(&mut self, read: run::Read) -> Result {
        // A large hide takes a while to check, and a reply or result must not wait in memory for it.
        if self.writer.state.model_calls > 0 {
            self.writer.commit().await?;
        }
        let state = &self.writer.state;
        let input = self.input.take();
        let carried = if state.item.hide_id.as_ref() == Some(&read.hide_id) { input } else { None };
        let mut event = self.executor.hides.read_passage(read, carried).await?;
        if let Event::AttemptFailed(failure) = &event
            && failure.reason == Reason::HideUnresolved
            && self.executor.queues.has_other_consumers(&state.queue).await
        {
            event = Event::failed(failure.reason, format!("{}; {NOT_SHARED}", failure.detail));
        }
        self.writer.record(event);
        Ok(())
    }

    pub async fn look_up_cache(&mut self, last_turn: usize) -> Result {
        let store = &self.executor.store;
        let state = &self.writer.state;
        let input = match state.input_hide() {
            Some(id) => store.hide(id).await?.map(|hide| hide.digest),
            None => None,
        };
        let provider = self.executor.effects.provider_identity(&self.plan.agent.model);
        let key = run::cache_key(self.plan, state, input.as_deref(), &provider);
        let answer = match store.cached(&key).await? {
            Some(cached) if cached.expires_at > clock::now() => {
                self.executor.hides.whole_text(&cached.hide_id).await?
            }
            _ => None,
        };
        self.writer.record(match answer {
            Some(answer) => Event::CacheHit { answer: answer.into(), last_turn },
            None => Event::CacheMissed { key },
        });
        Ok(())
    }
}
