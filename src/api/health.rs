//! `/healthz`, `/readyz` and `/metrics`, which are open to all.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::{Problem, Shared};
use crate::worker::{Refusal, Worker};

pub fn routes() -> Router<Arc<Worker>> {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
}

async fn health(worker: Shared) -> Result<&'static str, Problem> {
    worker
        .is_alive()
        .await
        .then_some("ok\n")
        .ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the store has failed"))
}

async fn readiness(worker: Shared) -> Result<&'static str, Problem> {
    worker.trouble().map_or(Ok("ready\n"), |trouble| {
        Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, trouble))
    })
}

async fn metrics(worker: Shared) -> Result<impl IntoResponse, Problem> {
    Ok((
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        worker.metrics().await.map_err(Refusal::from)?,
    ))
}
