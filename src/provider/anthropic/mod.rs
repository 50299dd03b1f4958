//! Anthropic's Messages format.

mod blocks;
mod reply;
mod request;

use reqwest::Url;
use serde_json::Value;

use self::blocks::Blocks;
use super::fault::Fault;
use super::protocol::Protocol;
use super::stream::Assembly;
use super::wire::Outgoing;
use crate::run::Reply;

pub struct Anthropic;

impl Protocol for Anthropic {
    fn operation(&self) -> &'static str {
        "/messages"
    }

    fn required_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn usual_key_header(&self, _: &Url) -> &'static str {
        "x-api-key"
    }

    /// The list has pages, and lacks aliases.
    fn describes_each_model(&self) -> bool {
        true
    }

    fn body(&self, outgoing: &Outgoing) -> Value {
        request::body(outgoing)
    }

    fn assembly(&self) -> Box<dyn Assembly> {
        Box::new(Blocks::default())
    }

    fn reply(&self, body: &Value) -> Result<Reply, Fault> {
        reply::reply(body)
    }
}
