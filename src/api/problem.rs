//! Errors as `application/problem+json`, and request bodies within limits.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt as _};
use serde::de::DeserializeOwned;

use super::Shared;
use crate::store::StoreError;
use crate::worker::{Refusal, Worker};

const LONGEST_STALL: Duration = Duration::from_secs(120);
const PROBLEM_JSON: &str = "application/problem+json";

pub struct Problem {
    status: StatusCode,
    detail: String,
    store_failure: Option<StoreError>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), store_failure: None }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail.to_string())
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match &refusal {
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::Unavailable(_) | Refusal::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let problem = Self::new(status, refusal.to_string());
        match refusal {
            Refusal::Store(failure) => Self { store_failure: Some(failure), ..problem },
            _ => problem,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail, store_failure } = self;
        let body = serde_json::json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
        let mut response =
            (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body.to_string()).into_response();
        match status {
            StatusCode::UNAUTHORIZED => response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("5"))
            }
            _ => None,
        };
        response.extensions_mut().insert(store_failure);
        response
    }
}

/// Gives axum's own refusals our form, and stops the worker if the store has failed.
pub async fn finish_errors(worker: Shared, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    if let Some(Some(failure)) = response.extensions().get::<Option<StoreError>>() {
        worker.fail(failure);
    }
    let status = response.status();
    if !status.is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM_JSON)
    {
        return response;
    }
    let detail = axum::body::to_bytes(response.into_body(), 64 * 1024).await.unwrap_or_default();
    Problem::new(status, String::from_utf8_lossy(&detail)).into_response()
}

/// Answers at once while the store is away, where the request would otherwise wait for it.
pub async fn unless_store_is_away(
    worker: Shared,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    match worker.store_outage() {
        Some(outage) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, outage)),
        None => Ok(next.run(request).await),
    }
}

/// A body's parts. A client that stalls is cut off.
pub fn parts(body: Body) -> impl Stream<Item = Result<Bytes, String>> {
    stream::try_unfold(body.into_data_stream(), async |mut parts| {
        let part = tokio::time::timeout(LONGEST_STALL, parts.next())
            .await
            .map_err(|_| format!("nothing arrived for {LONGEST_STALL:?}"))?;
        Ok(part.transpose().map_err(|error| error.to_string())?.map(|part| (part, parts)))
    })
}

/// A body of up to `limits.item_bytes`.
pub async fn read_body(worker: &Worker, body: Body) -> Result<Vec<u8>, Problem> {
    read_up_to(body, worker.settings.limits.item_bytes, "limits.item_bytes").await
}

pub async fn read_up_to(body: Body, limit: usize, setting: &str) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {limit} bytes ({setting})"),
        )
    };
    let (mut parts, mut bytes) = (std::pin::pin!(parts(body)), Vec::new());
    while let Some(part) = parts.next().await {
        bytes.extend_from_slice(&part.map_err(Problem::bad_request)?);
        if bytes.len() > limit {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

/// An empty body reads as `{}`.
pub async fn read_json<T: DeserializeOwned>(worker: &Worker, body: Body) -> Result<T, Problem> {
    let bytes = read_body(worker, body).await?;
    let text = crate::text::decode(&bytes)
        .ok_or_else(|| Problem::bad_request("the body is not UTF-8 text"))?;
    crate::json::parse_untrusted(if text.trim().is_empty() { b"{}" } else { text.as_bytes() })
        .map_err(Problem::bad_request)
}
