//! `currier validate`.

use std::path::Path;

use super::{Result, complain, load, say};

pub fn main(path: &Path) -> Result {
    let (config, findings) = load(path)?;
    findings
        .warnings
        .iter()
        .chain(&findings.absent)
        .for_each(|warning| complain("warning", warning));
    if config.curings.is_empty() {
        complain("warning", "no *.curing.yaml file was found, so `serve` would read no queue");
    }
    for (queue, plan) in &config.curings {
        let routes: Vec<_> =
            plan.routes.iter().map(|route| format!(" -> {}", route.name)).collect();
        say(format_args!("queue:{queue} -> agent {}{}", plan.agent.name, routes.join(",")));
    }
    say(format_args!("ok: {} agent(s), {} curing(s)", config.agents.len(), config.curings.len()));
    Ok(())
}
