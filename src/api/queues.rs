//! `/v1/queues`.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::body::read_body;
use super::{Problem, Shared, to_the_end};
use crate::worker::Overview;

pub async fn list(worker: Shared) -> Result<Json<Overview>, Problem> {
    Ok(Json(worker.inspector.overview().await?))
}

#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    pub id: String,
}

pub async fn enqueue(
    worker: Shared,
    Path(queue): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), Problem> {
    let (body, _share) = read_body(&worker, body).await?;
    let parent = super::traceparent(&headers);
    let id = to_the_end(async move { worker.intake.enqueue(&queue, body, parent).await }).await?;
    Ok((StatusCode::ACCEPTED, Json(Accepted { id })))
}

#[derive(Serialize, JsonSchema)]
pub struct Paused {
    paused: bool,
}

pub async fn pause(worker: Shared, Path(queue): Path<String>) -> Result<Json<Paused>, Problem> {
    set_paused(worker, queue, true).await
}

pub async fn resume(worker: Shared, Path(queue): Path<String>) -> Result<Json<Paused>, Problem> {
    set_paused(worker, queue, false).await
}

async fn set_paused(worker: Shared, queue: String, paused: bool) -> Result<Json<Paused>, Problem> {
    to_the_end(async move { worker.queues.set_paused(&queue, paused).await }).await?;
    Ok(Json(Paused { paused }))
}
