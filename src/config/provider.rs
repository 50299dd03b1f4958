//! The `providers` setting.

use std::time::Duration;

use serde::Deserialize;

use super::problem::{Findings, Problem};
use super::secret::{SecretText, Secrets};
use super::values::{Amount, Span, Tokens};
use super::yaml::At;

const DEFAULT_CONTEXT_WINDOW: u32 = 32_768;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct ProviderSettings {
    pub kind: ProviderKind,
    pub base_url: SecretText,
    pub model: Option<SecretText>,
    pub api_key: Option<SecretText>,
    pub context_window: u32,
    pub timeout: Duration,
    pub prices: Option<Prices>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    #[default]
    Openai,
}

/// US dollars per million tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: Amount,
    pub output: Amount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderKeys {
    #[serde(default)]
    kind: ProviderKind,
    base_url: At<String>,
    model: Option<At<String>>,
    api_key: Option<At<String>>,
    context_window: Option<Tokens>,
    timeout: Option<Span>,
    prices: Option<Prices>,
}

impl ProviderKeys {
    pub fn read(&self, findings: &mut Findings) -> Result<ProviderSettings, Problem> {
        let base_url = SecretText::read("base_url", &self.base_url, findings);
        if let Ok(url) = base_url.reveal(&mut Secrets::default())
            && !reqwest::Url::parse(&url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        {
            return Err(self
                .base_url
                .place
                .problem_with("base_url", "must be an http:// or https:// URL"));
        }
        Ok(ProviderSettings {
            kind: self.kind,
            base_url,
            model: self.model.as_ref().map(|model| SecretText::read("model", model, findings)),
            api_key: self.api_key.as_ref().map(|key| SecretText::read("api_key", key, findings)),
            context_window: self.context_window.map_or(DEFAULT_CONTEXT_WINDOW, |window| window.0),
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, Span::limit),
            prices: self.prices,
        })
    }
}
