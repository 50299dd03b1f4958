//! `currier runs list`.

use reqwest::Method;

use crate::cli::client::Client;
use crate::cli::{Result, cell, complain, say};
use crate::run::Status;

#[derive(clap::Args)]
pub struct Filter {
    #[arg(long)]
    queue: Option<String>,
    #[arg(long)]
    item_id: Option<String>,
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(Status::ALL.iter().map(|status| status.as_str())))]
    status: Option<String>,
    /// The most runs to list; 0 lists all
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

pub async fn list(client: &Client, filter: Filter, json: bool) -> Result {
    let row = |[run, status, state, queue, item]: [&str; 5]| {
        say(format_args!("{run:36}  {status:9}  {state:20}  {queue:12}  {item}"))
    };
    if !json {
        row(["RUN", "STATUS", "CHECKPOINT/REASON", "QUEUE", "ITEM"]);
    }
    let mut cursor = None;
    let mut left = if filter.limit == 0 { usize::MAX } else { filter.limit };
    loop {
        let query = [
            ("queue", &filter.queue),
            ("item_id", &filter.item_id),
            ("status", &filter.status),
            ("cursor", &cursor),
        ];
        let page = Client::json(
            client
                .request(Method::GET, &["runs"])?
                .query(&query)
                .query(&[("limit", left.min(100))]),
        )
        .await?;
        for run in page["runs"].as_array().into_iter().flatten() {
            left = left.saturating_sub(1);
            let state = if run["reason"].is_null() { "checkpoint" } else { "reason" };
            if json {
                say(run);
            } else {
                row(["run_id", "status", state, "queue", "item_id"]
                    .map(|key| cell(&run[key]))
                    .each_ref()
                    .map(String::as_str));
            }
        }
        cursor = page["next"].as_str().map(str::to_owned);
        if cursor.is_some() && left == 0 {
            complain("note", "there may be more runs; raise --limit");
        }
        if cursor.is_none() || left == 0 {
            return Ok(());
        }
    }
}
