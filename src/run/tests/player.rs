//! Plays the worker. Before every step the state is rebuilt from the serialized journal, so each
//! test also shows that its behaviour survives a restart.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use crate::config::Plan;
use crate::data::file::{File, FileRef, ReadAs};
use crate::data::hide::Pages;
use crate::data::item::Item;
use crate::run::paging::{Paged, Passage, Want};
use crate::run::*;

const SKILLS: &str = r#"
name: kit
system_prompt_append: Use the kit.
extract: [{tool: read, pattern: '^account: (\w+)$', store: account}]
tools:
  - {name: read, http: {url: 'http://t/'}, parameters: {type: object, properties: {n: {type: integer}}}}
  - {name: put, http: {method: PUT, url: 'http://t/'}}
  - {name: pay, http: {method: POST, url: 'http://t/'}}
  - {name: pay_often, max_repeats: -1, http: {method: POST, url: 'http://t/'}}
  - {name: pay_or_fail, on_unknown: fail, http: {method: POST, url: 'http://t/'}}
  - {name: pay_or_park, on_unknown: park, http: {method: POST, url: 'http://t/'}}
  - {name: pay_if_approved, approval: true, http: {method: POST, url: 'http://t/'}}
"#;
/// Every file is an image of this size.
const IMAGE_TOKENS: u32 = 1000;
const WAITS: &str = r#"
name: waits
tools:
  - {name: wait, sleep: {max: 1d}}
  - {name: ask, callback: {deadline: 1h}, http: {method: POST, url: 'http://t/'}}
  - {name: ask_or_park, callback: true, on_unknown: park, http: {method: POST, url: 'http://t/'}}
  - {name: research, agent: a}
  - {name: rate, agent: a, parameters: {type: object, properties: {topic: {type: string}}}}
"#;
const OTHER_SKILL: &str = "name: mail\nsystem_prompt_append: Mind your manners.\ntools: [{name: send, http: {method: POST, url: 'http://t/'}}]";

/// What the model does when it is next called.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "scripts are short")]
pub enum Move {
    Reply(Reply),
    Overflow(Option<u32>),
    Fail,
    Unavailable,
    /// A message arrives during the call that follows.
    Inject(String),
    /// The call that follows takes this long.
    Delay(u64),
}

pub fn reply(finish: Finish, text: &str, calls: &[(&str, &str)]) -> Move {
    let call = |(name, arguments): &(&str, &str)| Call {
        id: "same".into(),
        name: (*name).into(),
        arguments: (*arguments).into(),
        ..Call::default()
    };
    let usage = Usage { input_tokens: 10, output_tokens: 1, cost_usd: 0.01, ..Usage::default() };
    Move::Reply(Reply {
        text: text.into(),
        calls: calls.iter().map(call).collect(),
        finish,
        usage,
        ..Reply::default()
    })
}

pub fn say(text: &str) -> Move {
    reply(Finish::Stop, text, &[])
}

pub fn cut(text: &str) -> Move {
    reply(Finish::Length, text, &[])
}

pub fn call(name: &str) -> Move {
    calls(&[(name, "{}")])
}

pub fn calls(calls: &[(&str, &str)]) -> Move {
    reply(Finish::Stop, "", calls)
}

pub fn plan(keys: &str, body: &str) -> Plan {
    let agent = format!("---\nname: a\n{keys}\n---\n{body}");
    let files = [
        ("a.agent.md", &*agent),
        ("kit.skill.yaml", SKILLS),
        ("mail.skill.yaml", OTHER_SKILL),
        ("waits.skill.yaml", WAITS),
    ];
    Plan {
        max_attempts: 1,
        ..crate::config::tests::project(&files).unwrap().agents.remove("a").unwrap()
    }
}

pub struct Run {
    pub plan: Plan,
    pub requests: Vec<Request>,
    /// The tools of each group of calls, joined by `+`.
    pub dispatched: Vec<String>,
    pub keys: Vec<String>,
    pub tool: Box<dyn FnMut(&str) -> Outcome>,
    /// The worker dies while this tool is in flight, once.
    pub crash_in: Option<&'static str>,
    pub goal_verdicts: VecDeque<Result<(), String>>,
    pub now: u64,
    journal: Vec<Vec<u8>>,
    hides: HashMap<String, String>,
}

impl Run {
    /// An agent with the skill `kit`, a system prompt and no turns.
    pub fn with(keys: &str) -> Self {
        Self::new(plan(&format!("skills: [kit]\n{keys}"), "System."), "The task.")
    }

    pub fn new(plan: Plan, input: &str) -> Self {
        Self::with_files(plan, input, Vec::new())
    }

    pub fn with_files(plan: Plan, input: &str, files: Vec<FileRef>) -> Self {
        let mut run = Self {
            plan,
            requests: Vec::new(),
            dispatched: Vec::new(),
            keys: Vec::new(),
            tool: Box::new(|name| Outcome::Done(format!("{name} ok"))),
            crash_in: None,
            goal_verdicts: VecDeque::new(),
            now: 1_700_000_000_000,
            journal: Vec::new(),
            hides: [("input".to_owned(), input.to_owned())].into(),
        };
        let payload = serde_json::from_value(json!({"customer": "{{tags}}"})).unwrap();
        let item = Item {
            id: "i".into(),
            hide_id: Some("input".into()),
            files,
            payload,
            ..Item::default()
        };
        run.record(Event::Admitted { queue: "q".into(), item, plan: "p".into(), continues: None });
        run
    }

    pub fn tool(mut self, tool: impl FnMut(&str) -> Outcome + 'static) -> Self {
        self.tool = Box::new(tool);
        self
    }

    pub fn record(&mut self, event: Event) {
        self.journal.push(crate::data::json::to_bytes(&event.at(self.now)));
    }

    pub fn state(&self) -> State {
        let events: Vec<Stamped> =
            self.journal.iter().map(|bytes| serde_json::from_slice(bytes).unwrap()).collect();
        State::fold(RunId(1), &events)
    }

    pub fn summary(&self) -> Value {
        json!(Record::of(&self.state()))
    }

    /// `stop_reason: answer`, or the reason for its death, or its status.
    pub fn ending(&self) -> String {
        match self.state() {
            State { artifact: Some(artifact), stop_reason: Some(stop), .. } => {
                format!("{}: {}", stop.as_str(), artifact.text)
            }
            State { failure: Some(failure), .. } => failure.reason.as_str().into(),
            state => state.status.as_str().into(),
        }
    }

    /// The messages of request `number`, from 1, a line each.
    pub fn view(&self, number: usize) -> Vec<String> {
        let line = |message: &Message| match message {
            Message::User(text, _) => format!("user: {text}"),
            Message::Tool { text, .. } => format!("tool: {text}"),
            Message::Assistant(reply) => {
                format!(
                    "model: {}{}",
                    reply.text,
                    reply.calls.iter().map(|call| format!("<{}>", call.name)).collect::<String>()
                )
            }
        };
        self.requests[number - 1].messages.iter().map(line).collect()
    }

    pub fn last_seen(&self, number: usize) -> String {
        self.view(number).pop().unwrap()
    }

    pub fn offered(&self, number: usize) -> Vec<&str> {
        self.requests[number - 1].tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    pub fn inject(&mut self, text: &str) {
        let id = format!("m{}", self.journal.len());
        self.hides.insert(id.clone(), text.into());
        self.record(Event::MessageReceived(Incoming {
            id: id.clone(),
            hide_id: id,
            files: Vec::new(),
            item: None,
        }));
    }

    pub fn redrive(mut self) -> Self {
        self.record(Event::Redriven { plan: "p".into() });
        self
    }

    /// Runs until the run ends, parks or is suspended. Every move must be used.
    pub fn play(mut self, moves: impl IntoIterator<Item = Move>) -> Self {
        let mut moves: VecDeque<_> = moves.into_iter().collect();
        let plan = self.plan.clone();
        self.start();
        loop {
            let state = self.state();
            match next(&plan, &state, self.now) {
                Step::Record(event) => self.record(event),
                Step::Read(read) => self.read(read),
                Step::CallModel(request) => self.call_model(&state, *request, &mut moves),
                Step::Dispatch(calls) => self.dispatch(&calls),
                Step::StartChild(call) => {
                    let child = RunId(100 + state.children.len() as u128);
                    self.record(call.open(child, "p".into()));
                }
                Step::CheckGoal { .. } => {
                    let verdict = self.goal_verdicts.pop_front().unwrap();
                    self.record(goal_checked(&plan, verdict));
                }
                Step::Retry => {
                    self.record(Event::RetryScheduled { until: self.now });
                    self.now += 3_600_000;
                    self.start();
                }
                Step::Complete { answer, stop_reason } => self.record(Event::FinalResponse {
                    artifact: Artifact { text: answer, hide_id: "answer".into() },
                    stop_reason,
                    deliveries: Vec::new(),
                }),
                Step::DeadLetter(failure) => {
                    self.record(Event::DeadLettered { failure, deliveries: Vec::new() })
                }
                Step::Yield => break,
                other => panic!("unexpected step {other:?}"),
            }
        }
        assert!(
            moves.is_empty(),
            "{} moves unused; the run ended as {:?}",
            moves.len(),
            self.state().failure
        );
        self
    }

    fn start(&mut self) {
        self.record(Event::Started { owner: "w".into(), alone: false });
    }

    fn page(text: &str, page_bytes: u64, page: u64) -> (u64, String) {
        let pages = Pages::new(text.as_bytes(), text.len() as u64, page_bytes);
        (
            pages.count(),
            pages.text(page, &text.as_bytes()[pages.span(page).start as usize..]).unwrap().into(),
        )
    }

    fn read(&mut self, Read { hide_id, files, sizes, event, .. }: Read) {
        let as_image = |FileRef { name, hide_id, .. }| File {
            name,
            hide_id,
            media_type: "image/png".into(),
            read_as: ReadAs::Native,
            tokens: IMAGE_TOKENS,
            pages: 1,
            ..File::default()
        };
        let files: Vec<_> = files.into_iter().map(as_image).collect();
        let Some(hide_id) = hide_id else {
            return self.record(event(Passage { files, ..Passage::whole("Files.") }));
        };
        let text = &self.hides[&hide_id];
        let (pages, first) = Self::page(text, sizes.page_bytes, 1);
        let passage = if text.len() as u64 <= sizes.whole_up_to {
            Passage::whole(&**text)
        } else {
            Passage::first_page(Paged { id: hide_id, page_bytes: sizes.page_bytes, pages }, &first)
        };
        self.record(event(Passage { files, ..passage }));
    }

    fn call_model(&mut self, state: &State, request: Request, moves: &mut VecDeque<Move>) {
        self.record(Event::ModelCalled {
            form: None,
            call: state.model_calls + 1,
            provider: "default".into(),
            model: "m".into(),
        });
        let event = loop {
            match moves
                .pop_front()
                .unwrap_or_else(|| panic!("no move for request {}", self.requests.len() + 1))
            {
                Move::Inject(text) => self.inject(&text),
                Move::Delay(millis) => self.now += millis,
                Move::Reply(reply) => break model_replied(state, &request, reply),
                Move::Overflow(window) => break overflowed(&self.plan, state, &request, window),
                Move::Unavailable => {
                    break Event::ModelUnavailable {
                        is_unpaid: false,
                        refusal: Unavailability::Outage,
                        cause: "down".into(),
                    };
                }
                Move::Fail => break Event::failed(Reason::Error, "the provider said no"),
            }
        };
        self.record(event);
        self.requests.push(request);
    }

    fn dispatch(&mut self, calls: &[Dispatch]) {
        self.dispatched
            .push(calls.iter().map(|call| call.name.as_str()).collect::<Vec<_>>().join("+"));
        for call in calls {
            self.keys.push(call.idempotency_key.clone());
            if call.work.tool().is_some_and(|tool| tool.callback.is_some()) {
                let digest = call.idempotency_key.clone();
                self.record(Event::CallbackIssued { index: call.index, digest });
            }
            self.record(Event::ToolStarted { index: call.index, effect: call.effect });
        }
        for call in calls {
            if self.crash_in.take_if(|name| *name == call.name).is_some() {
                return self.start();
            }
            let outcome = match &call.work {
                Work::Tool { .. } => (self.tool)(&call.name),
                Work::Paging(paging) => {
                    let Want::Page(page) = paging.want else { panic!("searching is the worker's") };
                    let text =
                        paging.text.as_deref().unwrap_or_else(|| &self.hides[&paging.hide.id]);
                    Outcome::Done(
                        paging
                            .hide
                            .envelope(page, &Self::page(text, paging.hide.page_bytes, page).1),
                    )
                }
            };
            let accepted = call.work.tool().filter(|_| matches!(outcome, Outcome::Done(_)));
            if let Some(opened) =
                accepted.and_then(|tool| await_callback(tool, call.index, self.now))
            {
                self.record(opened);
                continue;
            }
            let (event, large) = tool_returned(&self.plan, &self.state(), call.index, outcome);
            self.hides.extend(large.map(|text| {
                (crate::data::hide::id_for(&crate::data::digest::of(text.as_bytes())), text)
            }));
            self.record(event);
        }
    }
}
