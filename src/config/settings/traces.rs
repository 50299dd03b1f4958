//! The `traces` setting.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::plan::SecretText;
use crate::config::syntax::{At, Findings, Problem};

#[derive(Debug, Clone)]
pub struct TraceSettings {
    pub endpoint: SecretText,
    pub headers: BTreeMap<String, SecretText>,
    pub service_name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceKeys {
    /// An OTLP/HTTP collector, such as `http://127.0.0.1:4318`.
    endpoint: At<String>,
    #[serde(default)]
    headers: BTreeMap<String, At<String>>,
    service_name: Option<String>,
}

impl TraceKeys {
    pub fn read(&self, findings: &mut Findings) -> Result<TraceSettings, Problem> {
        let endpoint = SecretText::read_http_url("endpoint", &self.endpoint, findings)?;
        let mut headers = BTreeMap::new();
        for (name, value) in &self.headers {
            if reqwest::header::HeaderName::try_from(name).is_err() {
                return Err(value.place.problem_with(name, "is not the name of an HTTP header"));
            }
            headers.insert(name.clone(), SecretText::read(name, value, findings));
        }
        let service_name = self.service_name.clone().unwrap_or_else(|| "currier".into());
        Ok(TraceSettings { endpoint, headers, service_name })
    }
}
