//! The keys that HTTP tools, `http` routes and MCP servers have in common.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::plan::{Access, Auth, Pacing, SecretText, existing_file};
use crate::config::syntax::{At, Findings, Problem, Span, Within};

pub type PerMinute = Within<1, 100_000_000>;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthKeys {
    token_url: At<String>,
    client_id: At<String>,
    client_secret: At<String>,
    scope: Option<At<String>>,
}

/// `headers` are the names of those that are written beside these keys.
pub fn read_access<'a>(
    auth: Option<&AuthKeys>,
    ca_file: Option<&At<PathBuf>>,
    mut headers: impl Iterator<Item = &'a String>,
    findings: &mut Findings,
) -> Result<Box<Access>, Problem> {
    if let Some(auth) = auth
        && headers.any(|name| name.eq_ignore_ascii_case("authorization"))
    {
        let message = "sets the header Authorization, so `headers` cannot";
        return Err(auth.token_url.place.problem_with("auth", message));
    }
    Ok(Box::new(Access {
        auth: auth.map(|keys| keys.read(findings)).transpose()?,
        ca_file: ca_file.map(|file| existing_file("ca_file", file, findings)),
    }))
}

pub fn read_pacing(unavailable_after: Option<Span>, per_minute: Option<PerMinute>) -> Pacing {
    Pacing {
        unavailable_after: unavailable_after.map(|span| span.0),
        requests_per_minute: per_minute.map(|most| most.0),
    }
}

impl AuthKeys {
    fn read(&self, findings: &mut Findings) -> Result<Auth, Problem> {
        Ok(Auth {
            token_url: SecretText::read_http_url("token_url", &self.token_url, findings)?,
            client_id: SecretText::read("client_id", &self.client_id, findings),
            client_secret: SecretText::read("client_secret", &self.client_secret, findings),
            scope: self.scope.as_ref().map(|scope| SecretText::read("scope", scope, findings)),
        })
    }
}
