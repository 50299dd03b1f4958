//! The keys of sleeps, callbacks, children and delays.

use super::*;

const AGENT: (&str, &str) = ("a.agent.md", "---\nname: a\nskills: [s]\n---\nS.");

#[test]
fn a_wait_that_could_not_work_as_written_is_refused() {
    for (keys, fault) in [
        ("agent: aa", "s.skill.yaml:4: `agent`: there is no agent `aa`; did you mean `a`?"),
        ("agent: a\n    sleep: true", "exactly one of"),
        ("sleep: {max: 1d}\n    http: {url: 'http://t/'}", "exactly one of"),
        ("sleep: {maks: 1d}", "unknown key `maks`"),
        ("sleep: true\n    parameters: {type: object}", "has its own `parameters`"),
        ("agent: a\n    callback: true", "needs an `http` or `command` tool"),
        ("agent: a\n    timeout: 1m", "does not limit a wait"),
        ("http: {url: 'http://t/'}\n    callback: true\n    output_file: f", "`output_file`"),
        ("http: {url: 'http://t/'}\n    callback:", "expected true, false or a mapping"),
    ] {
        let errors = project(&[AGENT, ("s.skill.yaml", &tool(keys))]).err().unwrap();
        assert!(errors.contains(fault), "{keys}: {errors}");
    }
    let skill = tool("agent: a");
    for (keys, fault) in [
        ("queue: agent.a", "its children need the queue `agent.a`"),
        ("queue: q\ncollect_size: 2\nnot_before: '{{ due }}'", "cannot stand with `collect_size`"),
    ] {
        let curing = format!("name: c\nagent: a\n{keys}");
        let errors =
            project(&[AGENT, ("s.skill.yaml", &skill), ("c.curing.yaml", &curing)]).err().unwrap();
        assert!(errors.contains(fault), "{keys}: {errors}");
    }
}

#[test]
fn a_budget_in_dollars_needs_prices_for_the_whole_tree() {
    let settings = format!("{SETTINGS}  free: {{base_url: 'http://127.0.0.1:1', model: m}}\n");
    let errors = project(&[
        ("currier.yaml", &settings),
        ("a.agent.md", "---\nname: a\nskills: [s]\nbudget: {usd: 1}\n---\nS."),
        ("b.agent.md", "---\nname: b\nprovider: free\n---\nS."),
        ("s.skill.yaml", &tool("agent: b")),
    ]);
    assert!(errors.err().unwrap().contains("the provider `free` has no `prices`"));
}

#[test]
fn a_tool_that_runs_a_child_reads_of_the_payload_what_any_tool_below_does() {
    let below = "name: below\ntools:\n  - {name: deeper, agent: c}";
    let lowest = "name: lowest\ntools:\n  - {name: get, http: {url: 'http://t/{{ run.payload.org }}/{{ run.id }}'}}";
    let config = project(&[
        AGENT,
        ("b.agent.md", "---\nname: b\nskills: [below]\noutput: {queue: out}\n---\nS."),
        ("c.agent.md", "---\nname: c\nskills: [lowest]\n---\nS."),
        ("s.skill.yaml", &tool("agent: b")),
        ("below.skill.yaml", below),
        ("lowest.skill.yaml", lowest),
    ])
    .unwrap();

    let reads = config.agents["a"].agent.tools["t"].reads_run.as_ref().unwrap();
    assert_eq!(Vec::from_iter(reads.paths.iter().map(|path| path.join("."))), ["payload.org"]);
    assert_eq!(Vec::from_iter(config.curings.keys()), ["agent.b", "agent.c"]);
    assert!(config.curings["agent.b"].routes.is_empty());
}

#[test]
fn callbacks_name_the_public_url_or_else_where_the_api_listens() {
    let url = |api: &str| {
        let settings = format!("{SETTINGS}api: {api}");
        project(&[("currier.yaml", &settings)]).map(|config| config.settings.api.url())
    };
    assert_eq!(url("{}").unwrap(), "http://127.0.0.1:7750");
    assert_eq!(url("{listen: '0.0.0.0:80', token: t}").unwrap(), "http://127.0.0.1:80");
    assert_eq!(url("{public_url: 'https://shop.example/ai/'}").unwrap(), "https://shop.example/ai");
    assert!(url("{public_url: shop.example}").unwrap_err().contains("must be an http://"));
}
