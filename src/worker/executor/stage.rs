//! What a trial's executor has in place of the outside: models, stubs, and a way to stop.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tokio_util::sync::CancellationToken;

use super::lookout::Lookout;
use super::stubs::Stubs;
use crate::config::McpTool;
use crate::provider::{Line, ModelError, Providers, Slot};
use crate::run::{Call, Outcome, Refusals, Reply, Request};
use crate::system::lock::lock;
use crate::tool::Listed;

pub struct Stage {
    pub providers: Arc<Providers>,
    pub(super) lookout: Lookout,
    pub(super) purse: Arc<Purse>,
    stubs: Mutex<Stubs>,
    /// By idempotency key, for a call that the loop sends again.
    pub(super) unanswered: Mutex<HashMap<String, Outcome>>,
    /// With these, no MCP server is asked.
    recorded_tools: Option<BTreeMap<String, Listed>>,
    /// What the models and servers have said.
    tape: Mutex<Vec<Line>>,
    halt: OnceLock<Halt>,
    halted: CancellationToken,
}

/// Why a trial stopped before its run ended.
#[derive(Debug, Clone)]
pub enum Halt {
    /// No stub answers this call.
    Call(Call),
    /// Or the goal's check of this answer.
    Goal(Arc<str>),
    /// Or a launch of this harness.
    Launch(&'static str),
    /// Or the verdict of a `before_tools` hook that has changed.
    Policy,
    /// A run waits for a person: for this call, or for a harness's fallback.
    Parked(Option<Call>),
    /// The recording lacks a request, which differs in this way.
    Unrecorded(String),
    /// A provider or a server is away, which says nothing of the definitions.
    Unavailable(String),
    Spent,
}

/// What some trials have spent on models, in US dollars.
#[derive(Default)]
pub struct Purse {
    pub most: Option<f64>,
    spent: Mutex<f64>,
}

impl Purse {
    pub fn new(most: Option<f64>) -> Self {
        Self { most, spent: Mutex::default() }
    }

    pub fn spent(&self) -> f64 {
        *lock(&self.spent)
    }

    pub fn is_empty(&self) -> bool {
        self.most.is_some_and(|most| self.spent() >= most)
    }
}

impl Stage {
    pub fn new(
        providers: Arc<Providers>,
        lookout: Lookout,
        purse: Arc<Purse>,
        stubs: Stubs,
        recorded_tools: Option<BTreeMap<String, Listed>>,
    ) -> Self {
        Self {
            providers,
            lookout,
            purse,
            stubs: Mutex::new(stubs),
            unanswered: Mutex::default(),
            recorded_tools,
            tape: Mutex::default(),
            halt: OnceLock::new(),
            halted: CancellationToken::new(),
        }
    }

    pub fn stubs(&self) -> MutexGuard<'_, Stubs> {
        lock(&self.stubs)
    }

    /// The first cause stands.
    pub(super) fn halt(&self, halt: Halt) {
        self.halt.get_or_init(|| halt);
        self.halted.cancel();
    }

    pub async fn until_halted(&self) {
        self.halted.cancelled().await;
    }

    pub fn why_halted(&self) -> Option<&Halt> {
        self.halt.get()
    }

    pub fn take_tape(&self) -> Vec<Line> {
        std::mem::take(&mut lock(&self.tape))
    }

    /// Someone is waiting for a trial, so it sits out throttling, and no outage.
    pub(super) async fn reserve_model(
        &self,
        request: &Request,
        refusals: &Refusals,
    ) -> Result<Slot, String> {
        let refusals = Refusals { all: refusals.all - refusals.throttled, ..*refusals };
        let slot = self.providers.reserve(request, &refusals).await;
        slot.inspect_err(|cause| self.halt(Halt::Unavailable(cause.clone())))
    }

    pub(super) fn note_completion(
        &self,
        request: &Request,
        outcome: &Result<Reply, ModelError>,
        window: Option<u32>,
    ) {
        match outcome {
            Ok(reply) => {
                *lock(&self.purse.spent) += reply.usage.cost_usd;
                lock(&self.tape).push(Line::of_reply(request, reply, window));
            }
            Err(ModelError::Overflow { window: said }) => {
                lock(&self.tape).push(Line::of_overflow(request, *said, window));
            }
            Err(ModelError::Unpaid(cause)) => self.halt(Halt::Unavailable(cause.clone())),
            Err(ModelError::Unrecorded { cause, difference }) => {
                let why = if difference.is_empty() { cause } else { difference };
                self.halt(Halt::Unrecorded(why.clone()));
            }
            Err(ModelError::Failed(cause)) => {
                lock(&self.tape).extend(Line::of_refused_files(request, cause, window));
            }
            Err(ModelError::Unavailable { .. } | ModelError::OutOfTime) => {}
        }
    }

    pub(super) async fn list_tools(&self, name: &str, tool: &McpTool) -> Result<Listed, Halt> {
        let asked = format!("{}/{}", tool.server, tool.tool);
        let listed = match &self.recorded_tools {
            Some(recorded) => recorded
                .get(&asked)
                .cloned()
                .ok_or_else(|| Halt::Unrecorded(format!("the MCP tool {asked} is new")))?,
            None => self.lookout.list(name, tool).await.map_err(Halt::Unavailable)?,
        };
        lock(&self.tape).push(Line::of_tools(asked, listed.clone()));
        Ok(listed)
    }
}
