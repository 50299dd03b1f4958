//! Requests to the services that definitions name: whose certificates are trusted, and with which token.

mod login;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use reqwest::{Client, Request, Response, StatusCode, redirect};

use self::login::Login;
pub use self::login::NoToken;
use crate::config::{Access, Secrets};
use crate::system::http::{self, SendError};
use crate::system::lock::lock;
use crate::system::steady::Deadline;

const REDIRECTS: usize = 5;

/// What a client may do by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    /// Keeps connections, and follows no redirect.
    Plain,
    /// Also follows redirects within the origin.
    Repeatable,
    /// A kept connection that the server has just closed would make the outcome unknown, and
    /// following a redirect would send the call twice.
    Once,
    /// Like `Once`, but follows the two redirects that ask for the same request elsewhere in the origin.
    Session,
}

/// The clients and logins that requests share. Neither map outgrows the definitions.
#[derive(Default)]
pub struct Links {
    /// Built on first use, since each reads the system's certificates.
    clients: Mutex<HashMap<(Manner, Option<PathBuf>), Built>>,
    logins: Mutex<HashMap<String, Arc<Login>>>,
}

struct Built {
    client: Client,
    /// When its `ca_file` had last changed.
    as_of: Option<SystemTime>,
}

/// The way to one service.
#[derive(Clone)]
pub struct Link {
    client: Client,
    /// The service's login, and the client that asks for its tokens.
    login: Option<(Arc<Login>, Client)>,
}

#[derive(Debug)]
pub enum LinkError {
    /// The service has not acted on the request.
    NoToken(NoToken),
    Send(SendError),
}

impl Links {
    /// `resource` is what a token is asked for, where the protocol wants that said.
    pub fn link(
        &self,
        access: &Access,
        manner: Manner,
        resource: Option<&str>,
    ) -> Result<Link, String> {
        let ca_file = access.ca_file.as_deref();
        let client = self.client(manner, ca_file)?;
        let Some(auth) = &access.auth else { return Ok(Link { client, login: None }) };
        let key = serde_json::json!([auth, resource]).to_string();
        let new = || Arc::new(Login::new(auth.clone(), resource));
        let login = lock(&self.logins).entry(key).or_insert_with(new).clone();
        Ok(Link { client, login: Some((login, self.client(Manner::Plain, ca_file)?)) })
    }

    fn client(&self, manner: Manner, ca_file: Option<&Path>) -> Result<Client, String> {
        let as_of = ca_file.and_then(|path| path.metadata().ok()?.modified().ok());
        let key = (manner, ca_file.map(Path::to_owned));
        let mut clients = lock(&self.clients);
        if let Some(built) = clients.get(&key).filter(|built| built.as_of == as_of) {
            return Ok(built.client.clone());
        }
        let client = build(manner, ca_file)?;
        clients.insert(key, Built { client: client.clone(), as_of });
        Ok(client)
    }
}

fn build(manner: Manner, ca_file: Option<&Path>) -> Result<Client, String> {
    let mut builder = match manner {
        Manner::Plain => http::client(),
        Manner::Repeatable => http::client().redirect(within_origin(|_| true)),
        Manner::Once => http::client().pool_max_idle_per_host(0),
        Manner::Session => http::client()
            .pool_max_idle_per_host(0)
            .redirect(within_origin(|status| [307, 308].contains(&status.as_u16()))),
    };
    if let Some(path) = ca_file {
        builder = http::trusting(builder, path).map_err(|cause| format!("{cause} (ca_file)"))?;
    }
    builder.build().map_err(http::describe)
}

fn within_origin(is_followed: fn(StatusCode) -> bool) -> redirect::Policy {
    redirect::Policy::custom(move |attempt| {
        let stays = attempt
            .previous()
            .first()
            .is_some_and(|first| first.origin() == attempt.url().origin());
        if stays && is_followed(attempt.status()) && attempt.previous().len() <= REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

impl Link {
    /// Sends the request, and once more with a new token if it gets a 401. The timeout is for each
    /// sending, and leaves out the wait for a token. What is left of it comes with the response.
    pub async fn send(
        &self,
        request: Request,
        timeout: Duration,
        secrets: &mut Secrets,
    ) -> Result<(Response, Deadline), LinkError> {
        match &self.login {
            None => self.send_as_is(request, timeout).await,
            Some((login, asker)) => {
                Box::pin(self.send_with_token(login, asker, request, timeout, secrets)).await
            }
        }
    }

    async fn send_with_token(
        &self,
        login: &Login,
        asker: &Client,
        request: Request,
        timeout: Duration,
        secrets: &mut Secrets,
    ) -> Result<(Response, Deadline), LinkError> {
        let spare = request.try_clone();
        let token = login.token(asker, None).await.map_err(LinkError::NoToken)?;
        login.add_secrets_to(secrets);
        let answer = self.send_as_is(token.put_on(request), timeout).await?;
        let Some(request) = spare.filter(|_| answer.0.status() == StatusCode::UNAUTHORIZED) else {
            return Ok(answer);
        };
        drop(answer);
        let token = login.token(asker, Some(&token)).await.map_err(LinkError::NoToken)?;
        login.add_secrets_to(secrets);
        self.send_as_is(token.put_on(request), timeout).await
    }

    async fn send_as_is(
        &self,
        request: Request,
        timeout: Duration,
    ) -> Result<(Response, Deadline), LinkError> {
        let deadline = Deadline::after(timeout);
        let sent = deadline.bound(http::send(&self.client, request)).await;
        let late = |_| Err(SendError::TimedOut(format!("the request timed out after {timeout:?}")));
        Ok((sent.unwrap_or_else(late).map_err(LinkError::Send)?, deadline))
    }

    /// Gets a token ahead of a request, if one is needed.
    pub async fn log_in(&self) -> Result<(), NoToken> {
        match &self.login {
            Some((login, asker)) => Box::pin(login.token(asker, None)).await.map(drop),
            None => Ok(()),
        }
    }

    /// Adds the client's secret and its latest tokens.
    pub fn add_secrets_to(&self, secrets: &mut Secrets) {
        if let Some((login, _)) = &self.login {
            login.add_secrets_to(secrets);
        }
    }
}
