//! A plan's routes: which endings each takes, and where it sends them. Part of the store's format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::json_template::JsonTemplate;
use super::secret::SecretText;
use super::service::Access;
use super::template::{Field, Prompt};
use crate::data::json::is_default;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub name: String,
    #[serde(flatten)]
    pub to: Destination,
    #[serde(default)]
    pub when: Option<Condition>,
    #[serde(default)]
    pub on: Ending,
    #[serde(default)]
    pub give_up_after: Option<Duration>,
    /// From the ending, how long its delivery is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub send: Cargo,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// For AMQP. The name in the store is not that of an `http` route's own.
    #[serde(default, rename = "amqp_headers", skip_serializing_if = "Option::is_none")]
    pub headers: Option<JsonTemplate>,
}

/// A template for what a route sends.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Text(Prompt),
    Body(JsonTemplate),
}

/// What a route sends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    #[default]
    Answer,
    /// The changes in the run's checkout.
    Patch,
}

/// The endings that a route takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Success,
    Failure,
    Always,
}

impl Ending {
    pub fn includes(self, has_failed: bool) -> bool {
        self == Self::Always || (self == Self::Failure) == has_failed
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Destination {
    Queue {
        queue: String,
        #[serde(default)]
        group_key: Option<Prompt>,
    },
    Exchange {
        exchange: String,
        routing_key: Prompt,
    },
    Reply,
    File {
        folder: PathBuf,
        #[serde(rename = "file")]
        name: Prompt,
    },
    Http(Post),
    Notify {
        backend: String,
    },
}

impl Destination {
    /// Whether it gets a QueueItem, rather than the bare text.
    pub fn sends_item(&self) -> bool {
        match self {
            Self::Queue { .. } | Self::Exchange { .. } | Self::Reply => true,
            Self::Http(post) => post.format == Format::Json,
            Self::File { .. } | Self::Notify { .. } => false,
        }
    }
}

/// The request of an `http` route.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Post {
    pub method: String,
    pub url: Field,
    pub headers: BTreeMap<String, Field>,
    /// Signs the body.
    pub secret: Option<SecretText>,
    pub format: Format,
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Box<Access>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    /// The QueueItem that a `queue` route would send.
    Json,
}
