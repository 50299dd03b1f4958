//! `currier.yaml`: what belongs to this machine rather than to an agent.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::agent_keys::AgentKeys;
use super::api::{ApiKeys, ApiSettings, MetricsKeys};
use super::broker::{BrokerKeys, BrokerSettings};
use super::notify::{self, Backend, BackendKeys};
use super::paths::read_path;
use super::problem::{Findings, Place, Problem};
use super::provider::{self, ProviderKeys, ProviderSettings};
use super::runner::{Runners, RunnersKeys};
use super::store::{PostgresSettings, Retention, RetentionKeys, StoreKeys};
use super::traces::{TraceKeys, TraceSettings};
use super::values::{Bytes, Span, Within};
use super::webhook::WebhookKeys;
use super::yaml::{At, OneOrMany, not_null};
use crate::data::limits::Limits;

const DEFAULT_CONCURRENCY: usize = 4;

#[derive(Debug, Clone)]
pub struct Settings {
    pub file: PathBuf,
    /// Of the file's text.
    pub digest: String,
    /// Folders and files.
    pub definitions: Vec<PathBuf>,
    /// Also says where state is kept on this machine when the store is PostgreSQL.
    pub store_path: PathBuf,
    pub postgres: Option<PostgresSettings>,
    /// Where child processes start and tools write their files.
    pub work_dir: PathBuf,
    /// Holds the folder of each run on a harness.
    pub runs_dir: PathBuf,
    /// Where the relative paths of file routes start, if not at their own definition.
    pub output_dir: Option<PathBuf>,
    pub broker: Option<BrokerSettings>,
    pub api: ApiSettings,
    pub metrics_listen: Option<SocketAddr>,
    pub traces: Option<TraceSettings>,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub runners: Runners,
    pub notify: BTreeMap<String, Backend>,
    queues: BTreeMap<String, QueueKeys>,
    pub retention: Retention,
    /// With less free on redb's disk, intake pauses.
    pub min_free_bytes: u64,
    /// `None` lets a `once` call outlast the usual drain.
    pub drain_timeout: Option<Duration>,
    pub limits: Limits,
    pub log: LogSettings,
}

impl Settings {
    pub fn concurrency(&self, queue: &str) -> usize {
        self.queues
            .get(queue)
            .and_then(|keys| keys.concurrency)
            .map_or(DEFAULT_CONCURRENCY, |slots| slots.0 as usize)
    }

    /// How many items may wait before webhooks are turned away.
    pub fn max_depth(&self, queue: &str) -> Option<u64> {
        Some(self.queues.get(queue)?.max_depth?.0.into())
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsFile {
    pub definitions: Option<At<OneOrMany<PathBuf>>>,
    #[serde(default)]
    store: StoreKeys,
    work_dir: Option<At<String>>,
    runs_dir: Option<At<String>>,
    output_dir: Option<At<String>>,
    #[serde(default, deserialize_with = "not_null")]
    broker: Option<BrokerKeys>,
    #[serde(default)]
    api: ApiKeys,
    metrics: Option<MetricsKeys>,
    traces: Option<TraceKeys>,
    #[serde(default)]
    pub defaults: AgentKeys,
    providers: Option<BTreeMap<String, At<ProviderKeys>>>,
    #[serde(default)]
    runners: RunnersKeys,
    #[serde(default)]
    pub queues: BTreeMap<String, At<QueueKeys>>,
    #[serde(default)]
    notify: BTreeMap<String, At<BackendKeys>>,
    #[serde(default)]
    pub webhooks: BTreeMap<String, At<WebhookKeys>>,
    #[serde(default)]
    retention: RetentionKeys,
    drain_timeout: Option<Span>,
    #[serde(default)]
    limits: LimitKeys,
    #[serde(default)]
    log: LogSettings,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueKeys {
    concurrency: Option<Within<1, 1_000_000>>,
    max_depth: Option<Within<1, 1_000_000_000>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LimitKeys {
    item_bytes: Option<Bytes>,
    hide_bytes: Option<Bytes>,
    /// The minimum leaves room for the ids that currier makes; AMQP sets the maximum.
    id_bytes: Option<Within<80, 255>>,
    json_depth: Option<Within<4, 256>>,
    model_reply_bytes: Option<Bytes>,
    tool_result_bytes: Option<Bytes>,
    definition_bytes: Option<Bytes>,
    outbox_bytes: Option<Bytes>,
}

impl SettingsFile {
    pub fn read(
        &self,
        file: &Place,
        digest: String,
        findings: &mut Findings,
    ) -> Result<Settings, Problem> {
        self.defaults.refuse_lifecycle_keys()?;
        let store_path = self.store.read_path(file, findings);
        let work_dir = read_path("work_dir", self.work_dir.as_ref(), findings)
            .unwrap_or_else(|| store_path.parent().unwrap_or(Path::new("/")).join("work"));
        let runs_dir = read_path("runs_dir", self.runs_dir.as_ref(), findings)
            .unwrap_or_else(|| store_path.with_extension("runs"));
        if let Some(written) = &self.runs_dir
            && work_dir.starts_with(&runs_dir)
        {
            let message = "is hidden from programs, so it cannot hold `work_dir`";
            return Err(written.place.problem_with("runs_dir", message));
        }
        let runners = self.runners.read(findings)?;
        if self.providers.is_none() && runners.enabled.is_empty() {
            return Err(file.at(1).problem_with(
                "providers",
                "is missing; agents need a provider or one of `runners`",
            ));
        }
        Ok(Settings {
            definitions: match &self.definitions {
                Some(folders) => {
                    folders.0.iter().map(|folder| file.folder().join(folder)).collect()
                }
                None => vec![file.folder().to_owned()],
            },
            runners,
            providers: provider::read_all(
                self.providers.as_ref().unwrap_or(&BTreeMap::new()),
                findings,
            )?,
            file: file.file.to_path_buf(),
            digest,
            retention: self.retention.read(),
            min_free_bytes: self.store.min_free_bytes(),
            store_path,
            postgres: self.store.read_postgres(findings)?,
            work_dir,
            runs_dir,
            broker: self.broker.as_ref().map(|broker| broker.read(findings)).transpose()?,
            api: self.api.read(file, findings)?,
            metrics_listen: self.metrics.as_ref().map(|keys| keys.read(findings)).transpose()?,
            traces: self.traces.as_ref().map(|keys| keys.read(findings)).transpose()?,
            output_dir: read_path("output_dir", self.output_dir.as_ref(), findings),
            notify: self
                .notify
                .iter()
                .map(|(name, keys)| Ok((name.clone(), notify::read(keys, findings)?)))
                .collect::<Result<_, _>>()?,
            queues: self
                .queues
                .iter()
                .map(|(name, keys)| (name.clone(), keys.value.clone()))
                .collect(),
            drain_timeout: self.drain_timeout.map(|span| span.0),
            limits: self.limits.read(),
            log: self.log,
        })
    }
}

impl LimitKeys {
    fn read(&self) -> Limits {
        let usual = Limits::default();
        let or = |written: Option<Bytes>, usual: usize| written.map_or(usual, |bytes| bytes.0);
        Limits {
            item_bytes: or(self.item_bytes, usual.item_bytes),
            hide_bytes: or(self.hide_bytes, usual.hide_bytes),
            id_bytes: self.id_bytes.map_or(usual.id_bytes, |bytes| bytes.0 as usize),
            json_depth: self.json_depth.map_or(usual.json_depth, |depth| depth.0 as usize),
            model_reply_bytes: or(self.model_reply_bytes, usual.model_reply_bytes),
            tool_result_bytes: or(self.tool_result_bytes, usual.tool_result_bytes),
            definition_bytes: or(self.definition_bytes, usual.definition_bytes),
            outbox_bytes: or(self.outbox_bytes, usual.outbox_bytes),
        }
    }
}
