//! The HTTP API. One file for each resource.

mod access;
mod audit;
mod body;
mod callbacks;
mod console;
mod daemon;
mod dead_letters;
mod events;
mod feed;
mod health;
mod hides;
mod holders;
mod items;
mod keyring;
mod listen;
mod openapi;
mod operations;
mod peer;
mod problem;
mod queues;
mod runs;
mod search;
mod socket;
mod unread;
mod usage;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::http::header::AsHeaderName;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::from_fn_with_state;

use self::access::{Asker, Guard};
pub use self::daemon::Acceptance;
use self::keyring::Keyring;
pub use self::listen::serve;
pub use self::openapi::document as openapi;
use self::problem::Problem;
use crate::data::traceparent::{TRACEPARENT, TraceParent};
use crate::worker::{RequestError, Worker};

/// The readers of requests, for the fuzz target.
#[cfg(any(test, fuzzing))]
pub mod internals {
    pub use super::search::Search;
    pub use super::webhooks::{event, request::Request, signature};
}

type Shared = axum::extract::State<Arc<Worker>>;

pub fn full(worker: Arc<Worker>) -> Router {
    let keyring = Arc::new(Keyring::default());
    let mut routes = webhooks::routes(worker.intake.webhooks())
        .merge(callbacks::routes())
        .route_layer(from_fn_with_state(worker.clone(), problem::unless_store_is_away));
    for operation in operations::all() {
        let guard = Guard {
            worker: worker.clone(),
            keyring: keyring.clone(),
            right: operation.right,
            narrowing: operation.narrowing,
        };
        let guard = from_fn_with_state(guard, access::guard);
        routes = routes.route(operation.path, operation.handler.route_layer(guard));
    }
    finish(health::routes().merge(console::routes()).merge(routes), worker)
}

pub fn monitoring_only(worker: Arc<Worker>) -> Router {
    finish(health::routes(), worker)
}

pub fn callbacks_only(worker: Arc<Worker>) -> Router {
    finish(callbacks::routes(), worker)
}

fn finish(routes: Router<Arc<Worker>>, worker: Arc<Worker>) -> Router {
    routes
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route does not take this method")
        })
        .layer(from_fn_with_state(worker.clone(), problem::finish_errors))
        .with_state(worker)
}

/// Finishes `work` even if the client goes away, which drops its handler. A run that was committed
/// must still be scheduled.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, RequestError>> + Send + 'static,
) -> Result<T, Problem> {
    Ok(tokio::spawn(work)
        .await
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??)
}

fn traceparent(headers: &HeaderMap) -> Option<TraceParent> {
    TraceParent::parse(header_text(headers, TRACEPARENT)?)
}

/// `None` for a header that is absent, or is not ASCII.
fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
