//! Where answers go. `project.tools` stands in for every receiver.

mod broker;
mod choosing;
mod definitions;
mod example;
mod file;
mod http;
mod notify;
mod redeliver;
mod run_command;
mod shaping;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// Replaces the routes of `triage`, and has the model answer with the input itself. The first
/// route is on line 6.
pub fn set_routes(project: &Project, routes: &[&str]) {
    let head = "name: triage\nagent: triage\nqueue: $PROJECT-tickets\nretry_delay: 10ms\noutput:\n";
    let routes: String = routes.iter().map(|route| format!("  - {route}\n")).collect();
    project.write("triage.curing.yaml", &format!("{head}{routes}"));
    project.model.reply_with(|chat| answer(chat.input()));
}

/// An item whose producer waits on `queue`.
pub fn asking(item: &Value, queue: &str) -> Message {
    Message::new(item.to_string()).with(|properties| properties.with_reply_to(queue.into()))
}

/// `name=state` for each of a run's deliveries.
pub fn states(run: &Value) -> Vec<String> {
    let deliveries = run["deliveries"].as_array().unwrap().iter();
    deliveries.map(|one| format!("{}={}", text(&one["name"]), text(&one["state"]))).collect()
}

/// The names in a folder, sorted.
pub fn names_in(project: &Project, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(project.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn with_routes(routes: &[&str]) -> Project {
    let project = Project::embedded().await;
    set_routes(&project, routes);
    project
}

/// Waits until the item's run has deliveries in these states.
async fn wait_for_states(daemon: &Daemon, item_id: &str, expected: &[&str]) -> Value {
    let query = format!("item_id={item_id}");
    let reached =
        async || daemon.api.runs(&query).await.pop().filter(|run| states(run) == expected);
    eventually(&format!("the deliveries of {item_id} to be {expected:?}"), reached).await
}

/// Submits an item, and waits until its run has ended and has nothing pending.
async fn settle(project: &Project, daemon: &Daemon, item: &Value) -> Value {
    project.submit(daemon, item).await;
    let query = format!("item_id={}", text(&item["id"]));
    let is_settled = |run: &Value| {
        ["completed", "dead"].contains(&text(&run["status"]))
            && !states(run).iter().any(|state| state.ends_with("=pending"))
    };
    eventually("a run to settle", async || daemon.api.runs(&query).await.pop().filter(is_settled))
        .await
}

fn with_payload(id: &str, text: &str, payload: Value) -> Value {
    json!({"id": id, "hide": {"text": text}, "payload": payload})
}

/// An item that dies as `hide_unresolved`.
fn doomed(id: &str) -> Value {
    json!({"id": id, "hide_id": "nowhere"})
}

/// Gives `first` once, and 200 from then on.
fn refuse_once(receiver: &Fake, first: Reply) {
    let first = std::cell::Cell::new(Some(first));
    receiver.reply_with(move |_| first.take().unwrap_or(Reply::new(200, "ok")));
}

/// Load can only lengthen a pause, so its least length is safe to assert.
#[track_caller]
fn assert_apart(requests: &[Request], seconds: u64) {
    assert!(requests.len() > 1);
    for pair in requests.windows(2) {
        let pause = pair[1].arrived.duration_since(pair[0].arrived).unwrap();
        assert!(pause >= Duration::from_millis(seconds * 1000 - 10), "only {pause:?} apart");
    }
}
