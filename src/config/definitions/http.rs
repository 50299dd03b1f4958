//! A tool's `http` block. Routes read their method, URL and headers in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::OnceLock;

use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::service::{AuthKeys, PerMinute, read_access, read_pacing};
use crate::config::plan::{Body, Field, Http, JsonTemplate, Schema};
use crate::config::syntax::{At, Findings, Json, Problem, Span, not_null};

type Fields = BTreeMap<String, At<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpKeys {
    method: Option<At<String>>,
    url: At<String>,
    #[serde(default)]
    headers: Fields,
    query: Option<Fields>,
    body: Option<At<Json>>,
    form: Option<At<Json>>,
    #[serde(default, deserialize_with = "not_null")]
    auth: Option<AuthKeys>,
    ca_file: Option<At<PathBuf>>,
    unavailable_after: Option<Span>,
    requests_per_minute: Option<PerMinute>,
}

impl HttpKeys {
    pub fn read(
        &self,
        parameters: Option<&Schema>,
        findings: &mut Findings,
    ) -> Result<Http, Problem> {
        let usual_method = if self.form.is_some() { "POST" } else { "GET" };
        let method = read_method(self.method.as_ref(), usual_method)?;
        let has_body = !["GET", "HEAD"].contains(&method.as_str());
        let mut http = Http {
            method,
            url: read_url(&self.url, findings)?,
            headers: read_headers(&self.headers, findings)?,
            query: read_fields(self.query.iter().flatten(), findings)?,
            query_arguments: Vec::new(),
            access: read_access(
                self.auth.as_ref(),
                self.ca_file.as_ref(),
                self.headers.keys(),
                findings,
            )?,
            pacing: read_pacing(self.unavailable_after, self.requests_per_minute),
            known_origin: OnceLock::new(),
            body: match (&self.body, &self.form) {
                (Some(body), None) => {
                    Body::Json(JsonTemplate::read("body", &body.0, &body.place, findings)?)
                }
                (None, Some(form)) if form.0.is_object() => {
                    Body::Form(JsonTemplate::read("form", &form.0, &form.place, findings)?)
                }
                (_, Some(form)) => {
                    return Err(form
                        .place
                        .problem_with("form", "must be a mapping, in place of `body`"));
                }
                (None, None) if has_body => Body::Arguments,
                (None, None) => Body::None,
            },
        };
        if self.query.is_none() && matches!(http.body, Body::None) {
            let placed: BTreeSet<_> =
                templates_of(&http).into_iter().flat_map(Field::variables).collect();
            let declared = parameters.iter().flat_map(|schema| schema.properties());
            http.query_arguments =
                declared.filter(|name| !placed.contains(*name)).map(str::to_owned).collect();
        }
        Ok(http)
    }
}

pub fn read_method(written: Option<&At<String>>, usual: &str) -> Result<String, Problem> {
    let Some(written) = written else { return Ok(usual.to_owned()) };
    let method = written.to_uppercase();
    if ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].contains(&method.as_str()) {
        Ok(method)
    } else {
        Err(written.place.problem_with("method", format!("`{method}` is not an HTTP method")))
    }
}

pub fn read_headers(
    headers: &Fields,
    findings: &mut Findings,
) -> Result<BTreeMap<String, Field>, Problem> {
    match headers.iter().find(|(name, _)| HeaderName::try_from(*name).is_err()) {
        Some((name, value)) => {
            Err(value.place.problem_with("headers", format!("`{name}` is not a header name")))
        }
        None => read_fields(headers, findings),
    }
}

fn read_fields<'a>(
    fields: impl IntoIterator<Item = (&'a String, &'a At<String>)>,
    findings: &mut Findings,
) -> Result<BTreeMap<String, Field>, Problem> {
    fields
        .into_iter()
        .map(|(name, value)| Ok((name.clone(), Field::read(name, value, findings)?)))
        .collect()
}

pub fn read_url(written: &At<String>, findings: &mut Findings) -> Result<Field, Problem> {
    let url = Field::read("url", written, findings)?;
    let (start, has_arguments) = url.fixed_start();
    let has_scheme = written.starts_with("{{")
        || ["http://", "https://"].iter().any(|scheme| start.starts_with(scheme));
    let from_host = start
        .split_once(":/")
        .map_or(start.as_str(), |(_, rest)| rest.trim_start_matches(['/', '\\']));
    let fault = match from_host.find(['/', '?']) {
        _ if !has_scheme => "must start with http://, https:// or a secret",
        Some(1..) => return Ok(url),
        None if !has_arguments => return Ok(url),
        _ => {
            "needs a fixed host, and a `/` or `?` before the first argument, so that no argument can change the host"
        }
    };
    Err(written.place.problem_with("url", fault))
}

/// Every template of the request.
pub fn templates_of(http: &Http) -> Vec<&Field> {
    let body = match &http.body {
        Body::Json(template) | Body::Form(template) => template.fields(),
        Body::Fields(fields) => fields.values().collect(),
        Body::None | Body::Arguments => Vec::new(),
    };
    let fields = http.headers.values().chain(http.query.values()).chain(body);
    fields.chain([&http.url]).collect()
}
