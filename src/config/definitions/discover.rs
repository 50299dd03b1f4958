//! Finds and parses the definition files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::agent_file::{self, AgentFile};
use super::agent_keys::{AgentKeys, Script};
use super::command::CommandKeys;
use super::curing::CuringFile;
use super::mcp::McpFile;
use super::search::Search;
use super::skills::{SkillFile, ToolsetFile};
use super::stand_in::CommandsFile;
use super::tool::ToolKeys;
use super::workplaces::Workplaces;
use crate::config::settings::Settings;
use crate::config::settings::workplace::{Workplace, WorkplaceKind};
use crate::config::syntax::{At, FileKind, Findings, Place, Problem, TextOr, is_case_file, yaml};
use crate::sandbox::Protected;

#[derive(Default)]
pub struct Files {
    pub agents: Vec<AgentFile>,
    pub lifecycles: Vec<At<AgentKeys>>,
    pub curings: Vec<CuringFile>,
    pub skills: Vec<SkillFile>,
    pub toolsets: Vec<ToolsetFile>,
    pub mcp: Vec<McpFile>,
    pub commands: Vec<CommandsFile>,
    pub cases: Vec<PathBuf>,
}

/// Also returns which of the searched places programs may write to.
pub fn read(
    written_at: &Place,
    defaults: &AgentKeys,
    settings: &Settings,
    findings: &mut Findings,
) -> (Files, Protected) {
    let mut search = Search::new(settings);
    for entry in &settings.definitions {
        findings.check(
            search.add(entry).map_err(|error| written_at.problem_with("definitions", error)),
        );
    }
    let mut named = script_workplaces(defaults);
    named.extend(settings.runners.workplaces.iter().cloned());
    let mut parsed = BTreeMap::new();
    let mut cases = Vec::new();
    loop {
        for path in std::mem::take(&mut search.files) {
            if is_case_file(&path) {
                cases.push(path);
                continue;
            }
            let Some(definition) = parse(&path, &search, settings) else { continue };
            if let Ok(definition) = &definition {
                named.extend(definition.workplaces(&path, settings));
            }
            parsed.insert(path, definition);
        }
        let mut links = std::mem::take(&mut search.links);
        let workplaces = Workplaces::new(&search, settings, &named);
        links.retain(|link| !workplaces.holds(link));
        if links.is_empty() {
            break;
        }
        for link in links {
            search.follow(&link);
        }
    }

    let workplaces = Workplaces::new(&search, settings, &named);
    for (_, cause) in search.failures.iter().filter(|(path, _)| !workplaces.holds(path)) {
        findings.errors.push(written_at.problem_with("definitions", cause));
    }
    cases.retain(|path| !workplaces.holds(path));
    let mut files = Files { cases, ..Files::default() };
    let mut loaded = Vec::new();
    for (path, definition) in parsed {
        if workplaces.admits(&path, findings)
            && let Some(definition) = findings.check(definition)
        {
            files.add(definition);
            loaded.push(path);
        }
    }
    (files, workplaces.protect(&loaded, findings))
}

/// `None` for a file that is no definition.
fn parse(path: &Path, search: &Search, settings: &Settings) -> Option<Result<Definition, Problem>> {
    let limit = settings.limits.definition_bytes;
    let servers = || search.roots.contains(path).then(|| Definition::servers(path, limit))?;
    Definition::parse(path, limit).or_else(servers)
}

fn script_workplaces(keys: &AgentKeys) -> Vec<Workplace> {
    let goal = keys.goal.as_ref().and_then(|goal| goal.command.as_ref());
    let workplaces = |script: &Script| match &script.value {
        TextOr::Keys(command) => command.workplaces(),
        TextOr::Text(_) => Vec::new(),
    };
    goal.into_iter().chain(&keys.prepare).flat_map(workplaces).collect()
}

fn tool_workplaces(tools: &[ToolKeys]) -> Vec<Workplace> {
    tools.iter().flat_map(|tool| &tool.command).flat_map(CommandKeys::workplaces).collect()
}

enum Definition {
    Agent(Box<AgentFile>),
    Lifecycle(Box<At<AgentKeys>>),
    Curing(Box<CuringFile>),
    Skill(SkillFile),
    Toolset(ToolsetFile),
    Mcp(McpFile),
    Commands(CommandsFile),
}

impl Definition {
    /// An agent's keys, or those of a lifecycle file and of each of its instances.
    fn agent_keys(&self) -> Vec<&AgentKeys> {
        match self {
            Self::Agent(agent) => vec![&agent.keys],
            Self::Lifecycle(keys) => {
                let instances = keys.instances.iter().flat_map(|instances| instances.iter());
                instances.chain([&**keys]).map(|keys| &keys.value).collect()
            }
            _ => Vec::new(),
        }
    }

    fn workplaces(&self, path: &Path, settings: &Settings) -> Vec<Workplace> {
        let mut workplaces = match self {
            Self::Skill(skill) => tool_workplaces(&skill.tools),
            Self::Commands(commands) => tool_workplaces(&commands.tools),
            Self::Mcp(servers) => servers.workplaces(),
            _ => self.agent_keys().into_iter().flat_map(script_workplaces).collect(),
        };
        let outputs = match self {
            Self::Curing(curing) => vec![&curing.output],
            _ => self.agent_keys().into_iter().map(|keys| &keys.output).collect(),
        };
        let routes = outputs.into_iter().flatten().flat_map(|output| &output.0);
        for folder in routes.filter_map(|route| route.output_folder(settings)) {
            workplaces.push(Workplace::new(folder, &Place::of_file(path), WorkplaceKind::Output));
        }
        workplaces
    }

    /// `None` for a file of another kind.
    fn parse(path: &Path, limit: usize) -> Option<Result<Self, Problem>> {
        let kind = FileKind::of(&path.file_name()?.to_string_lossy())?;
        Some(yaml::read(path, limit).and_then(|text| Self::parse_as(kind, path, &text)))
    }

    fn parse_as(kind: FileKind, path: &Path, text: &str) -> Result<Self, Problem> {
        Ok(match kind {
            FileKind::Agent => Self::Agent(Box::new(agent_file::parse(path, text)?)),
            FileKind::Lifecycle => Self::Lifecycle(Box::new(yaml::parse(path, text)?)),
            FileKind::Curing => Self::Curing(Box::new(yaml::parse(path, text)?)),
            FileKind::Skill => Self::Skill(yaml::parse(path, text)?),
            FileKind::Toolset => Self::Toolset(yaml::parse(path, text)?),
            FileKind::Commands => Self::Commands(yaml::parse(path, text)?),
            FileKind::McpServers => Self::Mcp(yaml::parse(path, text)?),
        })
    }

    /// leather lets the file of MCP servers have any name, so one that is listed is told by its key.
    fn servers(path: &Path, limit: usize) -> Option<Result<Self, Problem>> {
        let text = yaml::read(path, limit).ok()?;
        let has_servers = text.lines().any(|line| line.starts_with("servers:"));
        has_servers.then(|| yaml::parse(path, &text).map(Self::Mcp))
    }
}

impl Files {
    fn add(&mut self, definition: Definition) {
        match definition {
            Definition::Agent(file) => self.agents.push(*file),
            Definition::Lifecycle(file) => self.lifecycles.push(*file),
            Definition::Curing(file) => self.curings.push(*file),
            Definition::Skill(file) => self.skills.push(file),
            Definition::Toolset(file) => self.toolsets.push(file),
            Definition::Mcp(file) => self.mcp.push(file),
            Definition::Commands(file) => self.commands.push(file),
        }
    }
}
