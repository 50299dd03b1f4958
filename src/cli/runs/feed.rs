//! `runs watch` with no run: the timelines of all runs, as they grow.

use std::collections::HashMap;
use std::io::Write as _;

use futures_util::TryStreamExt as _;
use reqwest::Method;
use serde_json::Value;
use tokio::io::AsyncBufReadExt as _;
use tokio_util::io::StreamReader;

use super::describe;
use crate::cli::client::Client;
use crate::cli::{Failure, Result, cell, complain};
use crate::data::{json, text};
use crate::run::{State, Status};
use crate::system::clock;

const ITEM_ID_BYTES: usize = 40;

/// A state that has been dropped is read again when it is needed.
const MOST_STATES: usize = 1024;

pub async fn watch(client: &Client, queue: Option<String>, as_json: bool) -> Result {
    let request = client.request(Method::GET, &["events"])?.query(&[("queue", &queue)]);
    let bytes = Client::send(request).await?.bytes_stream().map_err(std::io::Error::other);
    let whose = queue.map_or("every queue".into(), |queue| text::line(&queue, 255));
    complain("note", format_args!("following the runs of {whose}"));
    let mut lines = StreamReader::new(bytes).lines();
    let mut timelines = Timelines::default();
    while let Ok(Some(line)) = lines.next_line().await {
        let Some(data) = line.strip_prefix("data:").map(str::trim) else { continue };
        let event: Value = json::parse_trusted(data.as_bytes())?;
        let line = if as_json {
            data.to_owned()
        } else if event["type"] == "missed" {
            let whose = event["run_id"].as_str().unwrap_or("some runs");
            complain(
                "warning",
                format!("events of {whose} are missing: {}", cell(&event["detail"])),
            );
            continue;
        } else {
            timelines.line(client, &event).await
        };
        // Nothing else would end the command once a reader such as `head` has seen enough.
        if writeln!(std::io::stdout(), "{line}").is_err() {
            return Ok(());
        }
    }
    Err(Failure::Other("the daemon has stopped, or closed the stream".into()))
}

/// The states of the runs that are under way, since an event's words depend on those before it.
#[derive(Default)]
struct Timelines(HashMap<String, State>);

impl Timelines {
    async fn line(&mut self, client: &Client, event: &Value) -> String {
        let run_id = cell(&event["run_id"]);
        let seq = event["seq"].as_u64().unwrap_or_default() as usize;
        let mut state = match self.0.remove(&run_id) {
            Some(state) => state,
            None => state_before(client, &run_id, seq).await,
        };
        let at = clock::timestamp(event["at"].as_u64().unwrap_or_default());
        let item_id = text::line(event["item_id"].as_str().unwrap_or_default(), ITEM_ID_BYTES);
        let queue = cell(&event["queue"]);
        let line =
            format!("{at:.3}  {run_id}  {queue}  {item_id}  {}", describe(event, &mut state));
        if self.0.len() >= MOST_STATES {
            self.0.clear();
        }
        if matches!(state.status, Status::Queued | Status::Running) {
            self.0.insert(run_id, state);
        }
        line
    }
}

/// A run that has expired meanwhile only gets plainer words.
async fn state_before(client: &Client, run_id: &str, seq: usize) -> State {
    let mut state = State::default();
    if seq > 1
        && let Ok(journal) = client.get(&["runs", run_id, "events"]).await
    {
        for earlier in journal["events"].as_array().into_iter().flatten().take(seq - 1) {
            describe(earlier, &mut state);
        }
    }
    state
}
