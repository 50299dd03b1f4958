//! Finds and parses the definition files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::agent_file::{self, AgentFile};
use super::agent_keys::AgentKeys;
use super::curing::CuringFile;
use super::mcp::McpFile;
use super::problem::{Findings, Place, Problem};
use super::settings::Settings;
use super::skills::{SkillFile, ToolsetFile};
use super::yaml::{self, At};

#[derive(Default)]
pub struct Files {
    pub agents: Vec<AgentFile>,
    pub lifecycles: Vec<At<AgentKeys>>,
    pub curings: Vec<CuringFile>,
    pub skills: Vec<SkillFile>,
    pub toolsets: Vec<ToolsetFile>,
    pub mcp: Vec<McpFile>,
}

pub fn read(
    folders: &[PathBuf],
    written_at: &Place,
    settings: &Settings,
    findings: &mut Findings,
) -> Files {
    let mut paths = BTreeSet::new();
    for folder in folders {
        findings.check(
            list(folder, settings, &mut paths)
                .map_err(|error| written_at.problem_with("definitions", error)),
        );
    }
    let mut files = Files::default();
    for path in paths {
        findings.check(files.add(&path, settings.limits.definition_bytes));
    }
    files
}

/// Leaves out hidden entries, and the folders that runs write to.
fn list(root: &Path, settings: &Settings, paths: &mut BTreeSet<PathBuf>) -> Result<(), String> {
    let root =
        root.canonicalize().map_err(|error| format!("cannot read {}: {error}", root.display()))?;
    let work_dir = settings.work_dir.canonicalize().ok();
    if work_dir.as_ref().is_some_and(|work_dir| root.starts_with(work_dir)) {
        return Err(format!("{} is inside `work_dir`, which runs can write to", root.display()));
    }
    let state_dir = settings.store_path.parent().and_then(|folder| folder.canonicalize().ok());
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let folder = entry.file_type().is_dir().then(|| entry.path().canonicalize().ok()).flatten();
        let is_written_to = folder.is_some() && (folder == work_dir || folder == state_dir);
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules" || is_written_to)
    };
    for entry in walkdir::WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_wanted)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() => drop(paths.insert(entry.into_path())),
            Ok(_) => {}
            // A dangling link is only a fault when it is named like a definition; reading it says so.
            Err(error) if error.path().is_some_and(Path::is_symlink) => {
                paths.extend(error.path().map(Path::to_owned))
            }
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(())
}

impl Files {
    fn add(&mut self, path: &Path, limit: usize) -> Result<(), Problem> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let text = || yaml::read(path, limit);
        match name.strip_suffix(".yaml").or(name.strip_suffix(".yml")) {
            None if name.ends_with(".agent.md") => {
                self.agents.push(agent_file::parse(path, &text()?)?)
            }
            Some(stem) if stem.ends_with(".lifecycle") => {
                self.lifecycles.push(yaml::parse(path, &text()?)?)
            }
            Some(stem) if stem.ends_with(".curing") => {
                self.curings.push(yaml::parse(path, &text()?)?)
            }
            Some(stem) if stem.ends_with(".skill") => {
                self.skills.push(yaml::parse(path, &text()?)?)
            }
            Some(stem) if stem.ends_with(".toolset") => {
                self.toolsets.push(yaml::parse(path, &text()?)?)
            }
            Some("mcp-servers") => self.mcp.push(yaml::parse(path, &text()?)?),
            _ => {}
        }
        Ok(())
    }
}
