//! The demo's outside world: a shop, and a model that is scripted or passed through. It counts
//! what it is asked, as a witness that does not depend on the journal.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::provider;
use crate::system::http;
use crate::system::lock::lock;

pub struct Services {
    real_model: Option<(reqwest::Client, reqwest::Url)>,
    seen: Mutex<Seen>,
    /// The worker waits on a model call that will never be answered.
    pub is_stuck: Notify,
}

#[derive(Default)]
pub struct Seen {
    /// Each answered model request, and each tool call's idempotency key.
    pub model_requests: Vec<Value>,
    pub tool_calls: Vec<String>,
    pub refunds: usize,
    /// How many model requests had been answered when one was left hanging.
    pub answered_before_stall: Option<usize>,
}

type Shared = State<Arc<Services>>;

impl Services {
    pub fn new(model_url: Option<&str>) -> Result<Arc<Self>, String> {
        let real = |url: &str| {
            Ok::<_, String>((
                http::client().build().map_err(http::describe)?,
                provider::openai_url(url)?,
            ))
        };
        Ok(Arc::new(Self {
            real_model: model_url.map(real).transpose()?,
            seen: Mutex::default(),
            is_stuck: Notify::new(),
        }))
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/v1/chat/completions", post(model))
            .route("/orders/{order}", get(order))
            .route("/refunds", post(refund))
            .with_state(self.clone())
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }

    fn note_call(&self, headers: &axum::http::HeaderMap) {
        let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
        self.seen().tool_calls.push(key.unwrap_or_default().to_owned());
    }
}

async fn order(
    services: Shared,
    Path(order): Path<String>,
    headers: axum::http::HeaderMap,
) -> Json<Value> {
    services.note_call(&headers);
    Json(
        json!({"order": order, "item": "Leather satchel", "charges": [{"id": "ch_1", "usd": 89}, {"id": "ch_2", "usd": 89}]}),
    )
}

async fn refund(services: Shared, headers: axum::http::HeaderMap) -> Json<Value> {
    services.note_call(&headers);
    services.seen().refunds += 1;
    Json(json!({"refund": "re_1", "usd": 89, "status": "sent"}))
}

/// Stalls once: on the call after the refund or, if a real model refunds nothing, in the second stage.
async fn model(services: Shared, Json(request): Json<Value>) -> (StatusCode, Json<Value>) {
    let is_second_stage = request["messages"][0]["content"]
        .as_str()
        .is_some_and(|system| system.starts_with("You write"));
    let stalls = {
        let mut seen = services.seen();
        let stalls = (seen.refunds > 0 || is_second_stage) && seen.answered_before_stall.is_none();
        if stalls {
            seen.answered_before_stall = Some(seen.model_requests.len());
        }
        stalls
    };
    if stalls {
        services.is_stuck.notify_one();
        return std::future::pending().await;
    }
    let (status, reply) = match &services.real_model {
        None => (StatusCode::OK, scripted(&request, is_second_stage)),
        Some((client, url)) => forward(client, url, &request).await.unwrap_or_else(|error| {
            (StatusCode::BAD_GATEWAY, json!({"error": {"message": http::describe(error)}}))
        }),
    };
    // A probe has no system prompt, and belongs to no run.
    if status.is_success() && request["messages"][0]["role"] == "system" {
        services.seen().model_requests.push(request);
    }
    (status, Json(reply))
}

async fn forward(
    client: &reqwest::Client,
    url: &reqwest::Url,
    request: &Value,
) -> reqwest::Result<(StatusCode, Value)> {
    let post = std::env::var("OPENAI_API_KEY")
        .into_iter()
        .fold(client.post(url.clone()), reqwest::RequestBuilder::bearer_auth);
    let response = post.json(request).send().await?;
    Ok((response.status(), response.json().await?))
}

fn scripted(request: &Value, is_second_stage: bool) -> Value {
    let results = request["messages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|message| message["role"] == "tool")
        .count();
    let call = |name: &str, arguments: Value| json!({"tool_calls": [{"id": name, "function": {"name": name, "arguments": arguments.to_string()}}]});
    let message = match (is_second_stage, results) {
        (true, _) => {
            json!({"content": "Hello Ada, you were right: order A-1042 was charged twice. We have refunded the extra $89."})
        }
        (false, 0) => call("find_order", json!({"order": "A-1042"})),
        (false, 1) => call("refund", json!({"charge": "ch_2"})),
        (false, _) => {
            json!({"content": "Order A-1042 was charged $89 twice. I refunded charge ch_2 (refund re_1)."})
        }
    };
    json!({"choices": [{"message": message, "finish_reason": "stop"}]})
}
