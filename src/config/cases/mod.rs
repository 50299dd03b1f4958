//! `*.test.yaml`: the cases of `currier test`, checked against the project.

mod expect;
mod files;
mod keys;
mod stubs;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub use self::expect::CASE_VARIABLES;
pub use self::files::Attachment;
pub use self::keys::Envelope;
pub(super) use self::keys::SuiteKeys;
use self::keys::{CaseKeys, FollowUpKeys};
pub use self::stubs::{Approval, CaseStubs, InOrder, ToolStub};
use super::load::Config;
use super::plan::{Condition, Plan};
use super::syntax::{At, Catalogue, Findings, Json, Place, Problem, TextOr, yaml};
use crate::data::json::Object;
use crate::data::{moment, text};
use crate::system::clock::Millis;

/// A case may hold a run's input and its tools' results.
const LARGEST_FILE_BYTES: usize = 64 * 1024 * 1024;

pub struct Suite {
    pub path: PathBuf,
    /// For an agent by itself, its name.
    pub queue: String,
    pub plan: Plan,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub line: u64,
    pub input: Input,
    pub now: Option<Millis>,
    pub follow_ups: Vec<FollowUp>,
    pub stubs: CaseStubs,
    pub expect: Vec<Condition>,
    /// What a model is to decide.
    pub criteria: Vec<String>,
}

pub enum Input {
    /// As `submit` would make it.
    Item { id: Option<String>, payload: Object, hide: Option<Content>, files: Vec<Attachment> },
    /// As another system would send it.
    Message { body: Content, envelope: Envelope },
}

/// A message that joins the run.
pub struct FollowUp {
    pub text: String,
    pub files: Vec<Attachment>,
    pub after_replies: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Text(String),
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Suite {
    /// `None` when `findings` has gained errors.
    pub fn read(path: &Path, config: &Config, findings: &mut Findings) -> Option<Self> {
        let known = findings.errors.len();
        let parsed = yaml::read(path, LARGEST_FILE_BYTES).and_then(|text| yaml::parse(path, &text));
        let keys: SuiteKeys = findings.check(parsed)?;
        let file = Place::of_file(path).at(1);
        let (queue, plan) = findings.check(subject(&keys, &file, config))?;
        if keys.cases.is_empty() {
            findings.errors.push(file.problem_with("cases", "has no case"));
        }
        let mut names = Catalogue::new("case");
        let mut cases = Vec::new();
        for case in &keys.cases {
            let read = names.add(&case.name, ()).and_then(|()| {
                let is_on_queue = keys.queue.is_some();
                Case::read(case, plan, config, is_on_queue)
            });
            cases.extend(findings.check(read));
        }
        let suite = Self { path: path.into(), queue: queue.into(), plan: plan.clone(), cases };
        (findings.errors.len() == known).then_some(suite)
    }

    /// Where `--record` saves what the models and servers said.
    pub fn recording(&self) -> PathBuf {
        self.path.with_extension("jsonl")
    }
}

fn subject<'a>(
    keys: &'a SuiteKeys,
    file: &Place,
    config: &'a Config,
) -> Result<(&'a str, &'a Plan), Problem> {
    let (key, name, plans, lack) = match (&keys.agent, &keys.queue) {
        (Some(agent), None) => ("agent", agent, &config.agents, "there is no agent"),
        (None, Some(queue)) => ("queue", queue, &config.curings, "no curing reads"),
        _ => return Err(file.problem("the file needs either `agent` or `queue`")),
    };
    let unknown = || {
        let hint = text::suggestion(name, plans.keys().map(String::as_str));
        name.place.problem_with(key, format!("{lack} `{}`{hint}", name.value))
    };
    Ok((name, plans.get(name.as_str()).ok_or_else(unknown)?))
}

impl Case {
    fn read(
        keys: &At<CaseKeys>,
        plan: &Plan,
        config: &Config,
        is_on_queue: bool,
    ) -> Result<Self, Problem> {
        let time = |written: &At<String>| {
            let fault = format!("must be a time such as {}", moment::EXAMPLE);
            moment::parse(written).ok_or_else(|| written.place.problem_with("now", fault))
        };
        let follow_up = |written: &TextOr<FollowUpKeys>| {
            let FollowUpKeys { text, attach, after_replies } = match written {
                TextOr::Text(text) => FollowUpKeys { text: text.clone(), ..Default::default() },
                TextOr::Keys(keys) => keys.clone(),
            };
            let files = attached(attach.as_ref(), &keys.place)?;
            Ok(FollowUp { text, files, after_replies })
        };
        let tree = [plan].into_iter().chain(config.below(plan).into_values());
        let agents = Vec::from_iter(tree.map(|plan| &plan.agent));
        let expectations = keys.expect.iter().flat_map(|all| &all.0);
        Ok(Self {
            name: keys.name.value.clone(),
            line: keys.place.line,
            input: input(keys, plan, is_on_queue)?,
            now: keys.now.as_ref().map(time).transpose()?,
            follow_ups: keys.follow_ups.iter().map(follow_up).collect::<Result<_, Problem>>()?,
            stubs: CaseStubs::read(keys, &agents)?,
            expect: expectations
                .map(|it| expect::read(it, plan, &agents))
                .collect::<Result<_, _>>()?,
            criteria: keys.judge.iter().flat_map(|all| all.0.clone()).collect(),
        })
    }
}

fn input(keys: &At<CaseKeys>, plan: &Plan, is_on_queue: bool) -> Result<Input, Problem> {
    let problem = |message: &str| keys.place.problem(message);
    let file = |key, written: &Option<At<PathBuf>>| {
        let Some(At { value, place }) = written else { return Ok(None) };
        let found = existing(place.folder().join(value));
        found.map(|path| Some(Content::File(path))).map_err(|fault| place.problem_with(key, fault))
    };
    let files = match &keys.attach {
        Some(written) => attached(Some(written), &written.place)?,
        None => Vec::new(),
    };
    let message = keys.message.as_ref().map(|body| match &body.0 {
        Value::String(text) => Content::Text(text.clone()),
        json => Content::Text(json.to_string()),
    });
    let hides = [keys.text.clone().map(Content::Text), file("file", &keys.file)?];
    let mut hides: Vec<_> = hides.into_iter().flatten().collect();
    let bodies = [message, file("message_file", &keys.message_file)?];
    let mut bodies: Vec<_> = bodies.into_iter().flatten().collect();
    if hides.len() + bodies.len() > 1 {
        return Err(problem("a case takes one of `text`, `file`, `message` and `message_file`"));
    }
    let envelope = keys.envelope();
    match bodies.pop() {
        Some(_) if !is_on_queue => Err(problem("a `message` needs `queue` in place of `agent`")),
        Some(_) if keys.id.is_some() || !keys.payload.is_empty() || !files.is_empty() => {
            Err(problem("a `message` brings its own `id`, `payload` and files"))
        }
        Some(body) => Ok(Input::Message { body, envelope }),
        None if envelope != Envelope::default() => Err(problem(
            "`headers`, `properties`, `exchange`, `routing_key`, `webhook` and `event_type` are for a `message`",
        )),
        None if hides.is_empty() && files.is_empty() && plan.agent.turns.is_empty() => {
            Err(problem("the agent has no turns, so the case needs `text`, `file` or `message`"))
        }
        None => Ok(Input::Item {
            id: keys.id.clone(),
            payload: keys.payload.clone(),
            hide: hides.pop(),
            files,
        }),
    }
}

fn attached(written: Option<&Json>, place: &Place) -> Result<Vec<Attachment>, Problem> {
    let Some(Json(written)) = written else { return Ok(Vec::new()) };
    Attachment::read_all(written, place.folder())
        .map_err(|fault| place.problem_with("attach", fault))
}

fn existing(path: PathBuf) -> Result<PathBuf, String> {
    if path.is_file() { Ok(path) } else { Err(format!("there is no file {}", path.display())) }
}
