//! A server over HTTP, with the secrets of its definition read.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use super::http::{Headers, is_event_stream, request};
use crate::access::{Link, Links, Manner};
use crate::config::{Access, SecretText, Secrets};
use crate::system::http::set_header;

pub const OLD_SSE: &str = "it speaks MCP's old HTTP+SSE transport, which currier does not; \
    give `url` its streamable HTTP address, which often ends in /mcp, or run it over stdio";

const GREETING_TIMEOUT: Duration = Duration::from_secs(3);
const GREETING_BYTES: usize = 8192;

pub struct Remote {
    pub link: Link,
    url: String,
    headers: Headers,
}

impl Remote {
    pub fn new(
        url: &SecretText,
        headers: &BTreeMap<String, SecretText>,
        access: &Access,
        links: &Links,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        let url = url.reveal(secrets)?;
        let parsed = Url::parse(&url).map_err(|error| format!("the URL is not valid: {error}"))?;
        let mut revealed = HeaderMap::new();
        if let Some(login) = basic_login(&parsed) {
            secrets.add(&login);
            set_header(&mut revealed, "authorization", &format!("Basic {login}"))?;
        }
        for (name, value) in headers {
            set_header(&mut revealed, name, &value.reveal(secrets)?)
                .map_err(|_| format!("the header {name} is not valid"))?;
        }
        // MCP has a client say which server a token is for.
        let origin = parsed.origin().ascii_serialization();
        let path = if parsed.path() == "/" { "" } else { parsed.path() };
        let query = parsed.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            link: links.link(access, Manner::Session, Some(&format!("{origin}{path}")))?,
            url: format!("{origin}{path}{query}"),
            headers: revealed.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
        })
    }

    pub fn config(&self) -> StreamableHttpClientTransportConfig {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        // A call that rmcp held back would time out unsent, and pass for one in doubt.
        config.max_concurrent_requests = usize::MAX;
        config.custom_headers = self.headers.clone();
        config
    }

    /// Such a server answers a GET with a stream whose first event is `endpoint`.
    pub async fn speaks_old_sse(&self) -> bool {
        self.first_event().await.is_some_and(|name| name == "endpoint")
    }

    async fn first_event(&self) -> Option<String> {
        let request = request(Method::GET, &self.url, self.headers.clone()).ok()?;
        let sent = self.link.send(request, GREETING_TIMEOUT, &mut Secrets::default()).await;
        let (mut response, deadline) =
            sent.ok().filter(|(response, _)| is_event_stream(response))?;
        let mut start = String::new();
        while start.len() < GREETING_BYTES {
            let chunk = deadline.bound(response.chunk()).await.ok()?.ok()??;
            start += &String::from_utf8_lossy(&chunk);
            let mut lines = start.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            if let Some(name) = lines.find_map(|line| line.strip_prefix("event:")) {
                return Some(name.trim().to_owned());
            }
        }
        None
    }
}

/// The user and password of a URL, as a header has them.
fn basic_login(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(STANDARD.encode(Vec::from_iter(percent_decode_str(&pair))))
}
