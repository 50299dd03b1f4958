//! An HTTP server that records requests, answers from a script, and can hold a reply back.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt as _, stream};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::eventually;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub arrived: SystemTime,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        let Some(value) = self.headers.get(name) else {
            panic!("no header {name} in {self:?}");
        };
        value.to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Whether it asks a model server about itself, as for its window.
    fn is_question(&self) -> bool {
        let path = self.uri.path();
        self.method == Method::GET
            && (path.contains("/models") || path.ends_with("/api/ps") || path.ends_with("/props"))
    }

    /// The first segment of the path. A fake tool is served under its own name.
    pub fn tool(&self) -> &str {
        self.uri.path().split('/').nth(1).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    /// Follows the body again and again.
    endless: Option<Bytes>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        let status = StatusCode::from_u16(status).unwrap();
        let reply = Self { status, ..Self::bytes(body.into().into_bytes()) };
        reply.header("content-type", "text/plain; charset=utf-8")
    }

    pub fn bytes(body: Vec<u8>) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body, endless: None }
    }

    /// A body of `start`, and then `more` for ever.
    pub fn endless(status: u16, start: &str, more: &str) -> Self {
        let piece = more.repeat(16_384usize.div_ceil(more.len()));
        Self { endless: Some(piece.into()), headers: HeaderMap::new(), ..Self::new(status, start) }
    }

    pub fn json(body: &Value) -> Self {
        Self::new(200, body.to_string()).header("content-type", "application/json")
    }

    /// The same chat completion, with this count of the prompt's tokens.
    pub fn counting(self, prompt_tokens: usize) -> Self {
        let mut body: Value = serde_json::from_slice(&self.body).unwrap();
        body["usage"] = serde_json::json!({"prompt_tokens": prompt_tokens, "completion_tokens": 3});
        Self { body: body.to_string().into(), ..self }
    }

    pub fn status_and_body(&self) -> (u16, &str) {
        (self.status.as_u16(), str::from_utf8(&self.body).unwrap())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }
}

/// Keeps matching requests unanswered until it is released or dropped.
#[must_use]
pub struct Hold(DropGuard);

impl Hold {
    pub fn release(self) {
        drop(self.0);
    }
}

type Rule<T> = Box<dyn Fn(&Request) -> T + Send>;

struct Shared {
    script: Rule<Reply>,
    holds: Vec<(Rule<bool>, CancellationToken)>,
    requests: Vec<Request>,
    /// Questions about the server are answered and kept apart from its work.
    description: Rule<Reply>,
    questions: Vec<Request>,
}

pub struct Fake {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    _running: DropGuard,
}

impl Fake {
    /// Until it is given a script, it answers `/name/...` with `name done`.
    pub async fn start() -> Self {
        let shared = Arc::new(Mutex::new(Shared {
            script: Box::new(|request| Reply::new(200, format!("{} done", request.tool()))),
            holds: Vec::new(),
            requests: Vec::new(),
            description: Box::new(|_| Reply::new(404, "404 page not found")),
            questions: Vec::new(),
        }));
        let app = axum::Router::new()
            .fallback(respond)
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stop = CancellationToken::new();
        let server = axum::serve(listener, app).into_future();
        tokio::spawn(stop.clone().run_until_cancelled_owned(server));
        Self { url, shared, _running: stop.drop_guard() }
    }

    pub fn reply_with(&self, script: impl Fn(&Request) -> Reply + Send + 'static) {
        self.shared.lock().unwrap().script = Box::new(script);
    }

    /// Answers the questions about the server, which otherwise get 404.
    pub fn describe_with(&self, script: impl Fn(&Request) -> Reply + Send + 'static) {
        self.shared.lock().unwrap().description = Box::new(script);
    }

    pub fn questions(&self) -> Vec<Request> {
        self.shared.lock().unwrap().questions.clone()
    }

    pub fn hold(&self, matches: impl Fn(&Request) -> bool + Send + 'static) -> Hold {
        let released = CancellationToken::new();
        let holds = &mut self.shared.lock().unwrap().holds;
        holds.push((Box::new(matches), released.clone()));
        Hold(released.drop_guard())
    }

    /// Everything received so far, answered or not, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }

    pub fn requests_to(&self, tool: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| request.tool() == tool);
        requests
    }

    pub fn count(&self) -> usize {
        self.shared.lock().unwrap().requests.len()
    }

    pub async fn wait_for_requests(&self, count: usize) {
        let arrived = async || (self.count() >= count).then_some(());
        eventually(&format!("request {count} to a fake"), arrived).await;
    }
}

async fn respond(
    State(shared): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request { method, uri, headers, body, arrived: SystemTime::now() };
    let reply = if request.is_question() {
        let mut shared = shared.lock().unwrap();
        shared.questions.push(request.clone());
        (shared.description)(&request)
    } else {
        work(&shared, request).await
    };
    let Some(more) = reply.endless else {
        return (reply.status, reply.headers, reply.body).into_response();
    };
    let pieces = stream::iter([reply.body.into()]).chain(stream::repeat(more));
    (reply.status, reply.headers, Body::from_stream(pieces.map(Ok::<_, Infallible>)))
        .into_response()
}

async fn work(shared: &Mutex<Shared>, request: Request) -> Reply {
    let holds: Vec<_> = {
        let mut shared = shared.lock().unwrap();
        shared.requests.push(request.clone());
        let matching = shared.holds.iter().filter(|(matches, _)| matches(&request));
        matching.map(|(_, released)| released.clone()).collect()
    };
    for released in holds {
        released.cancelled().await;
    }
    (shared.lock().unwrap().script)(&request)
}
