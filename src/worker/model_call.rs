//! A run's model calls, and its waits for a provider.

use std::sync::Arc;

use futures_util::FutureExt as _;

use super::RunUpdate;
use super::driver::{Driver, Result};
use crate::provider::{Completion, ModelError, Slot};
use crate::run::{self, Event, Fallback, Reason, Request, State};
use crate::system::clock;
use crate::telemetry::logs::run_log;

impl Driver<'_> {
    /// Whether the run lacks a window that its server has told, or has yet to be asked for.
    pub fn can_learn_window(&self) -> bool {
        let model = &self.plan.agent.model;
        let state = &self.journal.state;
        let providers = &self.worker.providers;
        model.learns_window
            && state.window.is_none()
            && !state.is_on_harness()
            && (providers.is_window_due(model) || providers.window(model).is_some())
    }

    pub async fn learn_window(&mut self) -> Result {
        let model = &self.plan.agent.model;
        let providers = &self.worker.providers;
        if providers.is_window_due(model) {
            // The server may take a while, and a reply or result must not wait in memory for it.
            if self.journal.state.model_calls > 0 {
                self.journal.commit().await?;
            }
            if self.await_unless(self.interrupt, providers.ask_for_window(model)).await.is_none() {
                return Ok(());
            }
        }
        if let Some(tokens) = providers.window(model) {
            self.journal.record(Event::WindowLearned { tokens });
            if tokens > model.context_window {
                self.worker.recall_conversation(&mut self.journal.state).await?;
            }
        }
        Ok(())
    }

    /// If no provider can take the call at once, the run is set to wait, which is not working time.
    pub async fn call_model(&mut self, request: &Request) -> Result {
        let providers = &self.worker.providers;
        // Unconstrained, so that only a real wait counts as one, never the scheduler's wish to yield.
        let at_once = || {
            tokio::task::unconstrained(providers.reserve(request, &self.journal.state.refusals))
                .now_or_never()
        };
        match self.reserved.take().or_else(at_once) {
            Some(Ok(slot)) => return self.call_with(slot, request).await,
            Some(Err(cause)) => self.journal.record(Event::failed(Reason::Error, cause)),
            None => self
                .journal
                .record(Event::ProviderAwaited { cause: providers.trouble(&request.model) }),
        }
        Ok(())
    }

    /// Says whether the run waited for a provider and can now go on. It keeps its queue's slot, so
    /// that the runs behind it do not start only to wait too.
    pub async fn outwait_provider(&mut self) -> bool {
        let (worker, state) = (self.worker, &self.journal.state);
        if state.awaited.is_none() {
            return false;
        }
        if state.is_on_harness() {
            return self.outwait_runner().await;
        }
        let Ok(request) = run::request(self.plan, state) else { return true };
        self.reserved = worker
            .draining
            .run_until_cancelled(worker.providers.reserve(&request, &state.refusals))
            .await;
        self.reserved.is_some()
    }

    async fn call_with(&mut self, slot: Slot, request: &Request) -> Result {
        let (worker, plan, state) = (self.worker, self.plan, &self.journal.state);
        if let Some(cause) = &request.governance_failure {
            run_log!(
                error,
                state,
                cause,
                "context governance failed; sending a minimally repaired view"
            );
        }
        let (run, call, refusals, time_left) =
            (state.id, state.model_calls + 1, state.refusals, state.time_left(plan, clock::now()));
        let (asked, provider) = (&request.model.provider, slot.provider().to_owned());
        if provider != *asked {
            let cause = worker.providers.trouble(&request.model);
            self.journal.record(Event::FellBack(Fallback {
                call,
                from: asked.clone(),
                to: provider.clone(),
                cause,
            }));
        }
        let form = slot.form();
        let is_new = self.journal.state.form.as_deref() != Some(&form);
        self.journal.record(Event::ModelCalled {
            call,
            provider,
            model: slot.model().to_owned(),
            form: is_new.then(|| Arc::new(form)),
        });
        self.journal.commit().await?;
        if self.journal.state.model_calls < call {
            // A message has arrived, and the request lacks it.
            self.reserved = Some(Ok(slot));
            return Ok(());
        }
        let listener = |delta| worker.announce(run, || RunUpdate::Delta { call, delta });
        // Pinned, since each wrapper would otherwise hold and copy the whole future.
        let completion = std::pin::pin!(slot.complete(request, refusals, time_left, &listener));
        let Some(Completion { outcome, adapted }) = self.perform(completion).await? else {
            return Ok(());
        };
        if let Some(form) = adapted {
            self.journal.record(Event::RequestAdapted { form: Arc::new(form) });
        }
        let state = &self.journal.state;
        self.journal.record(match outcome {
            Ok(reply) => run::model_replied(state, request, reply),
            Err(ModelError::Overflow { window }) => run::overflowed(plan, state, request, window),
            Err(ModelError::Unavailable { refusal, cause }) => {
                Event::ModelUnavailable { refusal, cause }
            }
            Err(ModelError::OutOfTime) => State::timed_out(plan),
            Err(ModelError::Failed(cause)) => Event::failed(Reason::Error, cause),
        });
        Ok(())
    }
}
