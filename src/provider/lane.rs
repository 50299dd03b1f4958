//! One model of one provider: turns a request into a priced reply, or into a fault.
//!
//! A server's models fail, throttle and behave each in its own way, so all that is learned is kept here.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::endpoint::Endpoint;
use super::fault::{Fault, Kind};
use super::governor::Governor;
use super::quirks;
use super::stream::Listener;
use super::upstream::{Backend, OUTCOMES, Upstream};
use crate::config::{Prices, Quirks};
use crate::lock::lock;
use crate::run::{Finish, Reply, Request, Usage};
use crate::telemetry::metrics;

/// How many quirks one request may teach.
const ADAPTATIONS: usize = 6;

pub struct Lane {
    pub upstream: Arc<Upstream>,
    pub model: String,
    pub governor: Governor,
    /// One probe answers for all the runs that failed together.
    pub probing: tokio::sync::Mutex<()>,
    quirks: Mutex<Quirks>,
}

impl Lane {
    pub fn new(upstream: Arc<Upstream>, model: String, changed: Arc<Notify>) -> Self {
        Self {
            governor: Governor::new(&upstream.name, &model, upstream.allowance.clone(), changed),
            probing: tokio::sync::Mutex::default(),
            quirks: Mutex::new(upstream.configured_quirks()),
            model,
            upstream,
        }
    }

    pub fn quirks(&self) -> Quirks {
        *lock(&self.quirks)
    }

    /// Whether this is the provider's `model`, and not one that only an agent names.
    pub fn is_providers_own(&self) -> bool {
        self.upstream.own_model().is_some_and(|own| own == self.model)
    }

    /// Why a run waits for this model, or falls back.
    pub fn trouble(&self) -> String {
        match self.is_providers_own() {
            true => self.governor.trouble(),
            false => format!("{} (model {})", self.governor.trouble(), self.model),
        }
    }

    /// One request, within the provider's timeout and `time_left`.
    pub async fn send(
        &self,
        request: &Request,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let start = Instant::now();
        let timeout = self.upstream.settings.timeout;
        let asking = async {
            match &self.upstream.backend {
                Backend::Server(server) => self.ask_adapting(server, request, listener).await,
                Backend::Replay(recording) => Box::pin(recording.play(request)).await,
            }
        };
        let outcome =
            tokio::time::timeout(timeout.min(time_left), asking).await.unwrap_or_else(|_| {
                let kind = if time_left < timeout { Kind::OutOfTime } else { Kind::Failed };
                Err(Fault::new(kind, format!("no whole reply within {:?}", timeout.min(time_left))))
            });
        let [ok, overflow, throttled, error] = OUTCOMES;
        let (label, outcome) = match outcome {
            Ok(reply) => (ok, Ok(reply)),
            // The model's failures, not the server's: the loop knows what to do with each.
            Err(Fault { kind: Kind::Filtered, .. }) => {
                (ok, Ok(Reply { finish: Finish::Refused, ..Reply::default() }))
            }
            Err(Fault { kind: Kind::BadGeneration, .. }) => {
                (ok, Ok(Reply { finish: Finish::Malformed, ..Reply::default() }))
            }
            Err(fault @ Fault { kind: Kind::Overflow(_), .. }) => (overflow, Err(fault)),
            Err(fault @ Fault { kind: Kind::Throttled, .. }) => (throttled, Err(fault)),
            Err(fault) => (error, Err(fault)),
        };
        metrics::MODEL_REQUESTS.add([&self.upstream.name, label], 1);
        metrics::MODEL_REQUEST_SECONDS.record([&self.upstream.name], start.elapsed());
        outcome.map(|reply| self.completed(reply, request))
    }

    /// A rejection that names a quirk is no failure yet: the request goes again in the other form.
    /// The quirk is kept only if that works, so one odd item cannot spoil the others' requests.
    async fn ask_adapting(
        &self,
        server: &Endpoint,
        request: &Request,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let mut tried = vec![self.quirks()];
        loop {
            let quirks = tried[tried.len() - 1];
            let body = || self.upstream.body(request, &self.model, quirks);
            let outcome = server.exchange(&body, request.input_tokens, listener).await;
            let next = match &outcome {
                Err(Fault { kind: Kind::Rejected, said, .. }) if tried.len() <= ADAPTATIONS => {
                    quirks::after_rejection(quirks, &body(), said)
                }
                _ => None,
            };
            if let Some(next) = next.filter(|next| !tried.contains(next)) {
                tried.push(next);
                continue;
            }
            if outcome.is_ok()
                && tried.len() > 1
                && std::mem::replace(&mut *lock(&self.quirks), quirks) != quirks
            {
                tracing::info!(provider = self.upstream.name, ?quirks, "adapted to the server");
            }
            return outcome;
        }
    }

    fn completed(&self, mut reply: Reply, request: &Request) -> Reply {
        // A server can say `tool_calls` of a call that the token limit cut, and even close its JSON.
        if reply.usage.output_tokens == u64::from(request.max_tokens)
            && reply.finish == Finish::Stop
        {
            reply.calls.last_mut().into_iter().for_each(|call| call.is_cut = true);
        }
        let (usage, written) = (reply.usage, reply.tokens() as u64);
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

fn cost(usage: &Usage, prices: Prices) -> f64 {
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
