//! `currier submit`.

use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::json;

use super::client::{Client, with_client};
use super::input::{self, Variables};
use super::{Failure, Result, hide, say};
use crate::digest;

#[derive(clap::Args)]
pub struct Arguments {
    queue: String,
    /// Each file becomes one item's hide; `-` is standard input
    #[arg(group = "input")]
    files: Vec<PathBuf>,
    /// The hide, given in place
    #[arg(long, group = "input")]
    text: Option<String>,
    /// A hide that is already stored
    #[arg(long, group = "input")]
    hide_id: Option<String>,
    /// The item's id [default: derived from the content, so submitting twice runs once]
    #[arg(long)]
    id: Option<String>,
    /// Items that share it form one conversation
    #[arg(long)]
    conversation_id: Option<String>,
    #[command(flatten)]
    variables: Variables,
    /// Print one JSON object for each item
    #[arg(long)]
    json: bool,
}

pub async fn main(config: &Path, arguments: Arguments) -> Result {
    let Arguments { queue, mut files, text, hide_id, id, conversation_id, variables, json } =
        arguments;
    let payload = variables.into_payload();
    if id.is_some() && files.len() > 1 {
        return Err(Failure::Usage("--id names one item, but there are several files".into()));
    }
    if files.is_empty() && text.is_none() && hide_id.is_none() && payload.is_empty() {
        if std::io::stdin().is_terminal() {
            return Err(Failure::Usage("give a file, --text, --hide-id or --var".into()));
        }
        files.push("-".into());
    }
    with_client(config, async |client| {
        let submit = async |hide_id: Option<String>| {
            let mut item =
                json!({"hide_id": hide_id, "payload": payload, "conversation_id": conversation_id});
            // In a conversation, saying "yes" twice is two messages.
            let derived = || match conversation_id {
                Some(_) => crate::item::mint_id(),
                None => format!("item_{}", &digest::of_json(item.clone())[..32]),
            };
            item["id"] = id.clone().unwrap_or_else(derived).into();
            let accepted = Client::json(
                client.request(Method::POST, &["queues", &queue, "items"])?.json(&item),
            )
            .await?;
            say(if json {
                accepted.to_string()
            } else {
                accepted["id"].as_str().unwrap_or_default().to_owned()
            });
            Ok(())
        };
        for file in &files {
            submit(Some(hide::put(client, None, None, input::open(file).await?).await?)).await?;
        }
        match text {
            Some(text) => {
                submit(Some(hide::put(client, None, None, input::of_text(text)).await?)).await
            }
            None if files.is_empty() => submit(hide_id).await,
            None => Ok(()),
        }
    })
    .await
}
