//! One model of one provider: turns a request into a priced reply, or into a fault.
//!
//! A server's models fail, throttle and behave each in its own way, so all that is learned is kept here.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::adapt::Learned;
use super::cut::{Counts, Evidence};
use super::fault::{Fault, Kind};
use super::governor::Governor;
use super::silence::Silence;
use super::stream::Listener;
use super::unfit::Unfitness;
use super::upstream::{Backend, OUTCOMES, Upstream};
use super::window::Inquiry;
use crate::config::{Prices, Quirks};
use crate::run::{Finish, Reply, Request, Usage};
use crate::system::steady;
use crate::telemetry::metrics;

pub struct Lane {
    pub upstream: Arc<Upstream>,
    pub model: String,
    pub governor: Governor,
    /// One probe answers for all the runs that failed together.
    pub probing: tokio::sync::Mutex<()>,
    pub inquiry: Inquiry,
    pub counts: Mutex<Counts>,
    pub learned: Mutex<Learned>,
    pub unfit: Mutex<Option<Unfitness>>,
    pub silence: Silence,
}

impl Lane {
    pub fn new(upstream: Arc<Upstream>, model: String, changed: Arc<Notify>) -> Self {
        Self {
            governor: Governor::new(&upstream.name, &model, upstream.allowance.clone(), changed),
            probing: tokio::sync::Mutex::default(),
            inquiry: Inquiry::default(),
            counts: Mutex::default(),
            learned: Mutex::new(Learned::new(upstream.configured_quirks())),
            unfit: Mutex::default(),
            silence: Silence::default(),
            model,
            upstream,
        }
    }

    /// Whether this is the provider's `model`, and not one that only an agent names.
    pub fn is_providers_own(&self) -> bool {
        self.upstream.own_model().is_some_and(|own| own == self.model)
    }

    /// Why a run waits for this model, or falls back.
    pub fn trouble(&self) -> String {
        let trouble = match self.unfitness() {
            Some(unfitness) if !self.governor.is_open() => unfitness.trouble,
            _ => self.governor.trouble(),
        };
        if self.is_providers_own() { trouble } else { format!("{trouble} (model {})", self.model) }
    }

    /// A run's request. `quirks` are the form to try first, and become the one that was sent last.
    pub async fn call(
        &self,
        request: &Request,
        quirks: &mut Quirks,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let start = Instant::now();
        let mut outcome = self.exchange(request, quirks, time_left, listener).await;
        let duration = start.elapsed();
        if let Backend::Server(server) = &self.upstream.backend
            && let Some(evidence) =
                outcome.as_ref().ok().and_then(|reply| Evidence::of(request, reply))
        {
            let check =
                self.check_for_cut(server, request, evidence, time_left.saturating_sub(duration));
            outcome = check.await.and(outcome);
        }
        self.count(&outcome, duration);
        outcome.map(|reply| self.completed(reply, request))
    }

    /// A request of our own, such as a probe. The reply's usage is as the server gave it.
    pub async fn send(&self, request: &Request, time_left: Duration) -> Result<Reply, Fault> {
        self.send_with(request, &mut self.quirks_for(request), time_left).await
    }

    /// The same, with `quirks` as in `call`.
    pub async fn send_with(
        &self,
        request: &Request,
        quirks: &mut Quirks,
        time_left: Duration,
    ) -> Result<Reply, Fault> {
        let start = Instant::now();
        let outcome = self.exchange(request, quirks, time_left, &|_| {}).await;
        self.count(&outcome, start.elapsed());
        outcome
    }

    /// One request, within the provider's timeout and `time_left`.
    async fn exchange(
        &self,
        request: &Request,
        quirks: &mut Quirks,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let timeout = self.upstream.settings.timeout;
        let asking = async {
            match &self.upstream.backend {
                Backend::Server(server) => {
                    self.ask_adapting(server, request, quirks, listener).await
                }
                Backend::Replay(recording) => Box::pin(recording.play(request)).await,
            }
        };
        let outcome = steady::timeout(timeout.min(time_left), asking).await.unwrap_or_else(|_| {
            let kind = if time_left < timeout { Kind::OutOfTime } else { Kind::Failed };
            Err(Fault::new(kind, format!("no whole reply within {:?}", timeout.min(time_left))))
        });
        // The model's failures, not the server's: the loop knows what to do with each.
        outcome.or_else(|fault| match fault.kind {
            Kind::Filtered => Ok(Reply { finish: Finish::Refused, ..Reply::default() }),
            Kind::BadGeneration => Ok(Reply { finish: Finish::Malformed, ..Reply::default() }),
            _ => Err(fault),
        })
    }

    fn count(&self, outcome: &Result<Reply, Fault>, duration: Duration) {
        let [ok, overflow, throttled, error] = OUTCOMES;
        let label = match outcome.as_ref().map_err(|fault| fault.kind) {
            Ok(_) => ok,
            Err(Kind::Overflow(_)) => overflow,
            Err(Kind::Throttled) => throttled,
            Err(_) => error,
        };
        metrics::MODEL_REQUESTS.add([&self.upstream.name, label], 1);
        metrics::MODEL_REQUEST_SECONDS.record([&self.upstream.name], duration);
    }

    fn completed(&self, mut reply: Reply, request: &Request) -> Reply {
        // A server can say `tool_calls` of a call that the token limit cut, and even close its JSON.
        if reply.usage.output_tokens == u64::from(request.max_tokens)
            && reply.finish == Finish::Stop
            && let Some(call) = reply.calls.last_mut()
        {
            call.is_cut = true;
        }
        let usage = reply.usage;
        let written = reply.tokens() as u64;
        let was_generated =
            !reply.text.is_empty() || !reply.calls.is_empty() || usage.input_tokens == 0;
        let misses_output = usage.output_tokens == 0 && was_generated;
        reply.usage = Usage {
            input_tokens: if usage.input_tokens == 0 {
                request.input_tokens as u64
            } else {
                usage.input_tokens
            },
            output_tokens: if misses_output { written } else { usage.output_tokens },
            estimated: usage.estimated || usage.input_tokens == 0 || misses_output,
            ..usage
        };
        reply.usage.cost_usd =
            self.upstream.settings.prices.map_or(0.0, |prices| cost(&reply.usage, prices));
        Reply { provider: self.upstream.name.clone(), model: self.model.clone(), ..reply }
    }
}

pub fn cost(usage: &Usage, prices: Prices) -> f64 {
    let uncached =
        usage.input_tokens.saturating_sub(usage.cached_tokens + usage.cache_write_tokens);
    let parts = [
        (uncached, prices.input),
        (usage.cached_tokens, prices.cached_input.unwrap_or(prices.input)),
        (usage.cache_write_tokens, prices.cache_write.unwrap_or(prices.input)),
        (usage.output_tokens, prices.output),
    ];
    parts.into_iter().map(|(tokens, price)| tokens as f64 * price.0).sum::<f64>() / 1e6
}
