//! The input of the next model call.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::context::{self, Limits, View};
use super::event::Room;
use super::files::Substitutes;
use super::message::{Message, tokens};
use super::paging;
use super::state::{State, Turn};
use super::transcript::{Origin, TranscriptEntry};
use super::turn::Spec;
use super::wording;
use crate::config::{Model, Plan, Schema};
use crate::system::clock::Millis;

/// The tokens that a run which has begun always has for its messages, however little its system
/// prompt and tools leave. They come out of the reply's allowance, and the margin of our estimate.
const LEAST_ROOM_ONCE_BEGUN: usize = 512;

#[derive(Debug, Clone)]
pub struct Request {
    pub model: Model,
    pub system: Arc<str>,
    pub messages: Vec<Message>,
    pub substitutes: Substitutes,
    /// By hide. The worker loads them just before the call.
    pub file_bytes: BTreeMap<String, Arc<Vec<u8>>>,
    pub tools: Vec<ToolSpec>,
    /// Those that were offered last, if none is now and the window has room for them. A protocol
    /// that can forbid calls may still list them, so that the prompt starts as it did.
    pub withheld_tools: Vec<ToolSpec>,
    /// What the reply must fit, if it is to be the run's whole answer.
    pub output_schema: Option<Schema>,
    /// The model has chosen to answer, and is asked to do so again.
    pub is_correction: bool,
    /// The reply must call one of these, if there are any.
    pub required_tools: Vec<String>,
    pub max_tokens: u32,
    /// The last reply lacked room, so this one is allowed more.
    pub is_doubled: bool,
    /// Our estimate.
    pub input_tokens: usize,
    /// The reply is taken as text, and any calls in it are ignored.
    pub is_final: bool,
    /// Why the view was only repaired, not fitted to the window.
    pub governance_failure: Option<String>,
    /// What `{{now}}` stands for in the prompts.
    pub now: Millis,
}

#[derive(Debug, Clone)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Schema,
}

/// For a tool that declares no parameters. It is shared, so that it is compiled only once.
static ANY_ARGUMENTS: LazyLock<Schema> =
    LazyLock::new(|| Schema::unchecked(serde_json::json!({"type": "object", "properties": {}})));

impl ToolSpec {
    pub(super) fn of(plan: &Plan, state: &State, name: &str) -> Option<Self> {
        let tool = state.tool(plan, name)?;
        let described = state.described_by_server(name);
        Some(Self {
            name: name.to_owned(),
            description: state.description_of(plan, name).unwrap_or_default(),
            parameters: tool
                .parameters
                .as_ref()
                .or(described.map(|tool| &tool.parameters))
                .unwrap_or(&ANY_ARGUMENTS)
                .clone(),
        })
    }

    pub(super) fn tokens(&self) -> usize {
        const ENVELOPE_BYTES: usize = 70;
        tokens(ENVELOPE_BYTES + self.name.len() + self.description.len() + self.parameters.bytes())
    }
}

impl Request {
    /// The smallest request that shows whether `provider` works. It has none of the item's text and
    /// none of the agent's settings.
    pub fn probe(like: &Model, model: String, provider: &str) -> Self {
        Self {
            model: Model {
                provider: provider.to_owned(),
                name: Some(model),
                temperature: None,
                reasoning_effort: None,
                thinking: None,
                ..*like
            },
            system: Arc::default(),
            messages: vec![Message::user(wording::PROBE)],
            substitutes: Substitutes::default(),
            file_bytes: BTreeMap::new(),
            tools: Vec::new(),
            withheld_tools: Vec::new(),
            output_schema: None,
            is_correction: false,
            required_tools: Vec::new(),
            max_tokens: 16,
            is_doubled: false,
            input_tokens: tokens(wording::PROBE.len()),
            is_final: true,
            governance_failure: None,
            now: 0,
        }
    }
}

impl State {
    /// The window that the server told, or else the plan's.
    pub fn context_window(&self, plan: &Plan) -> u32 {
        self.window.unwrap_or(plan.agent.model.context_window)
    }
}

/// The run's window, or less once a server has reported an overflow.
pub(super) fn room(plan: &Plan, state: &State) -> Room {
    let window = state.context_window(plan);
    let window = state.room.map_or(window, |room| room.window.min(window));
    let input = window.saturating_sub(output_tokens(plan, state));
    Room { window, input: state.room.map_or(input, |room| room.input.min(input)) }
}

pub(super) fn output_tokens(plan: &Plan, state: &State) -> u32 {
    let model = &plan.agent.model;
    let configured =
        state.window.map_or(model.max_output_tokens, |window| model.output_tokens_in(window));
    state.room.map_or(configured, |room| configured.min(room.window / 4).max(1))
}

/// The usual allowance, less what the input takes beyond its own room, down to half.
fn undoubled(plan: &Plan, state: &State, input_tokens: usize) -> u32 {
    let usual = output_tokens(plan, state);
    room(plan, state).window.saturating_sub(input_tokens as u32).clamp(usual.div_ceil(2), usual)
}

/// Twice the usual allowance, or as much as the window leaves. Where the server has counted the
/// last prompt, only what has been said since is estimated.
pub(super) fn doubled(plan: &Plan, state: &State, estimate: usize) -> u32 {
    let usual = output_tokens(plan, state);
    let input_tokens = state.counted_prompt.map_or(estimate, |(counted, entries)| {
        let since = state.transcript.iter().skip(entries).map(TranscriptEntry::tokens);
        counted.saturating_add(since.sum())
    });
    let input_tokens = u32::try_from(input_tokens).unwrap_or(u32::MAX);
    room(plan, state).window.saturating_sub(input_tokens).clamp(usual, 2 * usual)
}

/// What may leave the view to make it fit. Until a run has changed something it can still fail
/// cleanly, and an answer from some of its notes would pass for one from all.
fn pageable(state: &State) -> &'static [Origin] {
    if !state.writes.is_empty() {
        return &[Origin::Aside, Origin::Injected, Origin::Task, Origin::Notes];
    }
    if state.replies > 0 || state.injected > 0 {
        return &[Origin::Aside, Origin::Injected, Origin::Task];
    }
    &[Origin::Aside]
}

/// The tools of the latest turn up to `index` that has any.
fn last_offered(plan: &Plan, state: &State, index: usize, is_shortened: bool) -> Vec<ToolSpec> {
    let mut turns = (0..=index).rev().map(|index| Spec::of(plan, state, index));
    let Some(spec) = turns.find(|spec| !spec.tools().is_empty()) else { return Vec::new() };
    let names = spec.tools();
    let own = names.iter().filter_map(|name| ToolSpec::of(plan, state, name));
    let mut tools: Vec<_> = own.collect();
    if state.has_paged_hide || is_shortened {
        tools.extend(paging::tool_specs(spec.paging_tools()));
    }
    tools
}

/// The schema that the server may hold the next reply to. The rest of a cut answer fits none.
pub(super) fn held_schema<'a>(plan: &'a Plan, spec: &Spec, turn: &Turn) -> Option<&'a Schema> {
    let must_call = spec.offers_tools(turn) && !spec.required(turn).is_empty();
    let is_whole_answer = spec.is_last() && !must_call && turn.fragments.is_empty();
    plan.agent.output_schema.as_ref().filter(|_| is_whole_answer && !turn.tries.drops_schema)
}

/// Fails when what must stay in view does not fit the window.
pub fn request(plan: &Plan, state: &State) -> Result<Request, String> {
    let before_any_turn = Turn::default();
    let turn = state.turn.as_ref().unwrap_or(&before_any_turn);
    let spec = Spec::of(plan, state, turn.index);
    let finalization = spec.finalization(turn);
    let offers_tools = spec.offers_tools(turn);
    let required = if offers_tools { spec.required(turn) } else { Vec::new() };

    let closing = finalization.map(|text| TranscriptEntry::user(text, Origin::Aside));
    let entries: Vec<&TranscriptEntry> = state.entries().chain(&closing).collect();
    let lasting = entries.len() - closing.iter().len();
    let least_room = if state.replies > 0 { LEAST_ROOM_ONCE_BEGUN } else { 0 };
    let fit = |tools: &[ToolSpec]| -> Result<(View, usize), String> {
        let fixed = tokens(state.system.len()) + tools.iter().map(ToolSpec::tokens).sum::<usize>();
        let budget = room(plan, state).input as usize;
        let limits = Limits {
            budget: budget.saturating_sub(fixed).max(least_room),
            page_bytes: paging::sizes(plan, state).page_bytes as usize,
            // Notes on part of a page would count the whole page as read.
            may_cut_newest: !turn.reading,
            may_page: pageable(state),
        };
        let view = context::view(&entries, lasting, &state.transcript.bookmarks, &limits);
        let view = view.map_err(|needed| {
            format!(
                "the prompts, tools, task and newest result need about {} tokens, but context_window less max_output_tokens leaves {budget}",
                fixed + needed
            )
        })?;
        let input_tokens = fixed + view.messages.iter().map(Message::tokens).sum::<usize>();
        Ok((view, input_tokens))
    };

    let own = if offers_tools { spec.tools() } else { Default::default() };
    let mut tools: Vec<_> = own.iter().filter_map(|name| ToolSpec::of(plan, state, name)).collect();
    let (mut view, mut input_tokens) = fit(&tools)?;
    let requires_paging = required.iter().any(|name| spec.paging_tools().contains(name));
    if offers_tools && (state.has_paged_hide || view.is_shortened || requires_paging) {
        tools.extend(paging::tool_specs(spec.paging_tools()));
        (view, input_tokens) = fit(&tools)?;
    }
    let mut withheld_tools = Vec::new();
    if tools.is_empty() {
        let last_offered = last_offered(plan, state, turn.index, view.is_shortened);
        let needed = input_tokens + last_offered.iter().map(ToolSpec::tokens).sum::<usize>();
        if needed <= room(plan, state).input as usize {
            withheld_tools = last_offered;
        }
    }
    Ok(Request {
        model: Model { context_window: state.context_window(plan), ..plan.agent.model.clone() },
        system: state.system.clone(),
        messages: view.messages,
        substitutes: state.files.substitutes.clone(),
        file_bytes: BTreeMap::new(),
        tools,
        withheld_tools,
        output_schema: held_schema(plan, &spec, turn).cloned(),
        is_correction: turn.tries.invalid_outputs > 0,
        required_tools: required.into_iter().map(str::to_owned).collect(),
        max_tokens: if turn.tries.doubled_tokens {
            doubled(plan, state, input_tokens)
        } else {
            undoubled(plan, state, input_tokens)
        },
        is_doubled: turn.tries.doubled_tokens,
        input_tokens,
        is_final: finalization.is_some(),
        governance_failure: view.failure,
        now: state.now(plan),
    })
}
