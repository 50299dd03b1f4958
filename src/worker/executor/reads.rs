//! The steps of a run that read the store: its input, and a cached answer.

use super::driver::{Driver, Result};
use super::files::Halt;
use crate::run::{self, Event, Failure, Reason};
use crate::system::clock;
use crate::worker::queues::NOT_SHARED;

pub fn unresolved(hide_id: &str) -> Failure {
    Failure::new(Reason::HideUnresolved, format!("the store has no hide {hide_id}"))
}

impl Driver<'_> {
    pub async fn read(&mut self, read: run::Read) -> Result {
        // A large hide takes a while to check, and a reply or result must not wait in memory for it.
        if self.writer.state.model_calls > 0 {
            self.writer.commit().await?;
        }
        let input = self.input.take();
        let carried = input.filter(|_| self.writer.state.item.hide_id == read.hide_id);
        let text = match &read.hide_id {
            Some(id) if read.files.is_empty() => {
                self.executor.hides.read_input(id, read.sizes, carried).await?
            }
            _ => None,
        };
        let outcome = match text {
            Some(passage) => Ok(passage),
            None => Box::pin(self.read_with_files(&read)).await,
        };
        match outcome {
            Ok(passage) => self.writer.record((read.event)(passage)),
            Err(halt) => Box::pin(self.record_halt(halt)).await?,
        }
        Ok(())
    }

    pub(super) async fn record_halt(&mut self, halt: Halt) -> Result {
        let mut failure = match halt {
            Halt::Stop(stop) => return Err(stop),
            Halt::Interrupted => return Ok(()),
            Halt::Failed(failure) => failure,
            Halt::Unreadable(obstacle) => Failure::new(obstacle.reason, obstacle.cause),
        };
        if failure.reason == Reason::HideUnresolved
            && self.executor.queues.has_other_consumers(&self.writer.state.queue).await
        {
            failure = Failure::new(failure.reason, format!("{}; {NOT_SHARED}", failure.detail));
        }
        self.writer.record(Event::AttemptFailed(failure));
        Ok(())
    }

    pub async fn look_up_cache(&mut self, last_turn: usize) -> Result {
        let store = &self.executor.store;
        let state = &self.writer.state;
        let input = match state.input_hide() {
            Some(id) => store.hide(id).await?.map(|hide| hide.digest),
            None => None,
        };
        let mut files = Vec::new();
        for file in &state.files.read {
            files.extend(store.hide(&file.hide_id).await?.map(|hide| hide.digest));
        }
        let mut provider = self.executor.effects.provider_identity(&self.plan.agent.model);
        provider.extend(self.descendants_identities());
        let key = run::cache_key(self.plan, state, input.as_deref(), &files, &provider);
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
