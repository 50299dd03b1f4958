//! What differs between the formats that model servers speak.

use reqwest::Url;
use serde_json::Value;

use super::anthropic::Anthropic;
use super::fault::Fault;
use super::openai::Openai;
use super::stream::Assembly;
use super::wire::Outgoing;
use crate::config;
use crate::run::Reply;

pub trait Protocol: Sync {
    /// The path that takes requests, after the API's version.
    fn operation(&self) -> &'static str;

    /// Headers that every request needs, by name and value.
    fn required_headers(&self) -> &'static [(&'static str, &'static str)];

    /// The header that carries the API key to `url`, unless the settings name one.
    fn usual_key_header(&self, url: &Url) -> &'static str;

    /// Whether a model's window is asked for at `models/<name>`, as well as in the list of models.
    fn describes_each_model(&self) -> bool;

    fn body(&self, outgoing: &Outgoing) -> Value;

    /// Starts on a streamed reply.
    fn assembly(&self) -> Box<dyn Assembly>;

    fn reply(&self, body: &Value) -> Result<Reply, Fault>;
}

/// The protocol that settings and stored forms call `name`.
pub fn named(name: config::Protocol) -> &'static dyn Protocol {
    match name {
        config::Protocol::Openai => &Openai,
        config::Protocol::Anthropic => &Anthropic,
    }
}
