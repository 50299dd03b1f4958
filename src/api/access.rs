//! Who may call `/v1`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::{ExposeSecret as _, SecretString};
use subtle::ConstantTimeEq as _;

use super::Problem;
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
}

pub async fn guard(
    State((tokens, role)): State<(Arc<Tokens>, Role)>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check(&tokens, role, request.headers())?;
    Ok(next.run(request).await)
}

fn check(tokens: &Tokens, needed: Role, headers: &HeaderMap) -> Result<(), Problem> {
    let value = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let forbidden = |detail: &str| Err(Problem::new(StatusCode::FORBIDDEN, detail));
    let is_own = |origin: &str| origin.split_once("://").map(|(_, host)| host) == value("host");
    if !value("origin").is_none_or(is_own)
        || matches!(value("sec-fetch-site"), Some("cross-site" | "same-site"))
    {
        return forbidden("requests from another site's page are refused");
    }
    if tokens.operator.is_none() {
        // A page can point its own name at 127.0.0.1, and then counts as the same origin.
        return if value("host").is_none_or(is_loopback) {
            Ok(())
        } else {
            forbidden("without `api.token`, the host must be localhost")
        };
    }
    let bearer = value(header::AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let presents = |token: &Option<SecretString>| {
        token.as_ref().zip(bearer).is_some_and(|(token, (_, given))| {
            token.expose_secret().as_bytes().ct_eq(given.as_bytes()).into()
        })
    };
    match (presents(&tokens.operator), presents(&tokens.producer)) {
        (true, _) => Ok(()),
        (_, true) if needed == Role::Producer => Ok(()),
        (_, true) => forbidden("the submit token can only store hides and enqueue"),
        _ => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send a valid token as `Authorization: Bearer`",
        )),
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
