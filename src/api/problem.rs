//! Errors as `application/problem+json`.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Shared;
use crate::store::StoreError;
use crate::worker::{RequestError, Worker};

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

impl From<RequestError> for Problem {
    fn from(refusal: RequestError) -> Self {
        let status = match &refusal {
            RequestError::Invalid(_) => StatusCode::BAD_REQUEST,
            RequestError::NotFound(_) => StatusCode::NOT_FOUND,
            RequestError::Conflict(_) => StatusCode::CONFLICT,
            RequestError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            RequestError::Store(StoreError::BadRecord(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            RequestError::Unavailable(_) | RequestError::Store(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let problem = Self::new(status, refusal.to_string());
        match refusal {
            RequestError::Store(failure @ StoreError::Failed(_)) => {
                Self { store_failure: Some(failure), ..problem }
            }
            _ => problem,
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        RequestError::from(error).into()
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
        worker.lifecycle.fail(failure);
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
pub fn check_store(worker: &Worker) -> Result<(), Problem> {
    match worker.health.store_outage() {
        Some(outage) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, outage)),
        None => Ok(()),
    }
}

/// For routes that have no guard. Each layer slows a request, so a guard makes the check itself.
pub async fn unless_store_is_away(
    worker: Shared,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check_store(&worker)?;
    Ok(next.run(request).await)
}
