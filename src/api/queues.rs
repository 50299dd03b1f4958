//! `/v1/queues`.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::problem::{read_body, read_json};
use super::{Problem, Shared};
use crate::run::Reason;

pub async fn enqueue(
    worker: Shared,
    Path(queue): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let id = worker.enqueue(&queue, read_body(&worker, body).await?).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}

/// A misspelt filter must not redrive everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    reason: Option<Reason>,
    item_id: Option<String>,
}

pub async fn redrive(
    worker: Shared,
    Path(queue): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let Selection { reason, item_id } = read_json(&worker, body).await?;
    let redriven =
        super::to_the_end(async move { worker.redrive(&queue, reason, item_id).await }).await?;
    Ok(Json(json!({"redriven": redriven})))
}
