//! How a service outside is reached, and how long a call waits for it. Part of the store's format.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::secret::{REFERENCE, SecretText};
use super::{Http, McpTool};

const USUAL_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub auth: Option<Auth>,
    /// Certificates to trust beside the system's, for the token's server too.
    pub ca_file: Option<PathBuf>,
}

/// OAuth 2 client credentials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Auth {
    pub token_url: SecretText,
    pub client_id: SecretText,
    pub client_secret: SecretText,
    pub scope: Option<SecretText>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pacing {
    pub unavailable_after: Option<Duration>,
    pub requests_per_minute: Option<u32>,
}

impl Pacing {
    /// How long a call waits for a service that is away.
    pub fn patience(self) -> Duration {
        self.unavailable_after.unwrap_or(USUAL_PATIENCE)
    }

    /// The least time between two calls.
    pub fn interval(self) -> Duration {
        let interval = |most| Duration::from_secs(60).checked_div(most);
        self.requests_per_minute.and_then(interval).unwrap_or_default()
    }
}

impl Http {
    /// The URL's scheme, host and port. A secret stays a reference, so this is fit for a log.
    pub fn origin(&self) -> String {
        self.known_origin.get_or_init(|| origin_of(self.url.written_text())).clone()
    }
}

fn origin_of(url: &str) -> String {
    // A reference to a file has slashes of its own.
    let masked = REFERENCE.replace_all(url, |found: &regex::Captures| "S".repeat(found[0].len()));
    let has_scheme = masked.find(['/', '?', '#']).filter(|at| masked[..*at].ends_with(':'));
    let start =
        has_scheme.map_or(0, |at| masked.len() - masked[at..].trim_start_matches('/').len());
    let end = masked[start..].find(['/', '?', '#']).map_or(masked.len(), |end| start + end);
    let host = masked[start..end].rfind('@').map_or(start, |at| start + at + 1);
    let written = [&url[..start], &url[host..end]].concat();
    match Url::parse(&written) {
        Ok(url) if !written.contains("{{") => url.origin().ascii_serialization(),
        _ => written,
    }
}

impl McpTool {
    /// In a plan, a pattern stands among the tools under a name that no tool can have.
    pub fn is_pattern(name: &str) -> bool {
        name.contains('*')
    }

    /// Whether `tool`, taken as a pattern, fits this name of the server's.
    pub fn matches(&self, name: &str) -> bool {
        let mut pieces = self.tool.split('*');
        let rest = pieces.next().and_then(|first| name.strip_prefix(first));
        let Some(last) = pieces.next_back() else { return name == self.tool };
        let after = |rest: &'_ str, piece: &str| rest.find(piece).map(|at| at + piece.len());
        let rest = pieces.fold(rest, |rest, piece| rest?.get(after(rest?, piece)?..));
        rest.is_some_and(|rest| rest.ends_with(last))
    }

    /// MCP allows names, such as `repo.read`, that model servers refuse.
    pub fn name_for_model(name: &str) -> String {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        (!starts_well)
            .then_some('_')
            .into_iter()
            .chain(name.chars().map(allowed))
            .take(64)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_has_no_path_password_or_secret() {
        for (url, origin) in [
            ("https://CRM.example:443/a/{{id}}", "https://crm.example"),
            ("http://ada:hunter2@crm:9000?q={{q}}", "http://crm:9000"),
            ("{{env:CRM}}/a?next=http://b/", "{{env:CRM}}"),
            ("https://{{file:/etc/é/host}}/a", "https://{{file:/etc/é/host}}"),
            ("{{file:/etc/url}}", "{{file:/etc/url}}"),
        ] {
            assert_eq!(origin_of(url), origin);
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        let fits = |pattern: &str, name| {
            McpTool { server: String::new(), tool: pattern.into() }.matches(name)
        };
        assert!(fits("git_diff*", "git_diff") && fits("git_diff*", "git_diff_staged"));
        assert!(fits("*", "a") && fits("*_file", "read_file") && fits("a*b*c", "a-c-b-c"));
        assert!(!fits("git_diff*", "my_git_diff") && !fits("ab*ba", "aba") && !fits("a", "ab"));
    }
}
