//! A run as a timeline: `runs show` and `runs watch`.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use crate::cli::client::Client;
use crate::cli::{Failure, Result, cell, printable, say};
use crate::data::text;
use crate::run::Status;
use crate::system::clock;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
const GIST_BYTES: usize = 160;

const HEADINGS: [&str; 10] = [
    "run_id",
    "queue",
    "item_id",
    "status",
    "checkpoint",
    "stop_reason",
    "reason",
    "detail",
    "waiting_for_provider",
    "attempts",
];

pub async fn show(client: &Client, run_id: &str, json: bool) -> Result {
    let run = client.get(&["runs", run_id]).await?;
    if json {
        say(run);
        return Ok(());
    }
    print_summary(&run);
    say("");
    Timeline::default().print_more(client, run_id, false).await?;
    print_answer(&run);
    Ok(())
}

pub async fn watch(client: &Client, run_id: &str, json: bool) -> Result {
    let mut timeline = Timeline::default();
    loop {
        // The record comes first, so that the events of an ending are never missed.
        let run = client.get(&["runs", run_id]).await?;
        timeline.print_more(client, run_id, json).await?;
        match run["status"].as_str().and_then(Status::named) {
            Some(Status::Completed) if json => return Ok(()),
            Some(Status::Completed) => {
                print_answer(&run);
                return Ok(());
            }
            Some(status) if status.has_ended() => {
                return Err(Failure::Other(format!("the run is {}", status.as_str())));
            }
            _ if !client.is_daemon => {
                return Err(Failure::Other(
                    "no daemon is running, so the run stays as it is".into(),
                ));
            }
            _ => tokio::time::sleep(WATCH_INTERVAL).await,
        }
    }
}

fn print_summary(run: &Value) {
    let line = |label: &str, value: &str| say(format_args!("{label:12} {value}"));
    HEADINGS
        .into_iter()
        .filter(|key| !run[key].is_null())
        .for_each(|key| line(key, &cell(&run[key])));
    line("tokens", &spending(&run["usage"]));
    if !run["route"].is_null() {
        line("route", &fields(&run["route"], &["ran", "model"], "  "));
    }
    for call in run["pending_calls"].as_array().into_iter().flatten() {
        line(
            "pending",
            &fields(call, &["call_id", "tool", "state", "deadline", "arguments"], "  "),
        );
        if call["idempotency_key"].is_string() {
            line("", &format!("idempotency key {}", cell(&call["idempotency_key"])));
        }
    }
    for (key, label, names) in [
        ("receipts", "receipt", &["asked", "reason", "detail", "ran"][..]),
        ("deliveries", "delivery", &["name", "state", "error"]),
    ] {
        run[key]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|entry| line(label, &fields(entry, names, "  ")));
    }
}

fn print_answer(run: &Value) {
    run["output"].as_str().inspect(|output| say(format_args!("\n{}", printable(output))));
}

#[derive(Default)]
struct Timeline {
    printed: usize,
    has_started: bool,
}

impl Timeline {
    async fn print_more(&mut self, client: &Client, run_id: &str, json: bool) -> Result {
        let request = client.request(Method::GET, &["runs", run_id, "events"])?;
        let page = Client::json(request.query(&[("after", self.printed)])).await?;
        for event in page["events"].as_array().into_iter().flatten() {
            self.printed += 1;
            if json {
                say(event);
                continue;
            }
            let mut words = describe(event);
            if event["type"] == "started" && std::mem::replace(&mut self.has_started, true) {
                words = words.replacen("started", "resumed", 1);
            }
            let at = clock::timestamp(event["at"].as_u64().unwrap_or_default());
            say(format_args!("{:>4}  {at:.3}  {words}", cell(&event["seq"])));
        }
        Ok(())
    }
}

fn fields(value: &Value, names: &[&str], separator: &str) -> String {
    let given = names
        .iter()
        .map(|name| value.pointer(&format!("/{name}")).unwrap_or(&Value::Null))
        .filter(|field| !field.is_null() && *field != "");
    given.map(cell).collect::<Vec<_>>().join(separator)
}

fn spending(usage: &Value) -> String {
    let cost =
        usage["cost_usd"].as_f64().filter(|cost| *cost > 0.0).map(|cost| format!(", ${cost:.4}"));
    format!(
        "{} in, {} out{}",
        usage["input_tokens"],
        usage["output_tokens"],
        cost.unwrap_or_default()
    )
}

/// An event's type, and the gist of it.
pub fn describe(event: &Value) -> String {
    let kind = event["type"].as_str().unwrap_or_default();
    let of = |names: &[&str]| fields(event, names, ": ");
    let moment = |name: &str| {
        event[name]
            .as_u64()
            .map(|at| format!("until {:.0}", clock::timestamp(at)))
            .unwrap_or_default()
    };
    let gist = match kind {
        "awaiting_tools" => {
            let calls = event["reply"]["calls"].as_array().into_iter().flatten();
            calls
                .map(|call| fields(call, &["name", "arguments"], " "))
                .collect::<Vec<_>>()
                .join(", ")
        }
        "model_called" => {
            format!("call {} to {}", event["call"], fields(event, &["provider", "model"], "/"))
        }
        "turn_opened" => format!(
            "turn {}  {}",
            event["turn"].as_u64().unwrap_or_default() + 1,
            fields(event, &["prompt", "system"], "  system: ")
        ),
        "started" => format!("on daemon {}", text::tail(&cell(&event["owner"]), 8)),
        "retry_scheduled" => moment("until"),
        "approval_asked" => moment("deadline"),
        "approval_denied" if event["timed_out"] == true => "the deadline passed".into(),
        "model_replied" => of(&["reply/text"]),
        "window_learned" => format!("{} tokens", event["tokens"]),
        "member_joined" => of(&["item/id"]),
        "forked" => of(&["fork/from"]),
        "group_opened" => of(&["key", "size"]),
        "tool_finished" => of(&["tool", "outcome", "result/text"]),
        "runner_fell_back" => of(&["asked", "reason", "detail"]),
        _ => of(&[
            "text", "effect", "runner", "tool", "hook", "to", "flaw", "reason", "cause", "detail",
            "error", "message",
        ]),
    };
    let usage =
        [&event["reply"]["usage"], &event["usage"]].into_iter().find(|usage| !usage.is_null());
    let spent = usage.map(|usage| format!("  [{}]", spending(usage))).unwrap_or_default();
    format!("{kind:16} {}{spent}", text::line(&gist, GIST_BYTES)).trim_end().to_owned()
}
