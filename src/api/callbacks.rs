//! `/callbacks/{token}`. The token is the credential, and is good for its one call.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::post;

use super::body::read_up_to;
use super::{Problem, Shared};
use crate::data::callback;
use crate::worker::{Receipt, RequestError, Worker};

pub fn routes() -> Router<Arc<Worker>> {
    Router::new().route(&format!("{}{{token}}", callback::PATH), post(receive))
}

async fn receive(
    worker: Shared,
    Path(token): Path<String>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let answer = async move {
        let mut share = None;
        let read_body = async {
            let limit = worker.settings.limits.tool_result_bytes;
            let (bytes, its_share) = read_up_to(body, limit, "limits.tool_result_bytes").await?;
            share = Some(its_share);
            Ok::<_, Problem>(bytes)
        };
        Ok::<_, RequestError>(worker.control.answer(&token, read_body).await)
    };
    match super::to_the_end(answer).await?? {
        Receipt::Kept => Ok(StatusCode::OK),
        Receipt::TooLate => {
            Err(Problem::new(StatusCode::GONE, "the call no longer waits for an answer"))
        }
    }
}
