//! Sending webhooks as GitHub does.

use reqwest::{Method, RequestBuilder};
use ring::hmac;
use serde_json::{Value, json};

use super::{Api, Project};

pub const WEBHOOK_SECRET: &str = "It's a Secret to Everybody";

pub fn signature(secret: &str, body: impl AsRef<[u8]>) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_ref())))
}

impl Project {
    /// Defines the webhook `github`.
    pub fn webhook(&self, routes: Value) {
        self.set("webhooks.github", json!({"secret": WEBHOOK_SECRET, "routes": routes}));
    }
}

impl Api {
    /// A signed request to the webhook `github`.
    pub fn webhook(&self, event: &str, delivery: &str, body: impl AsRef<[u8]>) -> RequestBuilder {
        let body = body.as_ref();
        self.request(Method::POST, "/webhooks/github")
            .header("X-GitHub-Event", event)
            .header("X-GitHub-Delivery", delivery)
            .header("X-Hub-Signature-256", signature(WEBHOOK_SECRET, body))
            .body(body.to_owned())
    }
}
