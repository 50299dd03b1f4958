//! `currier runs list`, and the filter that `compare` shares with it.

use reqwest::Method;
use serde_json::Value;

use crate::cli::client::Client;
use crate::cli::dlq::age;
use crate::cli::{Result, cell, complain, say};
use crate::run::Status;

#[derive(clap::Args, serde::Serialize)]
pub struct Filter {
    #[arg(long)]
    pub queue: Option<String>,
    #[arg(long)]
    item_id: Option<String>,
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(Status::ALL.iter().map(|status| status.as_str())))]
    status: Option<String>,
    /// Admitted less than this long ago, such as 2h or 7d
    #[arg(long, value_name = "AGE", value_parser = age)]
    newer_than: Option<String>,
    /// Admitted at least this long ago
    #[arg(long, value_name = "AGE", value_parser = age)]
    older_than: Option<String>,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,
    /// The most runs to list; 0 lists all
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

impl Filter {
    /// Hands `take` each record, newest first, up to `limit` unless that is 0. Says whether there
    /// may be more.
    pub async fn each(
        &self,
        client: &Client,
        limit: usize,
        mut take: impl FnMut(&Value) -> Result,
    ) -> Result<bool> {
        let mut cursor = None;
        let mut left = if limit == 0 { usize::MAX } else { limit };
        loop {
            let request = client.request(Method::GET, &["runs"])?.query(self);
            let request = request.query(&[("cursor", &cursor)]).query(&[("limit", left.min(100))]);
            let page = Client::json(request).await?;
            for run in page["runs"].as_array().into_iter().flatten() {
                left = left.saturating_sub(1);
                take(run)?;
            }
            cursor = page["next"].as_str().map(str::to_owned);
            if cursor.is_none() || left == 0 {
                return Ok(cursor.is_some());
            }
        }
    }
}

pub async fn list(client: &Client, Arguments { filter, limit }: Arguments, json: bool) -> Result {
    let row = |[run, status, state, queue, item]: [&str; 5]| {
        say(format_args!("{run:36}  {status:9}  {state:20}  {queue:12}  {item}"))
    };
    if !json {
        row(["RUN", "STATUS", "CHECKPOINT/REASON", "QUEUE", "ITEM"]);
    }
    let print = |run: &Value| {
        let state = if run["reason"].is_null() { "checkpoint" } else { "reason" };
        if json {
            say(run);
        } else {
            row(["run_id", "status", state, "queue", "item_id"]
                .map(|key| cell(&run[key]))
                .each_ref()
                .map(String::as_str));
        }
        Ok(())
    };
    if filter.each(client, limit, print).await? {
        complain("note", "there may be more runs; raise --limit");
    }
    Ok(())
}
