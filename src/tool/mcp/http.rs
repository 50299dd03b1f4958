//! MCP's streamable HTTP, as rmcp's transport calls for it.
//!
//! rmcp's own client parses whatever arrives. This one checks each message first.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response, StatusCode};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, ServerJsonRpcMessage,
};
use rmcp::transport::common::http_header::{HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Answer,
};
use sse_stream::{Sse, SseStream};

use super::fault::{Fault, Refusal};
use super::limit::{EventLimit, MessageLimit};
use crate::access::{Link, LinkError};
use crate::config::{Effect, Secrets};
use crate::data::{json, text};
use crate::system::http::{self, BodyError, SendError};
use crate::system::lock::lock;
use crate::tool::{Away, Unsent};

const EVENT_STREAM: &str = "text/event-stream";
const ERROR_BODY_BYTES: usize = 4096;
/// Whoever waits for an answer has a timeout of their own.
const UNLIMITED: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

type Error = StreamableHttpError<Fault>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
pub type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Client {
    link: Link,
    limit: MessageLimit,
    secrets: Secrets,
    /// The events after which a stream was ended. Resuming there would only bring the same again.
    dead_ends: Arc<Mutex<HashSet<String>>>,
    setback: Arc<Mutex<Option<Unsent>>>,
}

impl Client {
    pub fn new(link: Link, limit: MessageLimit, secrets: Secrets) -> Self {
        Self { link, limit, secrets, dead_ends: Arc::default(), setback: Arc::default() }
    }

    /// Why the handshake has failed, if the server did not take part in it. rmcp keeps only words of that.
    pub fn setback(&self) -> Option<Unsent> {
        lock(&self.setback).take()
    }

    async fn send(&self, mut request: Request, session: Option<&str>) -> Result<Response, Error> {
        if let Some(session) = session {
            http::set_header(request.headers_mut(), HEADER_SESSION_ID, session).map_err(fault)?;
        }
        let sent = self.link.send(request, UNLIMITED, &mut Secrets::default()).await;
        let (response, _) = sent.map_err(|error| {
            Error::Client(match error {
                LinkError::NoToken(error) => Fault::Unsent(error.into()),
                LinkError::Send(SendError::NotSent(cause)) => {
                    Fault::Unsent(Unsent::Away(Away::unreachable(self.secrets.scrub(cause))))
                }
                LinkError::Send(SendError::TimedOut(cause) | SendError::Broken(cause)) => {
                    Fault::Broken(cause)
                }
            })
        })?;
        if session.is_some() && response.status() == StatusCode::NOT_FOUND {
            return Err(Error::SessionExpired);
        }
        Ok(response)
    }

    async fn post(
        &self,
        url: &str,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: Headers,
    ) -> Result<Answer, Error> {
        let mut request = request(Method::POST, url, headers).map_err(fault)?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(json::to_bytes(message).into());
        let response = self.send(request, session).await?;
        let new_session = header(&response, HEADER_SESSION_ID).map(str::to_owned);
        let status = response.status();
        if !status.is_success() {
            return Ok(Answer::Json(self.read_failure(response, message).await?, new_session));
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
        let away = Away::of_response(&response);
        let body = http::read_body(response, self.limit.bytes()).await.unwrap_or_default();
        if let JsonRpcMessage::Request(request) = sent
            && ![401, 403, 429].contains(&status.as_u16())
            && let Ok(Failure { jsonrpc: Version::Two, id, error }) = json::parse_untrusted(&body)
            // Middleware refuses a request without reading its id, but a crash may follow the work.
            && (status.is_client_error() || id == serde_json::json!(request.id))
        {
            return Ok(ServerJsonRpcMessage::error(error, Some(request.id.clone())));
        }
        let mut secrets = self.secrets.clone();
        self.link.add_secrets_to(&mut secrets);
        let said = secrets.scrub(String::from_utf8_lossy(&body).into_owned());
        let said = text::head(said.trim(), ERROR_BODY_BYTES).to_owned();
        let words = format!("HTTP {status}: {said}");
        Err(Error::Client(match (away, status.as_u16()) {
            (Some(away), 429) => Fault::Unsent(Unsent::Away(Away { said, ..away })),
            (Some(away), _) => Fault::Gateway(Away { said, ..away }),
            (None, 401 | 403) => Fault::Unsent(words.into()),
            (None, 307 | 308) => Fault::Unsent(
                format!("HTTP {status}, which leads to another origin or in a circle; correct the server's `url`").into(),
            ),
            (None, _) => Fault::Other(words),
        }))
    }
}

/// Whether the message is a further round of a call, whose earlier rounds may have had an effect.
fn continues_a_call(message: &ClientJsonRpcMessage) -> bool {
    let JsonRpcMessage::Request(message) = message else { return false };
    let ClientRequest::CallToolRequest(call) = &message.request else { return false };
    call.params.request_state.is_some() || call.params.input_responses.is_some()
}

pub fn request(method: Method, url: &str, headers: Headers) -> Result<Request, String> {
    let url = url.parse().map_err(|error| format!("the URL is not valid: {error}"))?;
    let mut request = Request::new(method, url);
    let accepted = HeaderValue::from_static("text/event-stream, application/json");
    request.headers_mut().insert(ACCEPT, accepted);
    request.headers_mut().extend(headers);
    Ok(request)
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
        let failure = match self.post(&url, &message, session.as_deref(), headers).await {
            Err(Error::Client(failure)) => failure,
            answer => return answer,
        };
        if continues_a_call(&message) {
            return Err(fault(failure.to_string()));
        }
        *lock(&self.setback) = match &failure {
            Fault::Broken(cause) => Some(Unsent::Away(Away::unreachable(cause.clone()))),
            other => other.unsent(Effect::ReadOnly),
        };
        Err(Error::Client(failure))
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let mut request = request(Method::GET, &url, headers).map_err(fault)?;
        if let Some(id) = &last_event {
            if lock(&self.dead_ends).remove(id) {
                return Err(Error::ServerDoesNotSupportSse);
            }
            http::set_header(request.headers_mut(), HEADER_LAST_EVENT_ID, id).map_err(fault)?;
        }
        let response = match self.send(request, session.as_deref()).await {
            // The call whose stream this resumes has been sent.
            Err(Error::Client(failure)) => return Err(fault(failure.to_string())),
            sent => sent?,
        };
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
        let request = request(Method::DELETE, &url, headers).map_err(fault)?;
        self.send(request, Some(&session)).await.map(drop)
    }
}

fn fault(cause: String) -> Error {
    Error::Client(Fault::Other(cause))
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = header(response, CONTENT_TYPE.as_str()).unwrap_or_default();
    kind.to_ascii_lowercase().starts_with(EVENT_STREAM)
}
