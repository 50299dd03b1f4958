//! One HTTP exchange with a model server.

use std::sync::{Mutex, OnceLock};

use futures_util::TryStreamExt as _;
use reqwest::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response, Url};
use serde_json::Value;
use tokio::time::Instant;

use super::fault::{self, Cause, Fault, Kind};
use super::protocol::{self, Protocol};
use super::stream::{self, Listener};
use super::{files, form, wire};
use crate::config::{Secrets, ServerSettings};
use crate::data::json::{self, Object};
use crate::data::limits::Limits;
use crate::run::{BYTES_PER_TOKEN, Reply, Request};
use crate::system::http::{self, BodyError, SendError};
use crate::system::lock::lock;
use crate::system::steady;

const ERROR_BODY_BYTES: usize = 1024 * 1024;
/// A gateway's list of models can take a megabyte or two.
const DESCRIPTION_BYTES: usize = 8 * 1024 * 1024;

pub struct Endpoint {
    pub settings: ServerSettings,
    pub protocol: &'static dyn Protocol,
    limits: Limits,
    /// Built on first use, since each reads the system's certificates.
    pooled_client: OnceLock<Client>,
    fresh_client: OnceLock<Client>,
    /// When the latest exchange ended, and may have left its connection in the pool.
    pooled_at: Mutex<Option<Instant>>,
    /// The first `base_url`, and what it gave.
    url: OnceLock<(String, Url)>,
}

#[derive(Clone, Copy)]
enum Connection {
    Pooled,
    Fresh,
}

/// Makes a request's body. Thousands of calls can be in flight, so none keeps its own to send again.
pub type MakeBody<'a> = &'a (dyn Fn() -> wire::Body + Sync);

impl Endpoint {
    pub fn new(settings: ServerSettings, limits: Limits) -> Self {
        Self {
            protocol: protocol::named(settings.protocol),
            settings,
            limits,
            pooled_client: OnceLock::new(),
            fresh_client: OnceLock::new(),
            pooled_at: Mutex::default(),
            url: OnceLock::new(),
        }
    }

    /// Secrets are read for each request, so a key that is replaced in its file takes effect at once.
    pub async fn exchange(
        &self,
        body: MakeBody<'_>,
        request: &Request,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let mut secrets = Secrets::default();
        let outcome = self.send(body, request, &mut secrets, listener).await;
        outcome.map_err(|fault| Fault {
            summary: secrets.scrub(fault.summary),
            said: secrets.scrub(fault.said),
            ..fault
        })
    }

    async fn send(
        &self,
        body: MakeBody<'_>,
        request: &Request,
        secrets: &mut Secrets,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let sent_at = Instant::now();
        let (mut response, is_streamed) =
            self.post(Connection::Pooled, body, request, secrets).await?;
        // The server may have closed the connection just as we reused it, and its other idle ones too.
        if matches!(response, Err(SendError::Broken(_))) && self.may_have_reused(sent_at) {
            match Box::pin(self.post(Connection::Fresh, body, request, secrets)).await?.0 {
                // The request may be what brought the server down, which only the first failure shows.
                Err(SendError::NotSent(_)) => {}
                again => response = again,
            }
        }
        let response = response.map_err(|error| match error {
            SendError::NotSent(cause) => {
                Fault::new(Kind::Outage(Cause::Unreachable), format!("no connection ({cause})"))
            }
            SendError::TimedOut(cause) | SendError::Broken(cause) => {
                Fault::new(Kind::Failed, format!("no answer ({cause})"))
            }
        })?;
        let reply = self.read(response, is_streamed, listener).await;
        *lock(&self.pooled_at) = Some(Instant::now());
        wire::reply(self.protocol, &reply?)
    }

    /// reqwest does not say whether a connection was reused, but its pool forgets the idle ones.
    fn may_have_reused(&self, sent_at: Instant) -> bool {
        lock(&self.pooled_at)
            .is_some_and(|pooled_at| pooled_at + http::IDLE_CONNECTION_KEPT >= sent_at)
    }

    /// Waits for the response to begin. Also says whether a stream was asked for.
    async fn post(
        &self,
        connection: Connection,
        body: MakeBody<'_>,
        request: &Request,
        secrets: &mut Secrets,
    ) -> Result<(Result<Response, SendError>, bool), Fault> {
        let unusable = |cause| move |detail| Fault::new(Kind::Outage(cause), detail);
        let url = self.url(secrets).map_err(unusable(Cause::Unreachable))?;
        let mut headers = self.headers(&url, secrets).map_err(unusable(Cause::Unauthorized))?;
        let mut bytes = Vec::with_capacity(512 + BYTES_PER_TOKEN * request.input_tokens);
        let is_streamed = {
            let body = body();
            json::write(&mut bytes, &body);
            body.fields["stream"] == true
        };
        let client = self.client(connection, secrets).map_err(unusable(Cause::Unreachable))?;
        let body = if request.file_bytes.is_empty() {
            // reqwest keeps a plain body until the reply begins, and a wrapped one only until it is sent.
            reqwest::Body::wrap(reqwest::Body::from(bytes))
        } else {
            let (body, length) = files::filled(&{ bytes }, &request.file_bytes);
            // Many servers refuse a chunked request.
            headers.insert(CONTENT_LENGTH, length.into());
            body
        };
        let request = client.post(url).headers(headers).body(body).build();
        let request = request.map_err(http::describe).map_err(unusable(Cause::Unreachable))?;
        let idle_timeout = self.settings.idle_timeout;
        let response = if is_streamed {
            steady::timeout(idle_timeout, http::send(client, request))
                .await
                .map_err(|_| stream::silent_for(idle_timeout))?
        } else {
            http::send(client, request).await
        };
        Ok((response, is_streamed))
    }

    async fn read(
        &self,
        response: Response,
        asked_for_stream: bool,
        listener: Listener<'_>,
    ) -> Result<Value, Fault> {
        if !response.status().is_success() {
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            return Err(fault::of_response(
                status,
                &headers,
                &http::read_body(response, ERROR_BODY_BYTES).await.unwrap_or_default(),
            ));
        }
        // A server may answer whole, or with an error, although it was asked to stream.
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if kind.contains("event-stream") || (asked_for_stream && !kind.contains("json")) {
            let bytes = response.bytes_stream().map_err(http::describe);
            return Box::pin(stream::read(
                self.protocol,
                Box::pin(bytes),
                self.settings.idle_timeout,
                &self.limits,
                listener,
            ))
            .await;
        }
        match http::read_body(response, self.limits.model_reply_bytes).await {
            Ok(bytes) => wire::parse(&bytes, self.limits.json_depth),
            Err(BodyError::TooLarge) => Err(stream::too_large(&self.limits)),
            Err(BodyError::Broken(cause)) => {
                Err(Fault::new(Kind::Failed, format!("a reply that broke off ({cause})")))
            }
        }
    }

    pub fn operation_url(&self) -> Option<Url> {
        self.url(&mut Secrets::default()).ok()
    }

    /// The JSON that the server has at `url`, if any. The error says why it cannot be reached.
    pub async fn get(&self, url: Url) -> Result<Option<Value>, String> {
        let secrets = &mut Secrets::default();
        let mut headers = self.headers(&self.url(secrets)?, secrets)?;
        headers.remove(CONTENT_TYPE);
        // Several questions go at once, and a model call has no use for that many connections.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        let client = self.client(Connection::Pooled, secrets)?;
        let request = client.get(url).headers(headers).build().map_err(http::describe)?;
        match http::send(client, request).await {
            Ok(response) if response.status().is_success() => {
                let body = http::read_body(response, DESCRIPTION_BYTES).await;
                Ok(body.ok().and_then(|body| json::parse_untrusted(&body).ok()))
            }
            Err(SendError::NotSent(cause)) => Err(cause),
            _ => Ok(None),
        }
    }

    /// `extra_body`, fit to be stored and shown.
    pub fn extra_body_less_secrets(&self) -> Object {
        let ServerSettings { extra_body, .. } = &self.settings;
        let mut secrets = Secrets::default();
        // One that cannot be read fails the request itself.
        if !extra_body.is_empty() {
            let _ = self.url(&mut secrets).and_then(|url| self.headers(&url, &mut secrets));
        }
        form::without_secrets(extra_body, &secrets)
    }

    fn url(&self, secrets: &mut Secrets) -> Result<Url, String> {
        let base = self.settings.base_url.reveal(secrets)?;
        if let Some((_, url)) = self.url.get().filter(|(known, _)| *known == base) {
            return Ok(url.clone());
        }
        let url = url(&base, self.protocol)?;
        self.url.get_or_init(|| (base, url.clone()));
        Ok(url)
    }

    fn client(&self, connection: Connection, secrets: &mut Secrets) -> Result<&Client, String> {
        let built = match connection {
            Connection::Pooled => &self.pooled_client,
            Connection::Fresh => &self.fresh_client,
        };
        if let Some(client) = built.get() {
            return Ok(client);
        }
        let mut builder = match connection {
            Connection::Pooled => http::client(),
            Connection::Fresh => http::client().pool_max_idle_per_host(0),
        };
        if let Some(proxy) = &self.settings.proxy {
            builder =
                builder.proxy(reqwest::Proxy::all(proxy.reveal(secrets)?).map_err(http::describe)?);
        }
        if let Some(path) = &self.settings.ca_file {
            builder = http::trusting(builder, path).map_err(|cause| cause + " (ca_file)")?;
        }
        let client = builder.build().map_err(http::describe)?;
        Ok(built.get_or_init(|| client))
    }

    fn headers(&self, url: &Url, secrets: &mut Secrets) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        let mut set = |name: &str, value: &str| {
            http::set_header(&mut headers, name, value)
                .map_err(|_| format!("a control character in the header {name}"))
        };
        set("content-type", "application/json")?;
        for (name, value) in self.protocol.required_headers() {
            set(name, value)?;
        }
        let key = self.settings.api_key.as_ref().map(|key| key.reveal(secrets)).transpose()?;
        if let Some(key) = key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            secrets.add(key);
            let configured = self.settings.api_key_header.as_deref();
            let name = configured.unwrap_or_else(|| self.protocol.usual_key_header(url));
            if name.eq_ignore_ascii_case("authorization") {
                set(name, &format!("Bearer {key}"))?;
            } else {
                set(name, key)?;
            }
        }
        for (name, value) in &self.settings.headers {
            set(name, &value.reveal(secrets)?)?;
        }
        Ok(headers)
    }
}

/// Adds `/v1` unless the path has the API's version, and the operation unless it is there. A query stays.
pub fn url(base: &str, protocol: &dyn Protocol) -> Result<Url, String> {
    let mut url = Url::parse(base.trim())
        .map_err(|error| format!("a base_url that is not valid ({error})"))?;
    let operation = protocol.operation();
    let path = url.path().trim_end_matches('/');
    let path = if path.ends_with(operation) {
        path.to_owned()
    } else if protocol.has_version(path) {
        format!("{path}{operation}")
    } else {
        format!("{path}/v1{operation}")
    };
    url.set_path(&path);
    Ok(url)
}
