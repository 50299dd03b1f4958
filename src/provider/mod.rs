//! Model servers, and the one owner of retrying them.
//!
//! A run reserves a [`Slot`] and makes one request with it. If the provider is at fault, its
//! governor closes it to everyone until it is back, and the run asks for another slot.

mod anthropic;
mod blame;
mod endpoint;
mod fault;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod governor;
mod openai;
mod pace;
mod quirks;
mod replay;
mod sse;
mod stream;
#[cfg(test)]
mod tests;
mod thinking;
mod upstream;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Notify;

pub use self::blame::{ModelError, Slot};
pub use self::stream::Delta;
use self::upstream::Upstream;
use crate::config::{Model, Retry, Settings, Source};
use crate::run::{Refusals, Request};

/// Under `retry: standard`, how many failed requests or probes a run puts up with.
const STANDARD_TRIES: u32 = 4;

pub struct Providers {
    all: BTreeMap<String, Arc<Upstream>>,
    /// Some provider has become available, or has failed a probe.
    changed: Arc<Notify>,
}

impl Providers {
    pub fn new(settings: &Settings) -> Self {
        let changed = Arc::new(Notify::new());
        let upstream = |(name, provider): (&String, _)| {
            (
                name.clone(),
                Arc::new(Upstream::new(name, provider, settings.limits, changed.clone())),
            )
        };
        Self { all: settings.providers.iter().map(upstream).collect(), changed }
    }

    fn get(&self, name: &str) -> Result<&Arc<Upstream>, String> {
        self.all.get(name).ok_or_else(|| format!("the provider {name} is no longer configured"))
    }

    /// Waits until the request's provider, or else one of its fallbacks, will take it.
    /// The error is the item's to bear.
    pub async fn reserve(&self, request: &Request, refusals: &Refusals) -> Result<Slot, String> {
        let primary = self.get(&request.model.provider)?;
        let chain = || {
            [primary]
                .into_iter()
                .chain(primary.settings.fallback.iter().filter_map(|name| self.all.get(name)))
        };
        let probes_before = primary.governor.failed_probes();
        loop {
            let changed = self.changed.notified();
            let tries = refusals.all / chain().count() as u32
                + (primary.governor.failed_probes() - probes_before);
            if primary.settings.retry == Retry::Standard && tries >= STANDARD_TRIES {
                return Err(format!(
                    "the provider {} is still unavailable after {tries} tries: {}",
                    primary.name,
                    primary.governor.trouble()
                ));
            }
            for upstream in chain() {
                if let Some(permit) = upstream.governor.admit(request.input_tokens as u64).await {
                    return Ok(Slot::new(upstream.clone(), permit));
                }
            }
            match chain().filter_map(|upstream| upstream.governor.look_again_at()).min() {
                Some(end) => drop(tokio::time::timeout_at(end, changed).await),
                None => changed.await,
            }
        }
    }

    /// Sends one small request, for `doctor`. `like` is an agent's model, for a provider that has none.
    pub async fn try_out(&self, name: &str, like: &Model) -> Result<String, String> {
        let upstream = self.get(name)?;
        if matches!(upstream.settings.source, Source::Replay(_)) {
            return Ok("it replays a recording".into());
        }
        let model = upstream.model_named_by(like);
        match upstream
            .send(&Request::probe(like, model.clone(), name), upstream.settings.timeout, &|_| {})
            .await
        {
            Ok(_) => Ok(format!("{model} answers")),
            Err(fault) => Err(format!("{} {}", fault.summary, fault.said)),
        }
    }

    pub fn is_any_barred(&self) -> bool {
        self.all.values().any(|upstream| upstream.governor.is_barred())
    }

    /// Why a run of this provider waits, or falls back.
    pub fn trouble(&self, name: &str) -> String {
        self.get(name).map_or_else(|cause| cause, |upstream| upstream.governor.trouble())
    }

    /// What tells this provider's answers from another's.
    pub fn identity(&self, name: &str) -> String {
        self.get(name).map(|upstream| upstream.identity()).unwrap_or_default()
    }

    /// The request as it goes to `provider`.
    pub fn body(&self, provider: &str, model: &str, request: &Request) -> Result<Value, String> {
        Ok(self.get(provider)?.body(model, request))
    }

    pub fn declare_metrics(&self) {
        self.all.values().for_each(|upstream| upstream.declare_metrics());
    }

    pub fn update_gauges(&self) {
        self.all.values().for_each(|upstream| upstream.governor.update_gauges());
    }
}

/// Where an OpenAI-compatible server at `base_url` takes its requests.
pub fn openai_url(base_url: &str) -> Result<reqwest::Url, String> {
    endpoint::url(base_url, crate::config::Protocol::Openai)
}
