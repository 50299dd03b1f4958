//! One configured provider: turns a request into a priced reply, or into a fault.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::endpoint::Endpoint;
use super::fault::{Fault, Kind};
use super::governor::Governor;
use super::quirks;
use super::replay::{self, Recording};
use super::stream::Listener;
use super::wire::Outgoing;
use crate::config::{Prices, Protocol, ProviderSettings, Quirks, Secrets, Source};
use crate::limits::Limits;
use crate::lock::lock;
use crate::run::{Finish, Reply, Request, Usage};
use crate::telemetry::metrics;

/// How many quirks one request may teach.
const ADAPTATIONS: usize = 6;

const OUTCOMES: [&str; 4] = ["ok", "overflow", "throttled", "error"];

pub struct Upstream {
    pub name: String,
    pub settings: ProviderSettings,
    pub governor: Governor,
    /// One probe answers for all the runs that failed together.
    pub probing: tokio::sync::Mutex<()>,
    /// Held for writing by a request that is suspected of bringing the server down.
    pub isolation: tokio::sync::RwLock<()>,
    backend: Backend,
    /// By model.
    learned: Mutex<HashMap<String, Quirks>>,
}

enum Backend {
    Server(Box<Endpoint>),
    Replay(Recording),
}

impl Upstream {
    pub fn new(
        name: &str,
        settings: &ProviderSettings,
        limits: Limits,
        changed: Arc<Notify>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            governor: Governor::new(name, settings, changed),
            probing: tokio::sync::Mutex::default(),
            isolation: tokio::sync::RwLock::default(),
            backend: match &settings.source {
                Source::Server(server) => {
                    Backend::Server(Box::new(Endpoint::new((**server).clone(), limits)))
                }
                Source::Replay(path) => Backend::Replay(Recording::new(path.clone())),
            },
            settings: settings.clone(),
            learned: Mutex::default(),
        }
    }

    pub fn identity(&self) -> String {
        let model = self.own_model();
        match &self.backend {
            Backend::Server(server) => json!([
                server.settings.base_url.reveal(&mut Secrets::default()).ok(),
                model,
                server.settings.extra_body
            ]),
            Backend::Replay(recording) => json!(recording.path.to_string_lossy()),
        }
        .to_string()
    }

    pub fn own_model(&self) -> Option<String> {
        self.settings.model.as_ref()?.reveal(&mut Secrets::default()).ok()
    }

    pub fn model_for(&self, request: &Request) -> String {
        self.model_named_by(&request.model)
    }

    /// An agent's `model` is one of its own provider's; a fallback uses its own, if it has one.
    pub fn model_named_by(&self, model: &crate::config::Model) -> String {
        let asked = model.name.clone();
        match model.provider == self.name {
            true => asked.or_else(|| self.own_model()),
            false => self.own_model().or(asked),
        }
        .unwrap_or_default()
    }

    pub fn body(&self, model: &str, request: &Request) -> Value {
        self.body_with(request, model, self.quirks(model))
    }

    fn body_with(&self, request: &Request, model: &str, quirks: Quirks) -> Value {
        let outgoing = Outgoing { request, provider: &self.name, model, stream: false, quirks };
        match &self.backend {
            Backend::Server(server) => Outgoing { stream: server.settings.stream, ..outgoing }
                .body(server.settings.protocol, &server.settings.extra_body),
            Backend::Replay(_) => outgoing.body(Protocol::Openai, &Default::default()),
        }
    }

    fn quirks(&self, model: &str) -> Quirks {
        let learned = lock(&self.learned).get(model).copied();
        match &self.backend {
            Backend::Server(server) => learned.unwrap_or(server.settings.quirks),
            Backend::Replay(_) => Quirks::default(),
        }
    }

    /// One request, within the provider's timeout and `time_left`.
    pub async fn send(
        &self,
        request: &Request,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let (model, start, timeout) =
            (self.model_for(request), Instant::now(), self.settings.timeout);
        let asking = async {
            match &self.backend {
                Backend::Server(server) => {
                    self.ask_adapting(server, request, &model, listener).await
                }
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
        metrics::MODEL_REQUESTS.add([&self.name, label], 1);
        metrics::MODEL_REQUEST_SECONDS.record([&self.name], start.elapsed());
        outcome.map(|reply| self.completed(reply, request, model))
    }

    /// A rejection that names a quirk is no failure yet: the request goes again in the other form.
    /// The quirk is kept only if that works, so one odd item cannot spoil the others' requests.
    async fn ask_adapting(
        &self,
        server: &Endpoint,
        request: &Request,
        model: &str,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let mut tried = vec![self.quirks(model)];
        loop {
            let quirks = tried[tried.len() - 1];
            let body = || self.body_with(request, model, quirks);
            let outcome = server.exchange(body(), request.input_tokens, listener).await;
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
                && lock(&self.learned).insert(model.to_owned(), quirks) != Some(quirks)
            {
                tracing::info!(provider = self.name, ?quirks, "adapted to the server");
            }
            return outcome;
        }
    }

    fn completed(&self, mut reply: Reply, request: &Request, model: String) -> Reply {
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
            self.settings.prices.map_or(0.0, |prices| cost(&reply.usage, prices));
        Reply { provider: self.name.clone(), model, ..reply }
    }

    pub async fn record(&self, request: &Request, reply: &Reply) {
        if let Some(path) = &self.settings.record
            && let Err(error) = Box::pin(replay::record(path, request, reply)).await
        {
            tracing::warn!(provider = self.name, %error, "cannot add to the `record` file");
        }
    }

    pub fn declare_metrics(&self) {
        let name = self.name.as_str();
        metrics::MODEL_REQUEST_SECONDS.declare([name]);
        OUTCOMES.into_iter().for_each(|outcome| metrics::MODEL_REQUESTS.add([name, outcome], 0));
        self.settings
            .fallback
            .iter()
            .for_each(|fallback| metrics::PROVIDER_FALLBACKS.add([name, fallback], 0));
        metrics::count_usage(name, &Usage::default());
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
