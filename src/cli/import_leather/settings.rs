//! leather's `config.yaml`, which leads to the project's other files.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::project::{Project, SecretKeys, given, secret};
use super::{SETTINGS_FILE, fixtures, servers, tannery, writer};
use crate::cli::Result;
use crate::config::TextOr;

const USUAL_ENDPOINT: &str = "http://localhost:11434";
const USUAL_ADDRESS: &str = "127.0.0.1:7749";
const USUAL_CONTEXT_WINDOW: u32 = 8192;
const USUAL_TEMPERATURE: f64 = 0.7;

/// Declares the keys once, for both reading them and listing the others.
macro_rules! config_keys {
    ($($key:ident: $type:ty,)*) => {
        #[derive(Default, Deserialize)]
        struct ConfigFile { $($key: Option<$type>,)* }

        const CARRIED: &[&str] = &[$(stringify!($key),)*];
    };
}

config_keys! {
    model: String,
    llm_endpoint: String,
    llm_api_key: TextOr<SecretKeys>,
    temperature: f64,
    max_tokens: u32,
    completion_reserve: u32,
    reasoning_reserve: u32,
    llm_timeout: String,
    llm_fixture: String,
    llm_record: String,
    tool_timeout: String,
    max_tool_rounds: u32,
    default_toolsets: Vec<String>,
    agent_dir: String,
    tool_dir: String,
    state_dir: String,
    mcp_servers_file: String,
    tannery: String,
    api: bool,
    api_addr: String,
    log_level: String,
    log_format: String,
    notify: NotifyKeys,
}

#[derive(Deserialize)]
struct NotifyKeys {
    backends: Option<Vec<BackendKeys>>,
}

#[derive(Deserialize)]
struct BackendKeys {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    token: Option<TextOr<SecretKeys>>,
    chat_id: Option<String>,
    from: Option<String>,
    to: Option<String>,
    group_id: Option<String>,
    api_url: Option<String>,
}

/// The files to write, by name. The settings come last, so they never name a file that is missing.
pub fn convert(project: &mut Project) -> Result<Vec<(String, String)>> {
    let config: ConfigFile = project.read("config.yaml", CARRIED)?;
    let tannery = tannery::convert(project, given(&config.tannery))?;
    let servers = servers::convert(project, given(&config.mcp_servers_file))?;
    let recordings =
        fixtures::convert(project, given(&config.llm_fixture), given(&config.llm_record))?;
    let folders = [
        (given(&config.agent_dir), "agents", &["agent.md", "lifecycle.yaml"][..]),
        (tannery.curing_dir.as_deref(), "curings", &["curing.yaml"]),
        (given(&config.tool_dir), "tools", &["skill.yaml", "toolset.yaml"]),
    ];
    let mut definitions = Vec::new();
    for (written, usual, endings) in folders {
        let folder = project.locate(written.unwrap_or(usual));
        if project.path(&folder).is_dir() {
            definitions.extend(endings.iter().map(|ending| format!("{folder}/*.{ending}")));
        } else if written.is_some() {
            project.left_out.push(format!("the folder {folder}, which does not exist"));
        }
    }
    definitions.extend(servers.file);
    definitions.extend(servers.stand_ins.iter().map(|(name, _)| name.clone()));
    let store =
        given(&config.state_dir).map(|folder| format!("{}/currier.redb", project.locate(folder)));
    let settings = json!({
        "definitions": definitions,
        "store": {"path": store},
        "output_dir": ".",
        "api": config.api(project),
        "log": {"level": given(&config.log_level), "format": given(&config.log_format)},
        "providers": {"default": config.provider(project, recordings.played.clone())},
        "defaults": config.defaults(),
        "queues": tannery.queues,
        "webhooks": tannery.webhooks,
        "notify": config.backends(project),
    });
    project.notes.extend([
        "schedules are in UTC, where leather used local time; set `defaults.timezone` to change that".into(),
        "queues are embedded until you set `broker`; items waiting in leather's queues are not moved".into(),
    ]);
    let documents = servers.stand_ins.into_iter().chain([(SETTINGS_FILE.to_owned(), settings)]);
    let documents = documents.map(|(name, content)| (name, writer::document(&content)));
    Ok(recordings.files.into_iter().chain(documents).collect())
}

impl BackendKeys {
    /// A backend that is only half filled in would keep the settings from loading, even if unused.
    fn missing_key(&self) -> Option<&'static str> {
        match self.kind.as_str() {
            "telegram" if secret(self.token.as_ref()).is_none() => Some("`token`"),
            "telegram" if given(&self.chat_id).is_none() => Some("`chat_id`"),
            "signal" if given(&self.from).is_none() => Some("`from`"),
            "signal" if given(&self.to).or(given(&self.group_id)).is_none() => {
                Some("`to` or `group_id`")
            }
            _ => None,
        }
    }
}

impl ConfigFile {
    fn context_window(&self) -> u32 {
        self.max_tokens.filter(|tokens| *tokens > 0).unwrap_or(USUAL_CONTEXT_WINDOW)
    }

    fn provider(&self, project: &mut Project, replay: Option<Value>) -> Value {
        if let Some(mut replay) = replay {
            replay["context_window"] = json!(self.context_window());
            return replay;
        }
        let model = given(&self.model).unwrap_or_else(|| {
            let note = "no model is set, so it is read from the variable LEATHER_MODEL; or write it in `providers.default.model`";
            project.notes.push(note.into());
            "{{env:LEATHER_MODEL}}"
        });
        let api_key = secret(self.llm_api_key.as_ref());
        if api_key.as_ref().is_some_and(|key| !key.contains("{{")) {
            let note =
                "the API key is copied in plain text; consider {{env:NAME}} or {{pass:NAME}}";
            project.notes.push(note.into());
        }
        let endpoint = given(&self.llm_endpoint).unwrap_or(USUAL_ENDPOINT).trim_end_matches('/');
        json!({
            "kind": "openai",
            "base_url": format!("{}/v1", endpoint.trim_end_matches("/v1")),
            "model": model,
            "api_key": api_key,
            "record": given(&self.llm_record).map(|file| fixtures::record_name(project, file)),
            "context_window": self.context_window(),
        })
    }

    fn defaults(&self) -> Value {
        let reserves = [self.completion_reserve, self.reasoning_reserve];
        let reserve = match reserves {
            [None, Some(reasoning)] => Some(reasoning.saturating_add(1024)),
            _ => reserves.into_iter().flatten().reduce(u32::saturating_add),
        };
        json!({
            "temperature": self.temperature.unwrap_or(USUAL_TEMPERATURE),
            "max_output_tokens": reserve.filter(|tokens| (1..self.context_window()).contains(tokens)),
            "tool_rounds": self.max_tool_rounds.filter(|rounds| *rounds > 0),
            "default_toolsets": self.default_toolsets,
            "timeout": given(&self.llm_timeout),
            "tool_timeout": given(&self.tool_timeout),
        })
    }

    fn api(&self, project: &mut Project) -> Value {
        let Some(address) =
            given(&self.api_addr).or((self.api == Some(true)).then_some(USUAL_ADDRESS))
        else {
            return Value::Null;
        };
        // Go reads `:7749` as every interface.
        let listen =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        let is_loopback = listen.starts_with("localhost:")
            || listen.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        if !is_loopback {
            project.notes.push(format!(
                "the API listens on {listen}, so it needs a token: set CURRIER_API_TOKEN"
            ));
        }
        json!({"listen": listen, "token": (!is_loopback).then_some("{{env:CURRIER_API_TOKEN}}")})
    }

    fn backends(&self, project: &mut Project) -> Value {
        let mut backends = json!({});
        for keys in self.notify.iter().flat_map(|notify| notify.backends.iter().flatten()) {
            let token = secret(keys.token.as_ref());
            let url = given(&keys.api_url);
            if let Some(key) = keys.missing_key() {
                let name = &keys.name;
                project
                    .left_out
                    .push(format!("config.yaml: the backend `{name}`, which has no {key}"));
                continue;
            }
            backends[&keys.name] = match keys.kind.as_str() {
                "telegram" => {
                    json!({"type": "telegram", "api_url": url, "token": token, "chat_id": keys.chat_id})
                }
                "signal" => json!({
                    "type": "signal",
                    "api_url": url,
                    "token": token,
                    "from": keys.from,
                    "to": if given(&keys.group_id).is_some() { None } else { given(&keys.to) },
                    "group_id": given(&keys.group_id),
                }),
                kind => {
                    project.left_out.push(format!(
                        "config.yaml: the backend `{}`, of the unknown type `{kind}`",
                        keys.name
                    ));
                    continue;
                }
            };
        }
        backends
    }
}
