//! A file of cases, as it is written.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::syntax::{At, Json, OneOrMany, TextOr, yaml_json};
use crate::data::json::Object;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SuiteKeys {
    pub(super) agent: Option<At<String>>,
    /// Also tries the curing's mapping and routes.
    pub(super) queue: Option<At<String>>,
    pub(super) cases: Vec<At<CaseKeys>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CaseKeys {
    pub name: At<String>,
    pub text: Option<String>,
    pub file: Option<At<PathBuf>>,
    /// More files, each a path or `{name, base64}`.
    pub attach: Option<At<Json>>,
    pub id: Option<String>,
    #[serde(default, deserialize_with = "yaml_json::object")]
    pub payload: Object,
    /// A body as another system sends it: text, or JSON written as YAML.
    pub message: Option<Json>,
    pub message_file: Option<At<PathBuf>>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    properties: BTreeMap<String, String>,
    exchange: Option<String>,
    routing_key: Option<String>,
    webhook: Option<String>,
    event_type: Option<String>,
    /// What `{{now}}` stands for.
    pub now: Option<At<String>>,
    #[serde(default)]
    pub follow_ups: Vec<TextOr<FollowUpKeys>>,
    /// For each tool, a result, `{error: TEXT}`, or a list of those in order.
    #[serde(default)]
    pub tools: BTreeMap<String, At<Json>>,
    /// For each tool, `approve`, `deny`, `{deny: REASON}`, `timeout`, or a list of those.
    #[serde(default)]
    pub approvals: BTreeMap<String, At<Json>>,
    /// An answer, `{error: TEXT}`, or a list of those.
    pub harness: Option<At<Json>>,
    /// `met`, `{missing: TEXT}`, or a list of those.
    pub goal: Option<At<Json>>,
    #[serde(default)]
    pub changed_files: Vec<String>,
    pub expect: Option<OneOrMany<At<String>>>,
    /// What a model is to decide of the answer.
    pub judge: Option<OneOrMany<String>>,
}

/// A message that joins the run.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FollowUpKeys {
    #[serde(default)]
    pub text: String,
    pub attach: Option<Json>,
    /// Without it, the message comes when the agent has answered, or sleeps.
    pub after_replies: Option<u32>,
}

/// All of a message but its body.
#[derive(Clone, Default, PartialEq)]
pub struct Envelope {
    pub headers: Vec<(String, String)>,
    pub properties: Vec<(String, String)>,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub webhook: Option<String>,
    pub event_type: Option<String>,
}

impl CaseKeys {
    pub fn envelope(&self) -> Envelope {
        Envelope {
            headers: self.headers.clone().into_iter().collect(),
            properties: self.properties.clone().into_iter().collect(),
            exchange: self.exchange.clone(),
            routing_key: self.routing_key.clone(),
            webhook: self.webhook.clone(),
            event_type: self.event_type.clone(),
        }
    }
}
