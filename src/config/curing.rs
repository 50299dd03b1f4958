//! `*.curing.yaml`: binds a queue to an agent and its outputs.

use std::time::Duration;

use serde::Deserialize;

use super::catalogue::Catalogue;
use super::plan::{Destination, Plan, Route};
use super::problem::Problem;
use super::values::{QueueName, Span, Within};
use super::yaml::{At, OneOrMany};

pub const DEFAULT_ATTEMPTS: u32 = 3;
pub const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CuringFile {
    pub name: At<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    #[serde(rename = "hide_types")]
    _hide_types: Option<Vec<String>>,
    agent: At<String>,
    pub queue: At<QueueName>,
    page_size_bytes: Option<Within<0, 100_000_000>>,
    max_attempts: Option<Within<0, 1_000_000>>,
    retry_delay: Option<Span>,
    timeout_seconds: Option<u32>,
    output: Option<At<OneOrMany<RouteKeys>>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteKeys {
    name: Option<String>,
    #[serde(rename = "type")]
    kind: Option<RouteKind>,
    queue: Option<QueueName>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RouteKind {
    Queue,
}

impl CuringFile {
    pub fn read(&self, agents: &Catalogue<Plan>) -> Result<Plan, Problem> {
        let alone = agents.get("agent", &self.agent)?;
        let timeout =
            self.timeout_seconds.map(|seconds| Span(Duration::from_secs(seconds.into())).limit());
        // As in leather, 0 asks for the default.
        let unless_zero = |number: u32| (number > 0).then_some(number);
        Ok(Plan {
            curing: self.name.value.clone(),
            agent: alone.agent.clone(),
            routes: read_routes(alone.routes.clone(), self.output.as_ref())?,
            max_attempts: self
                .max_attempts
                .and_then(|attempts| unless_zero(attempts.0))
                .unwrap_or(alone.max_attempts),
            retry_delay: self.retry_delay.map_or(alone.retry_delay, |delay| delay.0),
            timeout: match (timeout, alone.timeout) {
                (Some(curing), super::agent::DEFAULT_RUN_TIMEOUT) => curing,
                (curing, agent) => curing.unwrap_or(agent).min(agent),
            },
            page_size_bytes: self
                .page_size_bytes
                .and_then(|bytes| unless_zero(bytes.0))
                .map(u64::from),
        })
    }
}

/// Adds the routes written under `output` to `routes`.
pub fn read_routes(
    mut routes: Vec<Route>,
    output: Option<&At<OneOrMany<RouteKeys>>>,
) -> Result<Vec<Route>, Problem> {
    let Some(output) = output else { return Ok(routes) };
    for keys in &output.0 {
        let (usual_name, to) = match (keys.kind, &keys.queue) {
            (None | Some(RouteKind::Queue), Some(QueueName(queue))) => {
                (format!("queue:{queue}"), Destination::Queue { queue: queue.clone() })
            }
            (_, None) => return Err(output.place.problem_with("output", "a route needs `queue`")),
        };
        let name = keys.name.clone().unwrap_or(usual_name);
        if routes.iter().any(|route| route.name == name) {
            return Err(output.place.problem_with(
                "output",
                format!("two routes are called `{name}`; give one a `name`"),
            ));
        }
        routes.push(Route { name, to });
    }
    Ok(routes)
}
