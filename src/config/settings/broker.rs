//! The `broker` setting.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::plan::{SecretText, Secrets, existing_file};
use crate::config::syntax::{At, Findings, OneOrMany, Problem};

#[derive(Debug, Clone)]
pub struct BrokerSettings {
    pub urls: Vec<SecretText>,
    pub ca_file: Option<PathBuf>,
    pub queue_type: QueueType,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    #[default]
    Quorum,
    Classic,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrokerKeys {
    url: At<OneOrMany<String>>,
    ca_file: Option<At<PathBuf>>,
    #[serde(default)]
    queue_type: QueueType,
}

impl BrokerKeys {
    pub fn read(&self, findings: &mut Findings) -> Result<BrokerSettings, Problem> {
        let place = &self.url.place;
        let read = |url: &String| {
            SecretText::read("url", &At { value: url.clone(), place: place.clone() }, findings)
        };
        let urls: Vec<_> = self.url.0.iter().map(read).collect();
        let mut revealed = urls.iter().filter_map(|url| url.reveal(&mut Secrets::default()).ok());
        let is_amqp = |url: String| {
            reqwest::Url::parse(&url).is_ok_and(|url| ["amqp", "amqps"].contains(&url.scheme()))
                && url.parse::<lapin::uri::AMQPUri>().is_ok()
        };
        if urls.is_empty() || !revealed.all(is_amqp) {
            return Err(
                place.problem_with("url", "must be an amqp:// or amqps:// URL, or a list of them")
            );
        }
        let ca_file = self.ca_file.as_ref().map(|file| existing_file("ca_file", file, findings));
        Ok(BrokerSettings { urls, ca_file, queue_type: self.queue_type })
    }
}
