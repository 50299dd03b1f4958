//! A run's model calls, and its waits for a provider.

use std::sync::Arc;

use futures_util::FutureExt as _;

use super::driver::{Driver, Result};
use crate::config::Form;
use crate::provider::{Completion, ModelError, Slot};
use crate::run::{self, Event, Failure, Fallback, Reason, Request, State, Unavailability, Wait};
use crate::system::retry;
use crate::telemetry::logs::run_log;
use crate::worker::observe::RunUpdate;

impl Driver<'_> {
    /// Whether the run lacks a window that its server has told, or has yet to be asked for.
    pub fn can_learn_window(&self) -> bool {
        let model = &self.plan.agent.model;
        let state = &self.writer.state;
        let effects = &self.executor.effects;
        model.learns_window
            && state.window.is_none()
            && !state.is_on_harness()
            && (effects.is_window_due(model) || effects.known_window(model).is_some())
    }

    pub async fn learn_window(&mut self) -> Result {
        let model = &self.plan.agent.model;
        let effects = &self.executor.effects;
        if effects.is_window_due(model) {
            // The server may take a while, and a reply or result must not wait in memory for it.
            if self.writer.state.model_calls > 0 {
                self.writer.commit().await?;
            }
            if self.await_unless(self.interrupt, effects.ask_for_window(model)).await.is_none() {
                return Ok(());
            }
        }
        if let Some(tokens) = effects.known_window(model) {
            self.writer.record(Event::WindowLearned { tokens });
            if tokens > model.context_window {
                self.executor.journals.recall_conversation(&mut self.writer.state).await?;
            }
        }
        Ok(())
    }

    /// If no provider can take the call at once, the run is set to wait, which is not working time.
    pub async fn call_model(&mut self, request: &Request) -> Result {
        if let Some(file) = self.lacking_substitute(request) {
            // The next request may be one that this slot's provider cannot take.
            self.reserved = None;
            return match Box::pin(self.seek_substitute(file)).await {
                Ok(()) => Ok(()),
                Err(halt) => Box::pin(self.record_halt(halt)).await,
            };
        }
        let effects = &self.executor.effects;
        self.reserved.take_if(|slot| slot.as_ref().is_ok_and(|slot| !slot.can_take(request)));
        // Unconstrained, so that only a real wait counts as one, never the scheduler's wish to yield.
        let at_once = || {
            tokio::task::unconstrained(effects.reserve_model(request, &self.writer.state.refusals))
                .now_or_never()
        };
        let event = match self.reserved.take().or_else(at_once) {
            Some(Ok(slot)) if request.files().next().is_some() => {
                return Box::pin(self.call_with_files(slot, request)).await;
            }
            Some(Ok(slot)) => return self.call_with(slot, request, Vec::new()).await,
            Some(Err(cause)) => Event::failed(Reason::Error, cause),
            None => Event::ProviderAwaited { cause: effects.model_trouble(&request.model) },
        };
        self.writer.record(event);
        Ok(())
    }

    /// Says whether the run waited for a provider and can now go on. The run keeps its queue's slot,
    /// so that those behind it do not start only to wait too.
    pub async fn outwait_provider(&mut self) -> bool {
        let state = &self.writer.state;
        if state.wait() != Some(Wait::Provider) {
            return false;
        }
        if state.is_on_harness() {
            return self.outwait_runner().await;
        }
        let Ok(request) = run::request(self.plan, state) else { return true };
        let reserving = self.executor.effects.reserve_model(&request, &state.refusals);
        self.reserved = self.draining().run_until_cancelled(reserving).await;
        self.reserved.is_some()
    }

    /// The files are loaded once the call has its slot, so that no outage keeps them in memory.
    async fn call_with_files(&mut self, slot: Slot, request: &Request) -> Result {
        let as_text = slot.files_as_text(request);
        let received = self.writer.state.messages.len();
        match self.with_files_loaded(request, &as_text).await {
            // A message that has arrived meanwhile belongs in the request.
            Ok(_) if self.writer.state.messages.len() != received => {
                self.reserved = Some(Ok(slot));
                Ok(())
            }
            Ok((request, _share)) => self.call_with(slot, &request, as_text).await,
            Err(halt) => self.record_halt(halt).await,
        }
    }

    async fn call_with(&mut self, slot: Slot, request: &Request, as_text: Vec<String>) -> Result {
        let state = &self.writer.state;
        if let Some(cause) = &request.governance_failure {
            run_log!(
                error,
                state,
                cause,
                "context governance failed; sending a minimally repaired view"
            );
        }
        if request.is_doubled {
            let max_tokens = request.max_tokens;
            run_log!(info, state, max_tokens, "the reply reached the token limit; allowing more");
        }
        let run = state.id;
        let call = state.model_calls + 1;
        let refusals = state.refusals;
        let time_left = self.writer.time_left(self.plan);
        let provider = slot.provider().to_owned();
        self.record_call(call, &slot, request, as_text);
        self.writer.commit().await?;
        if self.writer.state.model_calls < call {
            // A message has arrived, and the request lacks it.
            self.reserved = Some(Ok(slot));
            return Ok(());
        }
        let observer = &self.executor.observer;
        let listener = |delta| observer.announce(run, || RunUpdate::Delta { call, delta });
        // Boxed, so that it is freed before the commit and the tool calls.
        let completion = Box::pin(slot.complete(request, refusals, time_left, &listener));
        if let Some(completion) = self.perform(completion).await? {
            Box::pin(self.record_completion(completion, request, &provider)).await?;
        }
        Ok(())
    }

    fn record_call(
        &mut self,
        call: u32,
        slot: &Slot,
        request: &Request,
        files_as_text: Vec<String>,
    ) {
        let provider = slot.provider().to_owned();
        if provider != request.model.provider {
            self.writer.record(Event::FellBack(Fallback {
                call,
                from: request.model.provider.clone(),
                to: provider.clone(),
                cause: match self.writer.state.refusals.unpaid {
                    0 => self.executor.effects.model_trouble(&request.model),
                    _ => "no_credit: for this request".into(),
                },
            }));
        }
        let form = Form { files_as_text, ..slot.form() };
        let is_new = self.writer.state.form.as_deref() != Some(&form);
        self.writer.record(Event::ModelCalled {
            call,
            provider,
            model: slot.model().to_owned(),
            form: is_new.then(|| Arc::new(form)),
        });
    }

    async fn record_completion(
        &mut self,
        Completion { outcome, adapted }: Completion,
        request: &Request,
        provider: &str,
    ) -> Result {
        if let Some(form) = adapted {
            self.writer.record(Event::RequestAdapted { form: Arc::new(form) });
        }
        let state = &self.writer.state;
        if let Some(stage) = self.executor.effects.stage() {
            stage.note_completion(request, &outcome, state.window);
        }
        let event = match outcome {
            Ok(reply) => run::model_replied(state, request, reply),
            Err(ModelError::Overflow { window }) => {
                run::overflowed(self.plan, state, request, window)
            }
            Err(ModelError::Unavailable { refusal, cause }) => {
                Event::ModelUnavailable { refusal, cause, is_unpaid: false }
            }
            Err(ModelError::Unpaid(cause)) => {
                self.wait_for_credit(cause);
                return Ok(());
            }
            Err(ModelError::Unrecorded { cause, difference }) => {
                return Box::pin(self.die_unrecorded(cause, &difference)).await;
            }
            Err(ModelError::OutOfTime) => State::timed_out(self.plan),
            Err(ModelError::Failed(cause)) => {
                let said = cause.split_once(run::SAID).map(|(_, said)| said);
                let refused = said.and_then(|said| request.files_refused(provider, said));
                refused.unwrap_or_else(|| Event::failed(Reason::Error, cause))
            }
        };
        self.writer.record(event);
        Ok(())
    }

    /// Another attempt would ask the recording for the same again.
    async fn die_unrecorded(&mut self, mut cause: String, difference: &str) -> Result {
        if !difference.is_empty() {
            cause = format!("{cause}{}{difference}", run::SAID);
        }
        let failure = Failure::new(Reason::Error, cause);
        self.writer.record(Event::AttemptFailed(failure.clone()));
        Ok(self.writer.dead_letter(self.plan, failure).await?)
    }

    /// The run sleeps as it would for a retry, with no slot, and is charged no attempt.
    fn wait_for_credit(&mut self, cause: String) {
        let refusal = Unavailability::Outage;
        self.writer.record(Event::ModelUnavailable {
            refusal,
            cause: cause.clone(),
            is_unpaid: true,
        });
        self.writer.record(Event::ProviderAwaited { cause });
        self.retry_after(retry::credit_delay(self.writer.state.refusals.unpaid));
    }
}
