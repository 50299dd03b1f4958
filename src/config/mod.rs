//! Settings and definition files, checked once into types that cannot be wrong.

mod agent;
mod agent_file;
mod agent_keys;
mod api;
mod approval;
mod broker;
mod catalogue;
mod command;
mod condition;
mod curing;
mod describe;
mod discover;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json_template;
mod lifecycle;
mod mcp;
mod notify;
mod options;
mod pass;
mod paths;
mod pipeline;
mod plan;
mod problem;
mod protection;
mod provider;
mod route;
mod runner;
mod sandbox;
mod schedule;
mod schema;
mod scrub;
mod search;
mod secret;
mod settings;
mod skills;
mod stand_in;
mod store;
mod template;
mod template_values;
#[cfg(test)]
pub mod tests;
mod tool;
mod traces;
mod values;
mod webhook;
mod workplaces;
mod yaml;
mod yaml_json;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::api::ApiSettings;
pub use self::broker::{BrokerSettings, QueueType};
pub use self::condition::{Condition, ROUTE_VARIABLES};
pub use self::describe::{FILE_KINDS, file_schema};
pub use self::discover::is_definition;
pub use self::mcp::{McpServer, McpTransport};
pub use self::notify::Backend;
pub use self::pass::allow_pass;
pub use self::paths::find_program;
pub use self::plan::*;
pub use self::problem::Findings;
pub use self::provider::{
    EmptyContent, Form, Prices, Protocol, ProviderSettings, Quirks, Retry, ServerSettings, Source,
};
pub use self::runner::RunnerSettings;
pub use self::schedule::{Calendar, Schedule};
pub use self::schema::Schema;
pub use self::search::split_ending;
pub use self::secret::{SecretText, Secrets, secret_reference};
pub use self::settings::{LogFormat, LogLevel, LogSettings, Settings};
pub use self::store::PostgresSettings;
pub use self::template::{Field, Prompt};
pub use self::traces::TraceSettings;
pub use self::values::Span;
pub use self::webhook::{Webhook, WebhookRoute};
pub use self::yaml::{At, TextOr, read as read_text, read_yaml};

use self::catalogue::Catalogue;
use self::pipeline::Pipeline;
use self::problem::Place;
use self::settings::SettingsFile;
use crate::data::limits::Limits;
use crate::data::text;
use crate::sandbox::Protected;

#[derive(Clone)]
pub struct Config {
    pub settings: Settings,
    /// By the queue that each reads.
    pub curings: BTreeMap<String, Plan>,
    /// Each agent's plan for running by itself.
    pub agents: BTreeMap<String, Plan>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub schedules: Vec<Schedule>,
    pub webhooks: Vec<Webhook>,
    pub protected: Protected,
}

/// Reads the settings alone, for commands that only talk to a daemon or its store.
pub fn load_settings(path: &Path, findings: &mut Findings) -> Option<Settings> {
    read_settings(path, findings).map(|(_, _, settings)| settings)
}

/// `None` when `findings` has errors. Each stage runs only on a clean last one, so that one fault
/// is not reported again through everything that refers to it.
pub fn load(path: &Path, findings: &mut Findings) -> Option<Config> {
    let clean = |findings: &Findings| findings.errors.is_empty().then_some(());
    let (place, file, settings) = read_settings(path, findings)?;
    let written_at = file.definitions.as_ref().map_or(&place, |folders| &folders.place);
    let (files, mut protected) = discover::read(written_at, &file.defaults, &settings, findings);
    clean(findings)?;
    let stand_ins = stand_in::StandIns::read(&files.commands, findings);
    let mcp_servers = mcp::read(&files.mcp, &stand_ins, findings);
    clean(findings)?;
    let skills =
        skills::Skills::read(&files.skills, &files.toolsets, &mcp_servers, &stand_ins, findings);
    let agent_files = lifecycle::apply(files.agents, &files.lifecycles, findings);
    clean(findings)?;
    let mut agents = Catalogue::new("agent");
    for (_, agent) in agent_files.iter() {
        let plan = agent::read(agent, &file.defaults, &skills, &settings, findings);
        findings.check(plan.and_then(|plan| agents.add(&agent.name, plan)));
    }
    clean(findings)?;
    let mut pipeline = Pipeline::of_curings(&files.curings, &agents, &settings, findings);
    clean(findings)?;
    for ((_, agent), (_, plan)) in agent_files.iter().zip(agents.iter()) {
        pipeline.add_agent(agent, plan, &file.defaults, findings);
    }
    pipeline.resolve_prefixes(&files.curings);
    let Pipeline { by_queue: curings, schedules } = pipeline;
    let webhooks = webhook::read_all(&file.webhooks, &curings, findings);
    clean(findings)?;
    for (queue, keys) in file.queues.iter().filter(|(queue, _)| !curings.contains_key(*queue)) {
        let hint = text::suggestion(queue, curings.keys().map(String::as_str));
        findings
            .warnings
            .push(keys.place.problem_with("queues", format!("no curing reads `{queue}`{hint}")));
    }
    let agents = agents.into_map();
    let mcp_servers = mcp_servers.into_map();
    protection::add_state_and_secrets(&mut protected, &settings, findings);
    protection::add_code(&mut protected, &settings, &agents, &mcp_servers);
    if let Some(obstacle) = protected.obstacle_in(&settings.work_dir) {
        let message = format!(
            "it holds {}, so programs can create no file directly in it; give it a folder of its own",
            obstacle.display()
        );
        findings.warnings.push(place.problem_with("work_dir", message));
    }
    findings.drop_repeats();
    Some(Config { settings, curings, agents, mcp_servers, schedules, webhooks, protected })
}

fn read_settings(path: &Path, findings: &mut Findings) -> Option<(Place, SettingsFile, Settings)> {
    let place = Place::of_file(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let text = findings.check(yaml::read(&place.file, Limits::default().definition_bytes))?;
    let file: SettingsFile = findings.check(yaml::parse(&place.file, &text))?;
    let settings = file.read(&place, crate::data::digest::of(text.as_bytes()), findings);
    let settings = findings.check(settings).filter(|_| findings.errors.is_empty())?;
    Some((place, file, settings))
}
