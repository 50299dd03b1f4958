//! Recording replies, and playing them back without a model, for `kind: replay` and `currier test`.
//!
//! A reply is filed under what the model was asked, not under its place in the file. So playback
//! does not depend on the order of runs, and gives the same reply after a restart. Only replies that
//! name no request, such as those converted from leather's fixtures, are played in their order.

mod asked;

use std::collections::{BTreeMap, HashMap};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use self::asked::{Asked, key};
use super::fault::{Fault, Kind};
use crate::config::Model;
use crate::data::json::is_default;
use crate::data::{json, text};
use crate::run::{Described, Message, Reply, Request, SAID};
use crate::system::clock::Millis;
use crate::system::lock::lock;

/// One line of a recording. It has a `reply`, an `overflow`, a `refusal` or `tools`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    /// These two are for `currier test`: the case, and which of its repeats this was, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub repeat: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Reply>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overflow: Option<Overflow>,
    /// What the server said against the request's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    /// What an MCP server listed, by the server and the tool or pattern that was asked for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, BTreeMap<String, Described>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    asked: Option<Asked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<ToldWindow>,
}

/// The server found the request too long.
#[derive(Clone, Serialize, Deserialize)]
struct Overflow {
    window: Option<u32>,
}

/// The window that the server told, which shapes the prompts.
#[derive(Clone, Serialize, Deserialize)]
struct ToldWindow {
    #[serde(default)]
    provider: String,
    /// As the agent names it.
    model: Option<String>,
    tokens: u32,
}

impl Line {
    pub fn of_reply(request: &Request, reply: &Reply, window: Option<u32>) -> Self {
        Self { reply: Some(reply.clone()), ..Self::of_request(request, window) }
    }

    /// `said` is the window that the server's refusal named.
    pub fn of_overflow(request: &Request, said: Option<u32>, window: Option<u32>) -> Self {
        Self { overflow: Some(Overflow { window: said }), ..Self::of_request(request, window) }
    }

    /// `None` for a failure that does not have the run send its files as text.
    pub fn of_refused_files(request: &Request, cause: &str, window: Option<u32>) -> Option<Self> {
        let (_, said) = cause.split_once(SAID)?;
        request.files_refused(&request.model.provider, said)?;
        Some(Self { refusal: Some(said.into()), ..Self::of_request(request, window) })
    }

    pub fn of_tools(name: String, tools: BTreeMap<String, Described>) -> Self {
        Self { tools: [(name, tools)].into(), ..Self::default() }
    }

    fn of_request(request: &Request, window: Option<u32>) -> Self {
        let Model { provider, name, .. } = request.model.clone();
        Self {
            request: Some(key(request)),
            asked: Some(Asked::of(request)),
            now: Some(request.now),
            window: window.map(|tokens| ToldWindow { provider, model: name, tokens }),
            ..Self::default()
        }
    }

    /// The error says what is wrong in the file.
    pub async fn read_all(path: &Path) -> Result<Vec<Self>, String> {
        let bytes =
            tokio::fs::read(path).await.map_err(|error| format!("a failed read ({error})"))?;
        let text = text::decode(&bytes).ok_or("bytes that are not text")?;
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let is_whole = |line: &Self| {
            let is_refusal = line.overflow.is_some() || line.refusal.is_some();
            line.reply.is_some() || is_refusal || !line.tools.is_empty()
        };
        let parse = |(number, line): (u64, &str)| {
            let line = json::parse_untrusted(line.as_bytes()).ok().filter(is_whole);
            line.ok_or_else(|| format!("line {number} is not a recorded reply"))
        };
        lines.map(parse).collect()
    }

    pub fn to_text(&self) -> String {
        format!("{}\n", json!(self))
    }
}

pub async fn record(path: &Path, line: &Line) -> std::io::Result<()> {
    let path = path.to_owned();
    let line = line.to_text();
    // One appending write, so that lines of concurrent runs do not mix.
    let write = move || {
        let mut file = std::fs::File::options().create(true).append(true).mode(0o600).open(path)?;
        file.write_all(line.as_bytes())
    };
    tokio::task::spawn_blocking(write).await?
}

/// A recording that plays `replies` in their order, whatever is asked.
pub fn recording_in_order(replies: Vec<Reply>) -> String {
    let line = |reply| Line { reply: Some(reply), ..Line::default() }.to_text();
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

#[derive(Default)]
struct Contents {
    lines: Vec<Line>,
    /// Positions among `lines`, by `key` and by `Asked::digest`.
    found: HashMap<String, usize>,
    in_order: Vec<Reply>,
}

impl Contents {
    /// Of two replies to one request the later counts, since it is the one that let its run go on.
    fn of(lines: Vec<Line>) -> Self {
        let mut contents = Self::default();
        for line in lines {
            let Some(key) = &line.request else {
                contents.in_order.extend(line.reply);
                continue;
            };
            for name in [key].into_iter().chain(line.asked.as_ref().map(|asked| &asked.digest)) {
                contents.found.insert(name.clone(), contents.lines.len());
            }
            contents.lines.push(line);
        }
        contents
    }
}

pub struct Recording {
    pub path: PathBuf,
    contents: OnceCell<Contents>,
    /// A request must also have the tools' definitions and results that were recorded.
    is_exact: bool,
    /// Which of the replies in order is next, once one has been asked for.
    next: Mutex<Option<usize>>,
}

impl Recording {
    pub fn new(path: PathBuf) -> Self {
        Self { path, contents: OnceCell::new(), is_exact: false, next: Mutex::default() }
    }

    /// Some of the lines of the file at `path`.
    pub fn of_lines(path: PathBuf, lines: Vec<Line>, is_exact: bool) -> Self {
        Self { contents: Contents::of(lines).into(), is_exact, ..Self::new(path) }
    }

    pub(super) async fn play(&self, request: &Request) -> Result<Reply, Fault> {
        let fault = |cause: &str| {
            Fault::new(Kind::Unrecorded, format!("{cause} in {}", self.path.display()))
        };
        let Contents { lines, found, in_order } =
            self.contents().await.map_err(|cause| fault(&cause))?;
        let asked = Asked::of(request);
        let alike = || found.get(&key(request)).filter(|_| !self.is_exact);
        if let Some(line) = found.get(&asked.digest).or_else(alike).map(|found| &lines[*found]) {
            if let Some(said) = line.refusal.clone() {
                return Err(Fault { said, ..Fault::new(Kind::Item, "a recorded refusal") });
            }
            let window = line.overflow.as_ref().and_then(|overflow| overflow.window);
            let overflow = || Fault::new(Kind::Overflow(window), "a recorded overflow");
            return line.reply.clone().ok_or_else(overflow);
        }
        if in_order.is_empty() {
            let recorded = lines.iter().filter_map(|line| line.asked.as_ref());
            return Err(Fault {
                said: asked.difference(recorded).unwrap_or_default(),
                ..fault("no reply to these prompts and tools; record them again")
            });
        }
        let mut next = lock(&self.next);
        let position = next.unwrap_or_else(|| played_before(in_order, request));
        *next = Some(position + 1);
        let used_up = || fault(&format!("no reply is left of the {}", in_order.len()));
        in_order.get(position).cloned().ok_or_else(used_up)
    }

    pub(super) async fn window(&self, model: &Model) -> Option<u32> {
        let lines = &self.contents().await.ok()?.lines;
        let told = lines.iter().filter_map(|line| line.window.as_ref());
        // The provider that plays a recording may have another name than the one that made it.
        let of_model = told.filter(|window| window.model == model.name);
        Some(of_model.max_by_key(|window| window.provider == model.provider)?.tokens)
    }

    async fn contents(&self) -> Result<&Contents, String> {
        let load = async || Line::read_all(&self.path).await.map(Contents::of);
        self.contents.get_or_try_init(load).await
    }
}
