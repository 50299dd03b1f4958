//! Who may call `/v1`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::{ExposeSecret as _, SecretString};
use subtle::ConstantTimeEq as _;

use super::Problem;
use super::peer::{Caller, Peer};
use crate::config::{ApiSettings, SecretText, Secrets};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// May store hides and enqueue.
    Producer,
    Operator,
}

pub struct Tokens {
    pub operator: Option<SecretString>,
    pub producer: Option<SecretString>,
}

impl Tokens {
    pub fn reveal(settings: &ApiSettings) -> Result<Self, String> {
        let reveal = |token: &Option<SecretText>| {
            token
                .as_ref()
                .map(|token| token.reveal(&mut Secrets::default()).map(Into::into))
                .transpose()
        };
        Ok(Self { operator: reveal(&settings.token)?, producer: reveal(&settings.submit_token)? })
    }

    fn presented(&self, headers: &HeaderMap) -> Option<Role> {
        let (scheme, given) = value(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
        let is_given = |token: &Option<SecretString>| {
            let mut tokens = token.iter().map(|token| token.expose_secret().as_bytes());
            tokens.any(|token| token.ct_eq(given.as_bytes()).into())
        };
        match scheme.eq_ignore_ascii_case("bearer") {
            true if is_given(&self.operator) => Some(Role::Operator),
            true if is_given(&self.producer) => Some(Role::Producer),
            _ => None,
        }
    }
}

pub async fn guard(
    State((tokens, role)): State<(Arc<Tokens>, Role)>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let headers = request.headers();
    refuse_other_sites(headers)?;
    match tokens.presented(headers) {
        Some(Role::Operator) => {}
        Some(Role::Producer) if role == Role::Producer => {}
        _ if tokens.operator.is_none() => {
            refuse_other_hosts(headers)?;
            admit_owner(peer.caller().await)?;
        }
        Some(Role::Producer) => {
            return Err(forbidden("the submit token can only store hides and enqueue"));
        }
        None => {
            let detail = "send a valid token as `Authorization: Bearer`";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
        }
    }
    Ok(next.run(request).await)
}

fn value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn forbidden(detail: &str) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, detail)
}

fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Problem> {
    let is_own =
        |origin: &str| origin.split_once("://").map(|(_, host)| host) == value(headers, "host");
    if !value(headers, "origin").is_none_or(is_own)
        || matches!(value(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
    {
        return Err(forbidden("requests from another site's page are refused"));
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

fn admit_owner(caller: Caller) -> Result<(), Problem> {
    Err(forbidden(match caller {
        Caller::Owner => return Ok(()),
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
