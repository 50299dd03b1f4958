//! The fuzz target for agent files.

use std::sync::LazyLock;

use super::{project, stored};
use crate::config::internals::{
    AgentKeys, Catalogue, Pipeline, Problem, Skills, StandIns, agent, agent_file, discover, mcp,
    read_settings,
};
use crate::config::{Findings, Settings};
use crate::data::text;

/// What `load` has read by the time that it comes to the agents.
static PROJECT: LazyLock<(Settings, AgentKeys, Skills)> = LazyLock::new(|| {
    let findings = &mut Findings::default();
    let read = read_settings(&project(), findings);
    let (place, file, settings) = read.unwrap_or_else(|| panic!("{findings:?}"));
    let (files, _) = discover::read(&place, &file.defaults, &settings, findings);
    let stand_ins = StandIns::read(&files.commands, findings);
    let servers = mcp::read(&files.mcp, &stand_ins, findings);
    let skills = Skills::read(&files.skills, &files.toolsets, &servers, &stand_ins, findings);
    assert!(findings.errors.is_empty(), "{findings:?}");
    (settings, file.defaults, skills)
});

pub fn agent_file(bytes: &[u8]) {
    let Some(text) = text::decode(bytes) else { return };
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut findings = Findings::default();
    let checked = check(&text, &mut findings);
    findings.check(checked);
    for problem in findings.errors.iter().chain(&findings.warnings) {
        let problem = problem.to_string();
        let Some(rest) = problem.strip_prefix("/agents/a.agent.md:") else { continue };
        let line = rest.split(':').next().and_then(|line| line.parse().ok());
        assert!(line <= Some(text.lines().count() + 1), "past the file's end: {problem}");
    }
}

fn check(text: &str, findings: &mut Findings) -> Result<(), Problem> {
    let (settings, defaults, skills) = &*PROJECT;
    let file = agent_file::parse("/agents/a.agent.md".as_ref(), text)?;
    for prompt in file.turns.iter().map(|turn| &turn.prompt) {
        let written = text.lines().nth(prompt.place.line as usize - 1);
        assert_eq!(written, prompt.lines().next(), "a prompt is not where it is said to be");
    }
    let plan = agent::read(&file, defaults, skills, settings, findings)?;
    assert_eq!(plan.agent.turns.len(), file.turns.len());
    let mut agents = Catalogue::new("agent");
    agents.add(&file.name, stored(&plan))?;
    let mut pipeline = Pipeline::of_curings(&[], &agents, settings, findings);
    pipeline.add_agent(&file, &plan, defaults, findings);
    for plan in pipeline.by_queue.values() {
        stored(plan);
    }
    Ok(())
}
