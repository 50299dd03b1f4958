//! Model servers.

mod openai;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Instant;

use serde_json::Value;

use crate::config::{ProviderKind, ProviderSettings, Secrets, Settings};
use crate::http::{self, BodyError};
use crate::limits::Limits;
use crate::run::{Reply, Request};
use crate::telemetry::metrics;
use crate::{crash_point, json, text};

#[derive(Debug)]
pub enum ModelError {
    /// The request is too long for a window, whose size the server may have given.
    Overflow {
        window: Option<u32>,
    },
    Failed(String),
}

pub struct Providers {
    settings: BTreeMap<String, ProviderSettings>,
    limits: Limits,
    client: OnceLock<Result<reqwest::Client, String>>,
}

impl Providers {
    pub fn new(settings: &Settings) -> Self {
        for name in settings.providers.keys() {
            metrics::PROVIDER_CIRCUIT_OPEN.set([name], 0.0);
            metrics::MODEL_REQUEST_SECONDS.declare([name]);
            ["ok", "overflow", "error"]
                .into_iter()
                .for_each(|outcome| metrics::MODEL_REQUESTS.add([name, outcome], 0));
            ["input", "output"]
                .into_iter()
                .for_each(|direction| metrics::MODEL_TOKENS.add([name, direction], 0));
        }
        Self {
            settings: settings.providers.clone(),
            limits: settings.limits,
            client: OnceLock::new(),
        }
    }

    /// What tells this provider's answers from another's.
    pub fn identity(&self, name: &str) -> String {
        let reveal = |text: &crate::config::SecretText| text.reveal(&mut Secrets::default()).ok();
        let identity = self
            .settings
            .get(name)
            .map(|settings| (reveal(&settings.base_url), settings.model.as_ref().and_then(reveal)));
        serde_json::json!(identity).to_string()
    }

    /// The request as it goes on the wire.
    pub fn body(&self, request: &Request) -> Result<Value, String> {
        let settings = self.settings_for(request)?;
        let model = match (&request.model.name, &settings.model) {
            (Some(name), _) => name.clone(),
            (None, Some(name)) => name.reveal(&mut Secrets::default())?,
            (None, None) => return Err("neither the agent nor its provider names a model".into()),
        };
        Ok(match settings.kind {
            ProviderKind::Openai => openai::body(request, &model),
        })
    }

    pub async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let (name, start, mut secrets) =
            (&request.model.provider, Instant::now(), Secrets::default());
        let outcome =
            crash_point::around(|| "model".into(), self.send(request, &mut secrets)).await;
        metrics::MODEL_REQUEST_SECONDS.record([name], start.elapsed());
        let (label, outcome) = match outcome {
            Ok(reply) => ("ok", Ok(reply)),
            Err(ModelError::Failed(cause)) => (
                "error",
                Err(ModelError::Failed(format!("the provider {name} {}", secrets.scrub(cause)))),
            ),
            Err(overflow) => ("overflow", Err(overflow)),
        };
        metrics::MODEL_REQUESTS.add([name, label], 1);
        outcome
    }

    fn settings_for(&self, request: &Request) -> Result<&ProviderSettings, String> {
        self.settings
            .get(&request.model.provider)
            .ok_or_else(|| "is no longer configured".to_owned())
    }

    async fn send(&self, request: &Request, secrets: &mut Secrets) -> Result<Reply, ModelError> {
        let settings = self.settings_for(request).map_err(ModelError::Failed)?;
        let body = self.body(request).map_err(ModelError::Failed)?;
        let client = self
            .client
            .get_or_init(|| http::client().build().map_err(http::describe))
            .clone()
            .map_err(ModelError::Failed)?;
        let url = format!(
            "{}/chat/completions",
            settings.base_url.reveal(secrets).map_err(ModelError::Failed)?.trim_end_matches('/')
        );
        let mut post = client.post(url).timeout(settings.timeout).json(&body);
        if let Some(key) = &settings.api_key {
            let key = key.reveal(secrets).map_err(ModelError::Failed)?;
            secrets.add(&key);
            post = post.bearer_auth(key);
        }
        let response = post.send().await.map_err(|error| {
            ModelError::Failed(format!("did not answer: {}", http::describe(error)))
        })?;
        let status = response.status();
        let bytes =
            http::read_body(response, self.limits.model_reply_bytes).await.map_err(|error| {
                ModelError::Failed(match error {
                    BodyError::TooLarge => format!(
                        "sent over {} bytes (limits.model_reply_bytes)",
                        self.limits.model_reply_bytes
                    ),
                    BodyError::Broken(cause) => format!("broke off its reply: {cause}"),
                })
            })?;
        if !status.is_success() {
            let said = String::from_utf8_lossy(&bytes).to_lowercase();
            if ["context length", "context window", "context size", "too long"]
                .iter()
                .any(|phrase| said.contains(phrase))
            {
                return Err(ModelError::Overflow { window: None });
            }
            return Err(ModelError::Failed(format!("answered HTTP {status}")));
        }
        let reply = json::depth_within(&bytes, self.limits.json_depth)
            .then(|| json::parse_trusted::<Value>(&bytes).ok())
            .flatten();
        let mut reply = reply
            .and_then(openai::reply)
            .ok_or_else(|| ModelError::Failed("sent a reply without a message".into()))?;
        (reply.provider, reply.model) = (
            request.model.provider.clone(),
            text::head(body["model"].as_str().unwrap_or_default(), 256).into(),
        );
        if let Some(prices) = settings.prices {
            reply.usage.cost_usd = (reply.usage.input_tokens as f64 * prices.input.0
                + reply.usage.output_tokens as f64 * prices.output.0)
                / 1e6;
        }
        Ok(reply)
    }
}
