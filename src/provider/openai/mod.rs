//! OpenAI's chat completions format, as its many imitators speak it.

mod chunks;
mod reply;
mod request;

use reqwest::Url;
use serde_json::Value;

use self::chunks::Chunks;
use super::fault::Fault;
use super::protocol::Protocol;
use super::stream::Assembly;
use super::wire::{Outgoing, is_azure_deployment};
use crate::run::Reply;

pub struct Openai;

impl Protocol for Openai {
    fn operation(&self) -> &'static str {
        "/chat/completions"
    }

    fn required_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn usual_key_header(&self, url: &Url) -> &'static str {
        let is_on_azure = url.domain().is_some_and(|host| host.ends_with(".azure.com"));
        if is_on_azure || is_azure_deployment(url) { "api-key" } else { "authorization" }
    }

    fn describes_each_model(&self) -> bool {
        false
    }

    fn body(&self, outgoing: &Outgoing) -> Value {
        request::body(outgoing)
    }

    fn assembly(&self) -> Box<dyn Assembly> {
        Box::new(Chunks::default())
    }

    fn reply(&self, body: &Value) -> Result<Reply, Fault> {
        reply::reply(body)
    }
}
