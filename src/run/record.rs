//! The run record: what the API, the command line and hooks are shown of a run.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::approval::Denial;
use super::calls::idempotency_key;
use super::children::Offspring;
use super::delegation::Receipt;
use super::message::Usage;
use super::names::{Checkpoint, Reason, RunId, Status, ToolOutcome};
use super::standing::{BudgetState, Standing};
use super::state::{Cache, Phase, State, ToolEvent};
use super::transcript::TranscriptEntry;
use super::wait::{OpenWait, Subject, Wait, WaitKind};
use crate::config::{Plan, Runner};
use crate::data::file::ReadAs;
use crate::data::json::Object;
use crate::data::payload::Payload;
use crate::system::clock;

#[derive(Serialize, schemars::JsonSchema)]
pub struct Record {
    pub run_id: RunId,
    queue: String,
    tenant: Option<String>,
    /// A short digest of its definitions.
    version: String,
    item_id: String,
    item_ids: Vec<String>,
    correlation_id: String,
    conversation_id: Option<String>,
    group: Option<super::group::Group>,
    hide_id: Option<String>,
    /// Those of its items, their e-mails and its tools.
    files: Vec<FileRecord>,
    /// A list leaves a large one out.
    #[schemars(with = "Option<Object>")]
    pub payload: Option<Payload>,
    pub status: Status,
    checkpoint: Checkpoint,
    stop_reason: Option<Reason>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// Why the run is dead, parked or held up. For `tool_error`, the tool and its own error.
    cause: Option<String>,
    /// The run has been asked to stop, and has not yet.
    cancel_pending: bool,
    /// Why the run cannot go on or be shown in full: a record that it needs is unreadable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    attempts: u32,
    pub output: Option<Arc<str>>,
    output_hide_id: Option<String>,
    /// The model's last words, whether or not the run succeeded.
    final_text: Option<String>,
    usage: Usage,
    /// With that of every run below it.
    pub tree_usage: Usage,
    parent: Option<RunId>,
    pub children: Vec<ChildRecord>,
    /// What the run, or a delivery of its, waits for in the store.
    waits: Vec<WaitRecord>,
    model_calls: u32,
    fallbacks: Vec<super::Fallback>,
    waiting_for_provider: Option<String>,
    waiting_for_tool: Option<String>,
    /// Until it ends: those of its tenant and queue that are at least 80% spent. A capped one holds it.
    budgets: Vec<Standing>,
    tools_used: Vec<String>,
    tool_events: Vec<ToolEvent>,
    pending_calls: Vec<PendingCall>,
    denials: Vec<Denial>,
    had_injections: bool,
    cached: bool,
    pub deliveries: Vec<DeliveryRecord>,
    /// `None` until the run starts.
    route: Option<RouteRecord>,
    receipts: Vec<ReceiptRecord>,
    fork: Option<super::Fork>,
    /// These three are of the run's checkout.
    commit: Option<String>,
    changed_files: Vec<String>,
    pub patch_hide_id: Option<String>,
    #[schemars(with = "String")]
    admitted_at: jiff::Timestamp,
    #[schemars(with = "String")]
    updated_at: jiff::Timestamp,
}

#[derive(Serialize, schemars::JsonSchema)]
struct FileRecord {
    name: String,
    hide_id: String,
    media_type: Option<String>,
    /// `None` until the run has read it.
    read_as: Option<ReadAs>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct ChildRecord {
    pub run_id: RunId,
    agent: String,
    call_id: String,
    pub status: Status,
}

#[derive(Serialize, schemars::JsonSchema)]
struct WaitRecord {
    /// Of the call, the delivery or the item.
    id: String,
    kind: WaitKind,
    /// The call's tool, or the delivery's route.
    name: Option<String>,
    #[schemars(with = "Option<String>")]
    until: Option<jiff::Timestamp>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct RouteRecord {
    asked: Runner,
    ran: &'static str,
    model: Option<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct ReceiptRecord {
    #[schemars(with = "String")]
    at: jiff::Timestamp,
    role: String,
    asked: Runner,
    #[serde(flatten)]
    failure: super::RunnerFailure,
    ran: &'static str,
}

#[derive(Serialize, schemars::JsonSchema)]
struct PendingCall {
    /// It differs each time that a person is asked about the call.
    call_id: String,
    /// `None` for a harness's launch.
    idempotency_key: Option<String>,
    tool: String,
    /// The tool's, while the run is parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    arguments: Value,
    /// `not_started`, `awaiting_approval`, `in_flight`, `waiting` or `unknown`.
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    deadline: Option<jiff::Timestamp>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct DeliveryRecord {
    pub name: String,
    pub id: String,
    pub state: DeliveryState,
    pub error: Option<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    /// By its route's `after`.
    Held,
    Pending,
    Delivered,
    Failed,
}

impl Record {
    pub fn note_budgets(&mut self, mut budgets: Vec<Standing>) {
        budgets.retain(|budget| budget.state != BudgetState::Open);
        if self.status == Status::Queued
            && let Some(capped) = budgets.iter().find(|budget| budget.is_capped())
        {
            self.cause = Some(format!("{}: {}", capped.headline(), capped.account()));
        }
        self.budgets = budgets;
    }

    /// Every delivery that is not held starts as pending, and every open child as queued. Only the
    /// store knows better.
    pub fn of(state: &State) -> Self {
        let delegation = &state.delegation;
        let mut tools_used = delegation.tools_used.clone();
        for event in state.tool_events.iter().filter(|event| event.outcome == ToolOutcome::Ok) {
            if !tools_used.contains(&event.tool) {
                tools_used.push(event.tool.clone());
            }
        }
        let failure = state.failure.as_ref();
        let checkout = state.checkout.as_ref();
        let pending = |delivery: &super::OutboxRef| DeliveryRecord {
            name: delivery.name.clone(),
            id: delivery.id.clone(),
            state: match state.held_until(&delivery.id) {
                Some(_) => DeliveryState::Held,
                None => DeliveryState::Pending,
            },
            error: None,
        };
        Self {
            run_id: state.id,
            queue: state.queue.clone(),
            tenant: state.item.tenant.clone(),
            version: state.version().to_owned(),
            item_id: state.item.id.clone(),
            item_ids: state.items().map(|item| item.id.clone()).collect(),
            correlation_id: state.item.correlation_id.clone(),
            conversation_id: state.item.conversation_id.clone(),
            group: state.group.as_deref().cloned(),
            hide_id: state.item.hide_id.clone(),
            files: files(state),
            payload: Some(state.item.payload.clone()),
            status: state.status,
            checkpoint: state.checkpoint,
            set_aside: None,
            stop_reason: state.stop_reason,
            reason: failure.map(|failure| failure.reason),
            detail: doubt_after_cancel(state).or(failure.map(|failure| failure.detail.clone())),
            cause: state.cause(),
            cancel_pending: state.is_cancelling && !state.status.has_ended(),
            attempts: state.attempts,
            output: state.artifact.as_ref().map(|artifact| artifact.text.clone()),
            output_hide_id: state.artifact.as_ref().map(|artifact| artifact.hide_id.clone()),
            final_text: final_text(state),
            usage: state.usage,
            tree_usage: state.known_total().usage,
            parent: state.parent.as_ref().map(|parent| parent.run),
            children: state.children.iter().map(child).collect(),
            waits: waits(state),
            model_calls: state.model_calls,
            fallbacks: state.fallbacks.clone(),
            waiting_for_provider: state.awaited.clone(),
            waiting_for_tool: state.awaited_tool.clone(),
            budgets: Vec::new(),
            tools_used,
            tool_events: state.tool_events.clone(),
            pending_calls: pending_calls(state),
            denials: state.denials.clone(),
            had_injections: state.injected > 0,
            cached: state.cache == Cache::Hit,
            deliveries: state.deliveries.iter().map(pending).collect(),
            route: state.started_at.map(|_| RouteRecord {
                asked: delegation.asked,
                ran: name_or_none((!delegation.is_stranded).then_some(delegation.current)),
                model: if delegation.is_stranded { None } else { delegation.model.clone() },
            }),
            fork: state.fork,
            commit: checkout.map(|checkout| checkout.commit.clone()),
            changed_files: checkout.map(|checkout| checkout.files.clone()).unwrap_or_default(),
            patch_hide_id: state.whole_patch().cloned(),
            receipts: delegation.receipts.iter().map(receipt).collect(),
            admitted_at: clock::timestamp(state.admitted_at),
            updated_at: clock::timestamp(state.updated_at),
        }
    }

    pub fn describe_calls(&mut self, state: &State, plan: &Plan) {
        for call in &mut self.pending_calls {
            call.description = state.description_of(plan, &call.tool);
        }
    }
}

fn files(state: &State) -> Vec<FileRecord> {
    let read = &state.files.read;
    let known = read.iter().map(|file| FileRecord {
        name: file.name.clone(),
        hide_id: file.hide_id.clone(),
        media_type: Some(file.media_type.clone()),
        read_as: Some(file.read_as),
    });
    let unread =
        state.named_files().filter(|named| read.iter().all(|file| file.hide_id != named.hide_id));
    let unread = unread.map(|file| FileRecord {
        name: file.name.clone(),
        hide_id: file.hide_id.clone(),
        media_type: file.media_type.clone(),
        read_as: None,
    });
    known.chain(unread).collect()
}

fn name_or_none(runner: Option<Runner>) -> &'static str {
    runner.map_or("none", Runner::as_str)
}

fn receipt((at, receipt): &(clock::Millis, Receipt)) -> ReceiptRecord {
    let Receipt { role, asked, failure, ran } = receipt.clone();
    ReceiptRecord { at: clock::timestamp(*at), role, asked, failure, ran: name_or_none(ran) }
}

fn child(Offspring { child, call_id, report, .. }: &Offspring) -> ChildRecord {
    ChildRecord {
        run_id: child.run,
        agent: child.agent.clone(),
        call_id: call_id.clone(),
        status: report.map_or(Status::Queued, |(status, _)| status),
    }
}

fn waits(state: &State) -> Vec<WaitRecord> {
    let wait = |subject, kind, deadline| Some(OpenWait { subject, kind, deadline });
    let of_status = match state.wait() {
        Some(Wait::Approval { index, deadline }) => {
            wait(Subject::Call(index), WaitKind::Approval, deadline)
        }
        Some(Wait::Resolution { index }) => wait(Subject::Call(index), WaitKind::Resolution, None),
        Some(Wait::Fallback) => wait(Subject::Item, WaitKind::Resolution, None),
        // Its deadline is on the working clock, and so is no time of day.
        Some(Wait::Group { .. }) => wait(Subject::Item, WaitKind::Group, None),
        _ => None,
    };
    let describe = |OpenWait { subject, kind, deadline }: &OpenWait| {
        let (id, name) = match subject {
            Subject::Item => (state.held_launch().unwrap_or_else(|| state.item.id.clone()), None),
            Subject::Call(index) => {
                (state.call_id(*index), state.tool_called_at(*index).map(str::to_owned))
            }
            Subject::Delivery(id) => {
                let delivery = state.deliveries.iter().find(|delivery| delivery.id == *id);
                (id.clone(), delivery.map(|delivery| delivery.name.clone()))
            }
        };
        WaitRecord { id, kind: *kind, name, until: deadline.map(clock::timestamp) }
    };
    let open = state.waits.iter().filter(|_| state.status != Status::Cancelled);
    of_status.iter().chain(open).map(describe).collect()
}

/// A cancel cannot call back what has been sent.
fn doubt_after_cancel(state: &State) -> Option<String> {
    if !state.is_cancelling && state.status != Status::Cancelled {
        return None;
    }
    let unknown = state.tool_events.iter().filter(|event| event.outcome == ToolOutcome::Unknown);
    let mut doubtful: Vec<_> =
        unknown.map(|event| (event.tool.as_str(), event.call_id.clone())).collect();
    if state.status != Status::Cancelled {
        let in_flight = state.unanswered_writes().into_iter();
        doubtful.extend(in_flight.map(|(index, tool)| (tool, idempotency_key(state, index))));
    }
    if !doubtful.is_empty() {
        let sentence = |(tool, key): &(&str, String)| {
            format!(
                "the call to {tool} has no answer, so it may have happened (idempotency key {key})"
            )
        };
        return Some(doubtful.iter().map(sentence).collect::<Vec<_>>().join("; "));
    }
    let tools: Vec<_> = state.delegation.effects.iter().map(String::as_str).collect();
    (!tools.is_empty()).then(|| {
        format!("a harness was at work, so its {} calls may have happened", tools.join(", "))
    })
}

fn final_text(state: &State) -> Option<String> {
    let last_said = || {
        state.transcript.iter().rev().find_map(|entry| match entry {
            TranscriptEntry::Assistant(reply) if !reply.text.is_empty() => Some(reply.text.clone()),
            _ => None,
        })
    };
    let artifact = state.artifact.as_ref().map(|artifact| artifact.text.to_string());
    artifact.or_else(|| state.rejected_text.clone()).or_else(last_said)
}

fn pending_calls(state: &State) -> Vec<PendingCall> {
    if let Some(call_id) = state.held_launch() {
        let tool = name_or_none(state.delegation.receipts.last().map(|(_, receipt)| receipt.asked))
            .to_owned();
        let arguments = serde_json::json!({"tools": state.delegation.effects});
        return vec![PendingCall {
            call_id,
            idempotency_key: None,
            tool,
            description: None,
            arguments,
            state: "unknown",
            deadline: None,
        }];
    }
    let Some(batch) = &state.batch else { return Vec::new() };
    let calls = batch.reply.calls.iter().zip(&batch.calls).enumerate();
    calls
        .filter_map(|(index, (call, progress))| {
            let approval = state.awaited_approval().filter(|(awaited, _)| *awaited == index);
            Some(PendingCall {
                deadline: approval.and_then(|(_, deadline)| deadline).map(clock::timestamp),
                state: match progress.phase {
                    _ if approval.is_some() => "awaiting_approval",
                    Phase::Fresh => "not_started",
                    Phase::InFlight if state.status.has_ended() => "unknown",
                    Phase::InFlight => "in_flight",
                    Phase::Waiting => "waiting",
                    Phase::Unknown(_) => "unknown",
                    Phase::Done(..) => return None,
                },
                call_id: state.call_id(index),
                idempotency_key: Some(idempotency_key(state, index)),
                tool: call.name.clone(),
                description: None,
                arguments: call.shown_arguments(),
            })
        })
        .collect()
}
