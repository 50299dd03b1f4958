//! Who may call `/v1`, and how far.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, RawPathParams, Request, State};
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use futures_util::StreamExt as _;

use super::Problem;
use super::keyring::{Keyring, REMEMBERED_FOR};
use super::peer::{Caller, Peer};
use super::problem::check_store;
use super::runs::run_id;
use crate::config::{Permit, Right};
use crate::data::text;
use crate::worker::Worker;

/// A handler's view of its caller.
pub type Asker = Extension<Arc<Permit>>;

/// What a token's `queues` means to a route. Every route refuses a `queue` in its query that the token lacks.
#[derive(Clone, Copy, PartialEq)]
pub enum Narrowing {
    /// The guard refuses another `{queue}` in the path.
    ByQueue,
    /// The guard answers for a `{run_id}` of another queue as if there were none.
    ByRun,
    /// The handler takes an `Asker`, and keeps to its `scope`.
    InHandler,
    /// The route concerns all queues at once, so such a token is refused.
    Refused,
    /// The route concerns no queue.
    Needless,
}

/// Stands before one route.
#[derive(Clone)]
pub struct Guard {
    pub worker: Arc<Worker>,
    pub keyring: Arc<Keyring>,
    pub right: Right,
    pub narrowing: Narrowing,
}

pub async fn show(asker: Asker) -> Json<Arc<Permit>> {
    Json(asker.0)
}

pub async fn guard(
    State(guard): State<Guard>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    path: RawPathParams,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check_store(&guard.worker)?;
    refuse_other_sites(request.headers())?;
    let given = bearer(request.headers()).map(str::to_owned);
    let holder = guard.holder_of(given.as_deref());
    let permit = guard.admit(holder.clone(), request.headers(), &peer).await?;
    if permit.scope.is_narrow() {
        guard.narrow(&permit, &path, request.uri().query().unwrap_or_default()).await?;
    }
    request.extensions_mut().insert(permit);
    let response = next.run(request).await;
    if value(response.headers(), "content-type") != Some("text/event-stream") {
        return Ok(response);
    }
    // A stream may last for ever, and must not outlast its token.
    let revoked = async move {
        while guard.holder_of(given.as_deref()) == holder && (holder.is_some() || guard.is_open()) {
            tokio::time::sleep(REMEMBERED_FOR).await;
        }
    };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))))
}

impl Guard {
    fn holder_of(&self, given: Option<&str>) -> Option<Arc<Permit>> {
        self.keyring.find(&self.worker.tokens(), given?)
    }

    /// While no token can do more than submit, the daemon's own user needs none.
    fn is_open(&self) -> bool {
        self.worker.tokens().iter().all(|token| token.permit.only_submits())
    }

    async fn admit(
        &self,
        holder: Option<Arc<Permit>>,
        headers: &HeaderMap,
        peer: &Peer,
    ) -> Result<Arc<Permit>, Problem> {
        match holder {
            Some(permit) if permit.may(self.right) => Ok(permit),
            _ if self.is_open() => {
                refuse_other_hosts(headers)?;
                admit_owner(peer.caller().await)
            }
            Some(permit) => Err(forbidden(format!(
                "the token `{}` lacks the right `{}`",
                permit.name, self.right
            ))),
            None => {
                let detail = "send a valid token as `Authorization: Bearer`";
                Err(Problem::new(StatusCode::UNAUTHORIZED, detail))
            }
        }
    }

    async fn narrow(
        &self,
        permit: &Permit,
        path: &RawPathParams,
        query: &str,
    ) -> Result<(), Problem> {
        for (key, queue) in form_urlencoded::parse(query.as_bytes()) {
            if key == "queue" && !queue.is_empty() {
                check_queue(permit, &queue)?;
            }
        }
        let named = |wanted| path.iter().find(|(key, _)| *key == wanted).map_or("", |(_, it)| it);
        match self.narrowing {
            Narrowing::ByQueue => check_queue(permit, named("queue")),
            Narrowing::ByRun => {
                Ok(self.worker.inspector.check_run(&permit.scope, run_id(named("run_id"))?).await?)
            }
            Narrowing::Refused => Err(forbidden(format!(
                "this concerns every queue, and the token `{}` has only some",
                permit.name
            ))),
            Narrowing::InHandler | Narrowing::Needless => Ok(()),
        }
    }
}

pub fn check_queue(permit: &Permit, queue: &str) -> Result<(), Problem> {
    if permit.scope.covers(queue) {
        return Ok(());
    }
    let queue = text::line(queue, 255);
    Err(forbidden(format!("the token `{}` lacks the queue {queue}", permit.name)))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, given) = value(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(given)
}

fn value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, detail)
}

fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Problem> {
    let is_own =
        |origin: &str| origin.split_once("://").map(|(_, host)| host) == value(headers, "host");
    if !value(headers, "origin").is_none_or(is_own)
        || matches!(value(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
    {
        return Err(forbidden(
            "requests from another site's page are refused; a proxy must pass the `Host` header on, with its port",
        ));
    }
    Ok(())
}

/// A page can point its own name at 127.0.0.1, and then counts as the same origin.
fn refuse_other_hosts(headers: &HeaderMap) -> Result<(), Problem> {
    if !value(headers, "host").is_none_or(is_loopback) {
        return Err(forbidden("without `api.token`, the host must be localhost"));
    }
    Ok(())
}

fn admit_owner(caller: Caller) -> Result<Arc<Permit>, Problem> {
    Err(forbidden(match caller {
        Caller::Owner(permit) => return Ok(permit),
        Caller::OtherUser => {
            "only the daemon's own user and root may use the API; to let others in, set `api.token`"
        }
        Caller::Confined => {
            "a program in a sandbox may use the API only with a token; see `api.token`"
        }
        Caller::Unknown => {
            "the daemon cannot tell which program is asking, so it needs a token; set `api.token`"
        }
    }))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
