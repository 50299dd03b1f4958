//! The OTLP/HTTP client.

use std::time::Duration;

use reqwest::header::HeaderMap;

use super::otlp::{self, Span};
use crate::config::{Secrets, TraceSettings};
use crate::data::json;
use crate::system::{http, retry};

const SPANS_PER_REQUEST: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// The statuses after which OTLP allows another try.
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];

pub struct Collector {
    settings: TraceSettings,
    client: reqwest::Client,
}

impl Collector {
    pub fn new(settings: TraceSettings) -> Result<Self, String> {
        let client = http::client().timeout(TIMEOUT).build().map_err(http::describe)?;
        Ok(Self { settings, client })
    }

    /// The error is safe to log.
    pub async fn export(&self, spans: &[Span]) -> Result<(), String> {
        for spans in spans.chunks(SPANS_PER_REQUEST) {
            self.post(json::to_bytes(&otlp::request(&self.settings.service_name, spans))).await?;
        }
        Ok(())
    }

    async fn post(&self, body: Vec<u8>) -> Result<(), String> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        let url = url(&self.settings.endpoint.reveal(&mut secrets)?)?;
        http::set_header(&mut headers, "content-type", "application/json")?;
        for (name, value) in &self.settings.headers {
            http::set_header(&mut headers, name, &value.reveal(&mut secrets)?)?;
        }
        let mut failures = 0;
        loop {
            let request = self.client.post(url.clone()).headers(headers.clone()).body(body.clone());
            let (cause, may_retry, pause) = match request.send().await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => (
                    format!("the collector answered HTTP {}", response.status()),
                    RETRYABLE.contains(&response.status().as_u16()),
                    http::retry_after(response.headers()),
                ),
                Err(error) => (secrets.scrub(http::describe(error)), true, None),
            };
            failures += 1;
            if !may_retry || failures == TRIES {
                return Err(cause);
            }
            let pause = pause.unwrap_or_default().min(TIMEOUT);
            tokio::time::sleep(pause.max(retry::delay(FIRST_DELAY, failures))).await;
        }
    }
}

/// An endpoint without a path gets OTLP's usual one.
fn url(endpoint: &str) -> Result<reqwest::Url, String> {
    let mut url = http::parse_filled_url(endpoint)?;
    if url.path() == "/" {
        url.set_path("/v1/traces");
    }
    Ok(url)
}
