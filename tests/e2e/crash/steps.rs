//! The calls that a run makes, as the fakes saw them. This evidence owes nothing to the journal.

use crate::support::*;

pub struct Step {
    /// The name of its crash points: `model` or `tool:<name>`.
    pub point: String,
    /// Equal for a call and its repeats, and for nothing else.
    pub identity: String,
    pub request: Request,
}

/// In order of arrival.
pub fn steps_seen(project: &Project) -> Vec<Step> {
    let model = project.model.server.requests().into_iter().filter_map(|request| {
        let chat = Chat::of(&request);
        // A request with no system prompt is a probe of the provider, and no run's step.
        let prompt = *chat.said_by("system").first()?;
        Some(Step {
            point: "model".to_owned(),
            identity: format!("round {} of {prompt:?} on {:?}", chat.round(), chat.input()),
            request,
        })
    });
    let tools = project.tools.requests().into_iter().map(|request| Step {
        point: format!("tool:{}", request.tool()),
        identity: format!("{} with {}", request.uri, String::from_utf8_lossy(&request.body)),
        request,
    });
    let mut steps: Vec<_> = model.chain(tools).collect();
    steps.sort_by_key(|step| step.request.arrived);
    steps
}

/// Whether the daemon died after it began this call, and before a commit recorded the outcome.
pub fn was_in_flight(trace: &[String], call: &str) -> bool {
    let is = |side: &str, point: &String| point.starts_with(&format!("{side}:{call}#"));
    let Some(begun) = trace.iter().rposition(|point| is("before", point)) else { return false };
    let mut since_it_returned = trace[begun..].iter().skip_while(|point| !is("after", point));
    let records = ["awaiting_tools", "model_replied", "tool_finished", "hook_finished", "goal_"];
    !since_it_returned.any(|point| {
        point.starts_with("after:commit:") && records.iter().any(|event| point.contains(event))
    })
}

/// The model was asked `calls` different things, and only a call in flight was asked twice.
#[track_caller]
pub fn assert_model_calls(project: &Project, trace: &[String], calls: usize) {
    let mut chats = project.model.chats();
    let sent = chats.len();
    chats.dedup();
    assert_eq!(chats.len(), calls, "{chats:#?}");
    assert!(sent <= calls + usize::from(was_in_flight(trace, "model")), "G3: a reply was lost");
}
