//! MCP's streamable HTTP, as rmcp's transport calls for it.
//!
//! rmcp's own client parses whatever arrives. This one checks each message first.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ErrorData, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Answer,
};
use sse_stream::{Sse, SseStream};

use super::fault::{Fault, Refusal};
use super::limit::{EventLimit, MessageLimit};
use crate::config::Secrets;
use crate::data::{json, text};
use crate::system::http::{self, BodyError};
use crate::system::lock::lock;

const EVENT_STREAM: &str = "text/event-stream";
const ERROR_BODY_BYTES: usize = 4096;

type Error = StreamableHttpError<Fault>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    limit: MessageLimit,
    secrets: Secrets,
    /// The events after which a stream was ended. Resuming there would only bring the same again.
    dead_ends: Arc<Mutex<HashSet<String>>>,
}

impl Client {
    pub fn new(limit: MessageLimit, secrets: Secrets) -> Result<Self, String> {
        // A kept connection that the server has just closed would make an outcome unknown.
        let http = http::client().pool_max_idle_per_host(0).build().map_err(http::describe)?;
        Ok(Self { http, limit, secrets, dead_ends: Arc::default() })
    }

    fn request(&self, method: Method, url: &str, headers: Headers) -> RequestBuilder {
        let request = self.http.request(method, url);
        let request = request.header(ACCEPT, "text/event-stream, application/json");
        request.headers(headers.into_iter().collect())
    }

    async fn send(mut request: RequestBuilder, session: Option<&str>) -> Result<Response, Error> {
        if let Some(session) = session {
            request = request.header(HEADER_SESSION_ID, session);
        }
        let response = request.send().await.map_err(|error| fault(http::describe(error)))?;
        if session.is_some() && response.status() == StatusCode::NOT_FOUND {
            return Err(Error::SessionExpired);
        }
        Ok(response)
    }

    /// The stream ends at a message that is refused. `last_event` is where it resumes, if it does.
    fn events(&self, response: Response, mut last_event: Option<String>) -> Events {
        let mut limit = EventLimit::new(self.limit.bytes());
        let bytes = response.bytes_stream().map(move |part| match part {
            Ok(part) if limit.is_broken_by(&part) => Err(Fault::EventTooLarge),
            part => part.map_err(|error| Fault::Other(http::describe(error))),
        });
        let dead_ends = self.dead_ends.clone();
        let is_acceptable = move |event: &Result<Sse, SseError>| {
            let is_refused = match event {
                Ok(event) => {
                    json::has_reserved_key(event.data.as_deref().unwrap_or_default().as_bytes())
                }
                Err(SseError::Body(cause)) => {
                    matches!(cause.downcast_ref(), Some(Fault::EventTooLarge))
                }
                Err(_) => false,
            };
            if is_refused {
                lock(&dead_ends).extend(last_event.take());
            } else if let Ok(Sse { id: Some(id), .. }) = event {
                last_event = Some(id.clone());
            }
            std::future::ready(!is_refused)
        };
        SseStream::from_bytes_stream(bytes).take_while(is_acceptable).boxed()
    }

    async fn read_body(&self, response: Response) -> Result<Vec<u8>, Error> {
        let refused = |refusal| Error::Client(Fault::Refused(refusal));
        match http::read_body(response, self.limit.bytes()).await {
            Ok(body) if json::has_reserved_key(&body) => Err(refused(Refusal::ReservedKey)),
            Ok(body) => Ok(body),
            Err(BodyError::TooLarge) => Err(refused(self.limit.too_much())),
            Err(BodyError::Broken(cause)) => Err(fault(cause)),
        }
    }

    /// A JSON-RPC error is the server's own verdict. Any other body may be a gateway's.
    async fn read_failure(
        &self,
        response: Response,
        sent: &ClientJsonRpcMessage,
    ) -> Result<ServerJsonRpcMessage, Error> {
        let status = response.status();
        let body = http::read_body(response, self.limit.bytes()).await.unwrap_or_default();
        if let JsonRpcMessage::Request(request) = sent
            && ![401, 403, 429].contains(&status.as_u16())
            && let Ok(Failure { jsonrpc: Version::Two, id, error }) = json::parse_untrusted(&body)
            // Middleware refuses a request without reading its id, but a crash may follow the work.
            && (status.is_client_error() || id == serde_json::json!(request.id))
        {
            return Ok(ServerJsonRpcMessage::error(error, Some(request.id.clone())));
        }
        let said = self.secrets.scrub(String::from_utf8_lossy(&body).into_owned());
        Err(fault(format!("HTTP {status}: {}", text::head(said.trim(), ERROR_BODY_BYTES))))
    }
}

#[derive(serde::Deserialize)]
struct Failure {
    jsonrpc: Version,
    #[serde(default)]
    id: serde_json::Value,
    error: ErrorData,
}

#[derive(serde::Deserialize)]
enum Version {
    #[serde(rename = "2.0")]
    Two,
}

/// No token is given to rmcp, so each `_token` is `None`.
impl StreamableHttpClient for Client {
    type Error = Fault;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<Answer, Error> {
        let request = self.request(Method::POST, &url, headers).json(&message);
        let response = Self::send(request, session.as_deref()).await?;
        let new_session = header(&response, HEADER_SESSION_ID).map(str::to_owned);
        let status = response.status();
        if !status.is_success() {
            return Ok(Answer::Json(self.read_failure(response, &message).await?, new_session));
        }
        let expects_answer = matches!(message, JsonRpcMessage::Request(_));
        if !expects_answer || [StatusCode::ACCEPTED, StatusCode::NO_CONTENT].contains(&status) {
            return Ok(Answer::Accepted);
        }
        if is_event_stream(&response) {
            return Ok(Answer::Sse(self.events(response, None), new_session));
        }
        let answer = serde_json::from_slice(&self.read_body(response).await?)
            .map_err(|_| fault("its answer is not a JSON-RPC message".into()))?;
        Ok(Answer::Json(answer, new_session))
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let mut request = self.request(Method::GET, &url, headers);
        if let Some(id) = &last_event {
            if lock(&self.dead_ends).remove(id) {
                return Err(Error::ServerDoesNotSupportSse);
            }
            request = request.header(HEADER_LAST_EVENT_ID, id);
        }
        let response = Self::send(request, session.as_deref()).await?;
        match response.status().as_u16() {
            200..300 if is_event_stream(&response) => Ok(self.events(response, last_event)),
            // These are not worth asking again.
            200..300 | 401 | 403 | 405 => Err(Error::ServerDoesNotSupportSse),
            status => Err(fault(format!("HTTP {status}"))),
        }
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        Self::send(self.request(Method::DELETE, &url, headers), Some(&session)).await.map(drop)
    }
}

fn fault(cause: String) -> Error {
    Error::Client(Fault::Other(cause))
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_event_stream(response: &Response) -> bool {
    let kind = header(response, CONTENT_TYPE.as_str()).unwrap_or_default();
    kind.to_ascii_lowercase().starts_with(EVENT_STREAM)
}
