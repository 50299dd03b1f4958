//! Sending an agent's own requests, for `doctor`.

use std::time::Duration;

use super::Providers;
use super::fault::{Fault, Kind};
use crate::config::{EffortWithTools, Quirks, Source};
use crate::run::{Finish, Reply, Request};

/// A server that will not take a request says so at once, however long its model would write.
const PATIENCE: Duration = Duration::from_secs(30);

/// What overflows leave of a run's allowance for a reply, at the least.
const SHRUNK_OUTPUT_TOKENS: u32 = 256;

#[derive(Debug, PartialEq)]
pub enum Rehearsed {
    Taken,
    /// Runs would go on, but perhaps not as their definition says.
    Doubtful(String),
    Refused(String),
}

impl Providers {
    /// Sends `request` to the provider `name`, and does nothing that the reply asks for.
    pub async fn rehearse(&self, name: &str, request: &Request) -> Rehearsed {
        let lane = match self.lane(name, &request.model) {
            Ok(lane) => lane,
            Err(cause) => return Rehearsed::Refused(cause),
        };
        if matches!(lane.upstream.settings.source, Source::Replay(_)) {
            return Rehearsed::Taken;
        }
        let _in_flight = lane.upstream.allowance.enter().await;
        let mut quirks = lane.quirks_for(request);
        let mut outcome = lane.send_with(request, &mut quirks, PATIENCE).await;
        let recovery = recovery(request, &outcome);
        if let Some((max_tokens, _)) = recovery {
            // A run asks for an empty reply again without the schema.
            let output_schema = request.output_schema.clone().filter(|_| outcome.is_err());
            let again = Request { max_tokens, output_schema, ..request.clone() };
            outcome = lane.send_with(&again, &mut quirks, PATIENCE).await;
        }
        match outcome {
            Err(fault) => match fault.kind {
                Kind::OutOfTime | Kind::Throttled | Kind::Overloaded => {
                    Rehearsed::Doubtful(format!("not proven: {}", fault.detail()))
                }
                Kind::Overflow(_) => Rehearsed::Refused(format!(
                    "its prompts and tools are too long even without an item: {}",
                    fault.detail()
                )),
                _ => Rehearsed::Refused(fault.detail()),
            },
            Ok(reply) if reply.finish == Finish::Refused => {
                Rehearsed::Refused("the model or a content filter refused its prompt".into())
            }
            Ok(reply) if is_cut_before_content(&reply) => Rehearsed::Refused(
                "the reply reached the token limit before it had any content; raise max_output_tokens"
                    .into(),
            ),
            Ok(reply) => {
                let doubt = recovery.map(|(_, doubt)| doubt).or(loss(request, quirks, &reply));
                doubt.map_or(Rehearsed::Taken, |doubt| Rehearsed::Doubtful(doubt.into()))
            }
        }
    }
}

fn is_cut_before_content(reply: &Reply) -> bool {
    reply.finish == Finish::Length && reply.calls.is_empty() && reply.text.trim().is_empty()
}

/// The allowance with which a run would ask again, and what to say if that works.
fn recovery(request: &Request, outcome: &Result<Reply, Fault>) -> Option<(u32, &'static str)> {
    let usual = request.max_tokens;
    let left_of = |window: u32| window.saturating_sub(request.input_tokens as u32);
    match outcome {
        Ok(reply) if is_cut_before_content(reply) => Some((
            left_of(request.model.context_window).clamp(usual, usual.saturating_mul(2)),
            "a reply was cut before it had any content, and had to be asked for again; raise max_output_tokens",
        )),
        Err(Fault { kind: Kind::Overflow(window), .. }) => {
            let fits = window.is_none_or(|window| left_of(window) >= usual.min(window / 4));
            fits.then_some((
                usual.min(SHRUNK_OUTPUT_TOKENS),
                "the server takes its requests only with fewer tokens; lower context_window or max_output_tokens",
            ))
        }
        _ => None,
    }
}

/// What the agent asks for and does not get, when its request is taken with `quirks`.
fn loss(request: &Request, quirks: Quirks, reply: &Reply) -> Option<&'static str> {
    let model = &request.model;
    let loses_reasoning = match quirks.effort_with_tools {
        EffortWithTools::Usual => false,
        EffortWithTools::Omitted => model.reasoning_effort.is_some(),
        EffortWithTools::None => {
            model.thinking != Some(false) && model.reasoning_effort.as_deref() != Some("none")
        }
    };
    if loses_reasoning && !request.tools.is_empty() {
        Some("the model takes tools here only at the cost of its reasoning; use `kind: responses`")
    } else if quirks.no_reasoning_effort && model.reasoning_effort.is_some() {
        Some("its `reasoning_effort` is left out, since the model does not take it")
    } else if model.thinking == Some(false) && reply.has_thought() {
        Some("the model thinks in spite of `thinking: false`")
    } else {
        None
    }
}
