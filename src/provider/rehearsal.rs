//! Sending an agent's own requests, for `doctor`.

use std::time::Duration;

use super::Providers;
use super::fault::Kind;
use crate::config::{EffortWithTools, Source};
use crate::run::{Finish, Request};

/// A server that will not take a request says so at once, however long its model would write.
const PATIENCE: Duration = Duration::from_secs(30);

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
        let reply = match lane.send(request, PATIENCE).await {
            Ok(reply) => reply,
            Err(fault) => {
                return match fault.kind {
                    Kind::OutOfTime | Kind::Throttled | Kind::Overloaded | Kind::Overflow(_) => {
                        Rehearsed::Doubtful(format!("not proven: {}", fault.detail()))
                    }
                    _ => Rehearsed::Refused(fault.detail()),
                };
            }
        };
        let quirks = lane.quirks_for(request);
        let model = &request.model;
        let loses_reasoning = match quirks.effort_with_tools {
            EffortWithTools::Usual => false,
            EffortWithTools::Omitted => model.reasoning_effort.is_some(),
            EffortWithTools::None => {
                model.thinking != Some(false) && model.reasoning_effort.as_deref() != Some("none")
            }
        };
        let doubt = if reply.finish == Finish::Refused {
            "the model or a content filter refused its prompt"
        } else if loses_reasoning && !request.tools.is_empty() {
            "the model takes tools here only at the cost of its reasoning; use `kind: responses`"
        } else if model.thinking == Some(false)
            && (reply.usage.reasoning_tokens > 0 || !reply.reasoning.is_empty())
        {
            "the model thinks in spite of `thinking: false`"
        } else {
            return Rehearsed::Taken;
        };
        Rehearsed::Doubtful(doubt.into())
    }
}
