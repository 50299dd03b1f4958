//! Lists of MCP tools, and the keys of a service.

use super::project;
use crate::config::Config;

fn load(entry: &str, more: (&str, &str)) -> Result<Config, String> {
    let skill = format!("name: s\ntools:\n  - {entry}");
    let agent = ("a.agent.md", "---\nname: a\nskills: [s]\n---\nHelp.");
    project(&[("s.skill.yaml", &skill), agent, more])
}

const SERVER: (&str, &str) = ("mcp-servers.yaml", "servers: [{name: git, command: /bin/true}]");

#[test]
fn each_listed_tool_gets_the_entrys_terms() {
    let entry = r#"{approval: true, mcp: {server: git, tools: [repo.log, "diff*"]}}"#;
    let config = load(entry, SERVER).unwrap();

    let agent = &config.agents["a"].agent;
    assert_eq!(agent.scope.tools, ["repo_log", "git/diff*"]);
    assert!(agent.tools.values().all(|tool| tool.approval.is_some()));
}

#[test]
fn a_pattern_picks_among_the_commands_that_stand_in() {
    let tool = |name| format!("{{name: {name}, command: {{program: /bin/true}}}}");
    let commands = format!("{{server: git, tools: [{}, {}]}}", tool("diff_a"), tool("log"));
    let commands = ("git.commands.yaml", commands.as_str());

    let config = load(r#"mcp: {server: git, tools: ["diff*"]}"#, commands).unwrap();

    assert_eq!(config.agents["a"].agent.scope.tools, ["diff_a"]);
    let error = load(r#"mcp: {server: git, tools: ["x*"]}"#, commands).err().unwrap();
    assert!(error.contains("`x*` matches no tool of `git`"), "{error}");
}

#[test]
fn a_list_that_cannot_be_meant_is_refused() {
    for (entry, said) in [
        ("{name: t, mcp: {server: git, tools: [a]}}", "cannot stand with `name`"),
        ("{mcp: {server: git, tools: []}}", "at least one tool"),
        ("{mcp: {server: got, tools: [a]}}", "there is no MCP server `got`"),
        ("{mcp: {server: git}}", "s.skill.yaml:3: `name`: is required"),
        (r#"{name: "a*", mcp: {server: git}}"#, "must be up to 64 letters"),
    ] {
        let error = load(entry, SERVER).err().unwrap();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn keys_that_could_not_work_are_refused() {
    let auth = |url| format!("auth: {{token_url: '{url}', client_id: a, client_secret: b}}");
    let good = auth("https://id.invalid/token");
    let url = "url: 'http://mcp.invalid'";
    for (keys, said) in [
        (format!("{url}, {good}, headers: {{Authorization: x}}"), "`headers` cannot"),
        (format!("{url}, {}", auth("id.invalid")), "`token_url`: must be an http"),
        (format!("{url}, auth: {{token_url: 'http://id.invalid'}}"), "client_id"),
        (format!("{url}, auth: null"), "must be a mapping"),
        (format!("{url}, requests_per_minute: 0"), "must be from 1"),
        (format!("command: /bin/true, {good}"), "`auth`: is for a server with `url`"),
    ] {
        let servers = format!("servers: [{{name: s, {keys}}}]");
        let error = project(&[("mcp-servers.yaml", &servers)]).err().unwrap();
        assert!(error.contains(said), "{error}");
    }
}
