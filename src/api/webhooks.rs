//! `/webhooks/{name}`. The signature stands in for a token.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;

use super::body::read_up_to;
use super::{Problem, Shared};
use crate::config::{Secrets, Webhook};
use crate::data::digest;
use crate::worker::{Posted, Worker};

#[derive(Deserialize)]
struct Parameters {
    event_type: Option<String>,
}

pub fn routes(webhooks: &[Webhook]) -> Router<Arc<Worker>> {
    let mut routes = Router::new();
    for webhook in webhooks.iter().cloned().map(Arc::new) {
        for path in [format!("/webhooks/{}", webhook.name)].iter().chain(&webhook.path) {
            let webhook = webhook.clone();
            routes = routes.route(
                path,
                post(move |worker, query, headers, body| {
                    receive(webhook, worker, query, headers, body)
                }),
            );
        }
    }
    routes
}

async fn receive(
    webhook: Arc<Webhook>,
    worker: Shared,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let header = |name: &str| {
        Some(headers.get(name)?.to_str().ok()?.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let (body, _share) =
        read_up_to(body, webhook.max_body_bytes, "the webhook's max_body_bytes").await?;
    verify(&webhook, header(&webhook.signature_header), &body)?;
    let posted = Posted {
        event_type: header(&webhook.event_header).or(parameters.event_type).unwrap_or_default(),
        delivery_id: header(&webhook.delivery_header).or_else(|| header("idempotency-key")),
        traceparent: super::traceparent(&headers),
        body,
    };
    Ok(
        match super::to_the_end(async move { worker.intake.accept_webhook(&webhook, posted).await })
            .await?
        {
            Some(accepted) => (StatusCode::ACCEPTED, Json(accepted)).into_response(),
            None => StatusCode::NO_CONTENT.into_response(),
        },
    )
}

fn verify(webhook: &Webhook, signature: Option<String>, body: &[u8]) -> Result<(), Problem> {
    let secret = webhook.secret.reveal(&mut Secrets::default()).map_err(|cause| {
        tracing::warn!(webhook = webhook.name, cause, "cannot read the webhook's secret");
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the webhook's secret cannot be read")
    })?;
    let signature = signature.unwrap_or_default();
    if !secret.is_empty()
        && digest::is_signed(&secret, body, signature.strip_prefix("sha256=").unwrap_or(&signature))
    {
        return Ok(());
    }
    Err(Problem::new(
        StatusCode::UNAUTHORIZED,
        format!("{} must hold the HMAC-SHA256 of the body, in hex", webhook.signature_header),
    ))
}
