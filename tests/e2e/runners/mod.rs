//! Agents on claude and opencode, with stand-ins. scripts/real-harnesses runs the real programs.

mod brief;
mod discipline;
mod fallback;
mod pacing;
mod quota;
mod reporting;
mod resume;

use serde_json::Value;

use crate::support::*;

const BOTH: [&str; 2] = ["claude", "opencode"];

/// `asked:reason:ran` for each receipt.
pub fn receipts(run: &Value) -> Vec<String> {
    let show =
        |receipt: &Value| ["asked", "reason", "ran"].map(|key| text(&receipt[key])).join(":");
    run["receipts"].as_array().unwrap().iter().map(show).collect()
}

async fn transcript(daemon: &Daemon, run: &Value) -> String {
    daemon.api.get(&run_path(run, "/transcript")).await.expect(200).text()
}

async fn wait_for_event(daemon: &Daemon, run: &Value, kind: &str) {
    let found = async || daemon.api.events(run).await.into_iter().find(|one| one["type"] == kind);
    eventually(kind, found).await;
}
