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
