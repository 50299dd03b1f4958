//! Child runs: what a parent knows of each, what each takes from its parent, and what it gives back.

use serde::{Deserialize, Serialize};

use super::calls::idempotency_key;
use super::event::Event;
use super::fork::Fork;
use super::limits::past_budget;
use super::message::Usage;
use super::names::{RunId, Status};
use super::outcome::Outcome;
use super::state::State;
use super::wait::{Subject, WaitKind};
use super::wording;
use crate::config::{Effect, Plan};
use crate::data::item::Item;
use crate::data::json::{Object, is_default};

/// A call that is to start a child.
#[derive(Debug)]
pub struct ChildCall<'a> {
    pub index: usize,
    pub agent: &'a str,
    pub effect: Effect,
    pub(super) variables: Option<Vec<String>>,
}

/// What its parent's journal says of a child. Part of the store's format, as are the next two.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Child {
    pub run: RunId,
    pub agent: String,
    /// The digest of its definitions.
    pub plan: String,
    pub effect: Effect,
    /// The arguments that become its variables. `None` where `text` is its input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<Vec<String>>,
}

/// What a child takes from its parent, beside the payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent {
    pub run: RunId,
    /// Those above the parent, from the root down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub above: Vec<RunId>,
    /// The queue of the first of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_queue: Option<String>,
    /// One of them has a budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_budget: bool,
    /// One of them is this fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// For the child's prompts. The model wrote them, so they stay out of its payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variables: Object,
}

/// The number and usage of some runs, with all the runs below them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TreeTotal {
    pub runs: u32,
    pub usage: Usage,
}

/// A child, and what has become of it.
#[derive(Debug)]
pub struct Offspring {
    pub child: Child,
    /// The `seq` of the event that started it, from which its call's span is named.
    pub seq: u32,
    pub(super) call_id: String,
    pub(super) index: usize,
    /// Once its ending has reached the parent.
    pub report: Option<(Status, TreeTotal)>,
}

/// All that a child's first commit needs.
pub struct Birth {
    pub item: Item,
    pub input: Option<String>,
    pub parent: Parent,
}

impl ChildCall<'_> {
    pub fn open(self, run: RunId, plan: String) -> Event {
        let Self { index, agent, effect, variables } = self;
        let child = Some(Child { run, agent: agent.to_owned(), plan, effect, variables });
        Event::WaitOpened {
            subject: Subject::Call(index),
            kind: WaitKind::Child,
            deadline: None,
            child,
        }
    }
}

impl TreeTotal {
    pub fn add(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.usage.add(&other.usage);
    }
}

impl State {
    /// From the root down to the parent.
    pub fn ancestors(&self) -> impl Iterator<Item = RunId> {
        self.parent.iter().flat_map(|parent| parent.above.iter().copied().chain([parent.run]))
    }

    /// The children whose endings have yet to reach the run.
    pub fn open_children(&self) -> impl Iterator<Item = &Offspring> {
        self.children.iter().filter(|offspring| offspring.report.is_none())
    }

    /// The position of the call that waits for this child.
    pub fn awaited_child(&self, run: RunId) -> Option<usize> {
        Some(self.open_children().find(|offspring| offspring.child.run == run)?.index)
    }

    /// The total of the run itself and of the children that have reported.
    pub fn known_total(&self) -> TreeTotal {
        let mut total = TreeTotal { runs: 1, usage: self.usage };
        for (_, reported) in self.children.iter().filter_map(|offspring| offspring.report.as_ref())
        {
            total.add(reported);
        }
        total
    }

    /// The failure of a run below this one, once this one's budget is spent. `unreported` is what
    /// its open children have used.
    pub fn past_budget_of_tree(&self, plan: &Plan, unreported: &Usage) -> Option<Event> {
        let mut spent = self.spent;
        spent.add(unreported);
        past_budget(plan.agent.budget, spent, &format!("the tree of {}", self.id))
    }

    /// `plan` is this run's, and `childs_plan` that of the child.
    pub fn birth_of(&self, open: &Offspring, plan: &Plan, childs_plan: &Plan) -> Option<Birth> {
        let mut arguments = self.call_at(open.index)?.parsed_arguments().ok()?;
        let (input, variables) = match &open.child.variables {
            None => (Some(arguments.get("text")?.as_str()?.to_owned()), Object::new()),
            Some(declared) => {
                arguments.retain(|name, _| declared.contains(name));
                // An agent without turns has no other task.
                let as_json = || serde_json::json!(arguments).to_string();
                (childs_plan.agent.turns.is_empty().then(as_json), arguments)
            }
        };
        let parent = Parent {
            run: self.id,
            above: self.ancestors().collect(),
            root_queue: self
                .parent
                .as_ref()
                .map_or(Some(self.queue.clone()), |up| up.root_queue.clone()),
            has_budget: plan.agent.budget.is_set() || self.has_budget_above(),
            fork: self.restrictions(),
            variables,
        };
        let item = Item {
            id: open.call_id.clone(),
            payload: self.item.payload.clone(),
            correlation_id: self.item.correlation_id.clone(),
            hops: self.item.hops,
            is_traced: self.item.is_traced,
            tenant: self.item.tenant.clone(),
            ..Item::default()
        };
        Some(Birth { item, input, parent })
    }

    pub fn has_budget_above(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.has_budget)
    }

    /// What the run's ending is to the call that started it.
    pub fn as_result(&self) -> Outcome {
        match (&self.artifact, &self.failure) {
            (Some(answer), _) => Outcome::Done(answer.text.to_string()),
            (None, Some(failure)) if self.deaths > 0 => {
                Outcome::Failed(wording::child_died(failure))
            }
            (None, _) => Outcome::Failed(wording::CHILD_CANCELLED.into()),
        }
    }

    pub(super) fn adopt(&mut self, parent: &Parent) {
        self.variables.extend(parent.variables.clone());
        self.parent = Some(Box::new(parent.clone()));
    }

    pub(super) fn add_child(&mut self, subject: &Subject, child: &Child) {
        let Subject::Call(index) = *subject else { return };
        self.children.push(Offspring {
            child: child.clone(),
            seq: self.seq,
            call_id: idempotency_key(self, index),
            index,
            report: None,
        });
        if let Some(call) = self.call_mut(index) {
            call.effect = Some(child.effect);
            call.was_started = true;
        }
    }

    pub(super) fn take_report(&mut self, index: usize, status: Status, total: TreeTotal) {
        let is_it =
            |offspring: &&mut Offspring| offspring.index == index && offspring.report.is_none();
        if let Some(offspring) = self.children.iter_mut().find(is_it) {
            offspring.report = Some((status, total));
            self.spent.add(&total.usage);
        }
    }
}
