//! What a model's reply means for the run.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::calls::key_in_round;
use super::event::{Event, Flaw, Room};
use super::message::{Call, Finish, Reply};
use super::names::Reason;
use super::request::{self, Request};
use super::state::{State, Turn};
use super::turn::{BLANKS_BEFORE_FINALIZING, Spec};
use super::wording;
use crate::config::{Plan, Schema};
use crate::data::{json, text};

const CONTINUATIONS: u32 = 3;
const OUTPUT_CORRECTIONS: u32 = 2;
const MALFORMED_RETRIES: u32 = 2;
const COMMENTARIES: u32 = 5;
const OVERFLOWS: u32 = 6;
const CALLS_PER_REPLY: usize = 1024;
const SMALLEST_INPUT_TOKENS: u32 = 512;

/// Records a reply. Calls run only when the model ended the reply itself.
pub fn model_replied(state: &State, request: &Request, mut reply: Reply) -> Event {
    reply.calls.retain(|call| !call.name.is_empty());
    let runs_calls = reply.finish == Finish::Stop
        && (1..=CALLS_PER_REPLY).contains(&reply.calls.len())
        && !request.is_final;
    if !runs_calls {
        return Event::ModelReplied { reply: Arc::new(reply) };
    }
    let mut ids = HashSet::new();
    for (index, call) in reply.calls.iter_mut().enumerate() {
        let mut seed = None;
        // The model may also have used the id that we would put in its place.
        while call.id.is_empty()
            || state.wire_ids.contains(&call.id)
            || !ids.insert(call.id.clone())
        {
            let seed = seed.get_or_insert_with(|| key_in_round(state.id, state.round + 1, index));
            call.id = Call::portable_id(seed);
            seed.push('+');
        }
    }
    Event::AwaitingTools { reply: Arc::new(reply) }
}

/// Settles a reply that runs no calls.
pub(super) fn judge(plan: &Plan, state: &State, turn: &Turn, reply: &Reply) -> Event {
    let spec = Spec::of(plan, state, turn.index);
    let has_calls = !reply.calls.is_empty() && spec.finalization(turn).is_none();
    let verdict = match &reply.finish {
        Finish::Refused => Event::failed(
            Reason::Refused,
            "the model refused, or a content filter stopped its reply",
        ),
        Finish::Error => Event::failed(Reason::Error, "the model's reply ended in an error"),
        Finish::Malformed if turn.tries.malformed_calls < MALFORMED_RETRIES => {
            Event::ReplyDiscarded { flaw: Flaw::MalformedCall }
        }
        Finish::Malformed => Event::failed(
            Reason::Error,
            "the server keeps rejecting its own model's tool call as malformed",
        ),
        Finish::Length => judge_cut(plan, state, turn, reply, has_calls),
        Finish::Other(reason) if has_calls => Event::failed(
            Reason::Error,
            format!(
                "the model asked for tools under the finish reason `{}`",
                text::head(reason, 40)
            ),
        ),
        Finish::Stop if has_calls => Event::failed(
            Reason::Error,
            format!("the model asked for more than {CALLS_PER_REPLY} calls at once"),
        ),
        Finish::Stop if reply.is_only_commentary() && turn.tries.commentaries < COMMENTARIES => {
            returned(Flaw::Commentary, wording::GO_ON.to_owned())
        }
        Finish::Stop | Finish::Other(_) => {
            judge_text(plan, &spec, turn, &(turn.fragments.clone() + &reply.text))
        }
    };
    // No run dies of an empty reply before it has been asked for without the schema.
    let is_empty = !has_calls && reply.text.trim().is_empty() && reply.finish != Finish::Refused;
    let goes_on = matches!(verdict, Event::ReplyDiscarded { .. } | Event::ReplyReturned { .. });
    if is_empty && !goes_on && request::held_schema(plan, &spec, turn).is_some() {
        return Event::ReplyDiscarded { flaw: Flaw::HeldToSchema };
    }
    verdict
}

fn judge_cut(plan: &Plan, state: &State, turn: &Turn, reply: &Reply, has_calls: bool) -> Event {
    let truncated =
        |what: &str| Event::failed(Reason::Truncated, format!("{what}; raise max_output_tokens"));
    if !has_calls && reply.text.trim().is_empty() {
        let usual = request::output_tokens(plan, state);
        let can_grow = request::request(plan, state)
            .is_ok_and(|sent| request::doubled(plan, state, sent.input_tokens) > usual);
        return if can_grow && !turn.tries.doubled_tokens {
            Event::ReplyDiscarded { flaw: Flaw::NoRoom }
        } else {
            truncated("the reply reached the token limit before it had any content")
        };
    }
    match (turn.tries.continuations < CONTINUATIONS, has_calls) {
        (false, _) => {
            truncated(&format!("the reply was still cut off after {CONTINUATIONS} continuations"))
        }
        (true, true) => returned(Flaw::CutCall, wording::CUT_CALL.to_owned()),
        (true, false) => returned(Flaw::CutText, wording::continue_after(&reply.text)),
    }
}

fn judge_text(plan: &Plan, spec: &Spec, turn: &Turn, answer: &str) -> Event {
    let required = spec.required(turn);
    let out_of_rounds = spec.is_out_of_rounds(turn);
    if !required.is_empty() {
        return returned(Flaw::RequiredTool, wording::required_tool(&required));
    }
    if answer.trim().is_empty() {
        return match turn.tries.blanks {
            _ if out_of_rounds => Event::failed(
                Reason::MaxIterations,
                "the rounds ran out, and the model gave no closing answer",
            ),
            BLANKS_BEFORE_FINALIZING.. => Event::failed(
                Reason::EmptyFinalResponse,
                "the model's reply was empty three times in a row",
            ),
            _ => Event::ReplyDiscarded { flaw: Flaw::Blank },
        };
    }
    match check_contract(plan, spec, answer) {
        Err(violations) if turn.tries.invalid_outputs < OUTPUT_CORRECTIONS => {
            returned(Flaw::InvalidOutput, wording::invalid_output(&violations))
        }
        Err(violations) => Event::failed(
            Reason::InvalidOutput,
            format!("the answer does not fit output_schema: {violations}"),
        ),
        Ok(()) => Event::TurnClosed { out_of_rounds },
    }
}

/// The same check, whichever runner gave the answer.
pub(super) fn check_contract(plan: &Plan, spec: &Spec, answer: &str) -> Result<(), String> {
    match &plan.agent.output_schema {
        Some(schema) if spec.is_last() => check_json(schema, answer),
        _ => Ok(()),
    }
}

fn returned(flaw: Flaw, message: String) -> Event {
    Event::ReplyReturned { flaw, message: message.into() }
}

/// The part of an answer that is meant as JSON: all of it, or else its one fenced block.
///
/// Of several blocks this gives all with the text between them, which is no JSON.
pub fn json_in(answer: &str) -> &str {
    let whole = answer.trim();
    if serde_json::from_str::<IgnoredAny>(whole).is_ok() {
        return whole;
    }
    let fenced = ["```", "~~~"].into_iter().find_map(|fence| {
        let (_, from_opening) = whole.split_once(fence)?;
        let (inside, _) = from_opening.rsplit_once(fence)?;
        Some(inside.trim_matches(|letter| fence.starts_with(letter)).trim())
    });
    let Some(inside) = fenced else { return whole };
    let without_language = ["jsonc", "json5", "json"].into_iter().find_map(|name| {
        let (language, json) = inside.split_at_checked(name.len())?;
        language.eq_ignore_ascii_case(name).then_some(json.trim())
    });
    without_language.unwrap_or(inside)
}

/// The object or array of `json_in`.
pub fn structure_in(answer: &str) -> Option<serde_json::Value> {
    let json: serde_json::Value = json::parse_untrusted(json_in(answer).as_bytes()).ok()?;
    (json.is_object() || json.is_array()).then_some(json)
}

/// Whether no prose surrounds what may be JSON in a trimmed answer.
pub fn is_all_json(answer: &str) -> bool {
    answer.starts_with(['{', '[']) || answer.starts_with("```") && answer.ends_with("```")
}

pub(super) fn check_json(schema: &Schema, answer: &str) -> Result<(), String> {
    let value = json::parse_untrusted(json_in(answer).as_bytes())
        .map_err(|error| format!("it is not JSON ({error})"))?;
    schema.check(&value)
}

/// `verdict` holds what is still missing, if anything.
pub fn goal_checked(plan: &Plan, verdict: Result<(), String>) -> Event {
    let Err(missing) = verdict else { return Event::GoalMet };
    let message = goal_message(plan);
    Event::GoalOpen {
        message: format!("{message}\n{}", text::head(missing.trim(), 4096)).trim_end().into(),
    }
}

/// What `goal_checked` was told is missing, given the message that it made.
pub(super) fn missing_in<'a>(plan: &Plan, message: &'a str) -> &'a str {
    message.strip_prefix(goal_message(plan).trim_end()).unwrap_or(message).trim()
}

fn goal_message(plan: &Plan) -> &str {
    plan.agent.goal.as_ref().and_then(|goal| goal.message.as_deref()).unwrap_or(wording::GOAL_OPEN)
}

/// The server refused `request` as too long, and may have said what its `window` is.
pub fn overflowed(plan: &Plan, state: &State, request: &Request, window: Option<u32>) -> Event {
    if state.overflows >= OVERFLOWS {
        let detail = format!(
            "the server still reports a context overflow after {OVERFLOWS} smaller requests"
        );
        return Event::failed(Reason::TooLarge, detail);
    }
    let room = request::room(plan, state);
    let sent = request.input_tokens as u32;
    let shrunk = |tokens: u32| (u64::from(tokens) * 7 / 10) as u32;
    Event::ContextOverflowed(
        match window.filter(|window| *window < sent.saturating_add(request.max_tokens)) {
            Some(window) if window < room.window => Room { window, input: room.input },
            // Our estimate of the input is too low, or the reply's allowance is what does not fit.
            _ => Room {
                window: shrunk(sent.saturating_add(request.max_tokens))
                    .max(2 * SMALLEST_INPUT_TOKENS)
                    .min(room.window),
                input: shrunk(sent).max(SMALLEST_INPUT_TOKENS).min(room.input),
            },
        },
    )
}
