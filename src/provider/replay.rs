//! Recording replies, and playing them back without a model.
//!
//! A reply is filed under what the model was asked, not under its place in the file. So playback
//! does not depend on the order of runs, and gives the same reply after a restart. Only replies that
//! name no request, such as those converted from leather's fixtures, are played in their order.

use std::collections::HashMap;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use super::fault::{Fault, Kind};
use crate::config::Model;
use crate::data::{digest, json, text};
use crate::run::{Message, Reply, Request};
use crate::system::lock::lock;

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    reply: Reply,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window: Option<ToldWindow>,
}

/// The window that the server told, which shapes the prompts.
#[derive(Serialize, Deserialize)]
struct ToldWindow {
    /// As the agent names it.
    model: Option<String>,
    tokens: u32,
}

#[derive(Default)]
struct Contents {
    replies: HashMap<String, Reply>,
    in_order: Vec<Reply>,
    windows: HashMap<Option<String>, u32>,
}

/// Leaves out what tools returned, which tends to hold times and ids that differ in every run.
fn key(request: &Request) -> String {
    let messages = request.messages.iter().map(|message| match message {
        Message::User(text, files) if files.is_empty() => json!(text),
        Message::User(text, files) => {
            json!([text, Vec::from_iter(files.iter().map(|file| &file.hide_id))])
        }
        Message::Assistant(reply) => json!([
            reply.text,
            reply.calls.iter().map(|call| [&call.name, &call.arguments]).collect::<Vec<_>>()
        ]),
        Message::Tool { failed, .. } => json!(failed),
    });
    let tools: Vec<_> = request.tools.iter().map(|tool| &tool.name).collect();
    digest::of_json(json!([request.system, tools, messages.collect::<Vec<_>>()]))
}

pub async fn record(
    path: &Path,
    request: &Request,
    reply: &Reply,
    window: Option<u32>,
) -> std::io::Result<()> {
    let path = path.to_owned();
    let window = window.map(|tokens| ToldWindow { model: request.model.name.clone(), tokens });
    let mut line =
        json::to_bytes(&Line { request: Some(key(request)), reply: reply.clone(), window });
    line.push(b'\n');
    // One appending write, so that lines of concurrent runs do not mix.
    let write = move || {
        std::fs::File::options().create(true).append(true).mode(0o600).open(path)?.write_all(&line)
    };
    tokio::task::spawn_blocking(write).await?
}

/// A recording that plays `replies` in their order, whatever is asked.
pub fn recording_in_order(replies: Vec<Reply>) -> String {
    let line = |reply| format!("{}\n", json!(Line { request: None, reply, window: None }));
    replies.into_iter().map(line).collect()
}

/// How many of `replies` were played before a restart, as far as the run's own transcript shows.
fn played_before(replies: &[Reply], request: &Request) -> usize {
    let is_same = |one: &Reply, other: &Reply| {
        let calls = |reply: &Reply| {
            json!(Vec::from_iter(reply.calls.iter().map(|call| [&call.name, &call.arguments])))
        };
        one.text == other.text && calls(one) == calls(other)
    };
    let mut played = 0;
    for message in &request.messages {
        if let Message::Assistant(given) = message
            && let Some(further) = replies[played..].iter().position(|reply| is_same(reply, given))
        {
            played += further + 1;
        }
    }
    played
}

pub struct Recording {
    pub path: PathBuf,
    contents: OnceCell<Contents>,
    /// Which of the replies in order is next, once one has been asked for.
    next: Mutex<Option<usize>>,
}

impl Recording {
    pub fn new(path: PathBuf) -> Self {
        Self { path, contents: OnceCell::new(), next: Mutex::default() }
    }

    pub async fn play(&self, request: &Request) -> Result<Reply, Fault> {
        let fault =
            |cause: String| Fault::new(Kind::Item, format!("{cause} in {}", self.path.display()));
        let contents = self.contents.get_or_try_init(|| self.load()).await.map_err(fault)?;
        let Contents { replies, in_order, .. } = contents;
        if let Some(reply) = replies.get(&key(request)) {
            return Ok(reply.clone());
        }
        if in_order.is_empty() {
            return Err(fault("no reply to these prompts and tools; record them again".into()));
        }
        let mut next = lock(&self.next);
        let position = next.unwrap_or_else(|| played_before(in_order, request));
        *next = Some(position + 1);
        let used_up = || fault(format!("no reply is left of the {}", in_order.len()));
        in_order.get(position).cloned().ok_or_else(used_up)
    }

    pub async fn window(&self, model: &Model) -> Option<u32> {
        let contents = self.contents.get_or_try_init(|| self.load()).await.ok()?;
        contents.windows.get(&model.name).copied()
    }

    /// Of two replies to one request the later counts, since it is the one that let its run go on.
    async fn load(&self) -> Result<Contents, String> {
        let bytes = tokio::fs::read(&self.path)
            .await
            .map_err(|error| format!("a failed read ({error})"))?;
        let text = text::decode(&bytes).ok_or("bytes that are not text")?;
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let parse = |(number, line): (u64, &str)| {
            crate::data::json::parse_untrusted::<Line>(line.as_bytes())
                .map_err(|_| format!("line {number} is not a recorded reply"))
        };
        let mut contents = Contents::default();
        for line in lines.map(parse) {
            let Line { request, reply, window } = line?;
            match request {
                Some(request) => _ = contents.replies.insert(request, reply),
                None => contents.in_order.push(reply),
            }
            contents.windows.extend(window.map(|window| (window.model, window.tokens)));
        }
        Ok(contents)
    }
}
