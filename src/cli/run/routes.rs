//! `run --routes`: which outputs are sent, how long they are waited for, and what came of them.

use std::time::Duration;

use tokio::time::Instant;

use crate::cli::{Failure, Result, cell};
use crate::config::{Config, Plan, Route};
use crate::run::{DeliveryState, Record, RunId};
use crate::worker::Worker;

/// Someone is waiting for this command, so a failing route is retried for no longer.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// After a failure, for deliveries that have had none. They may be behind a pause that it caused.
const PATIENCE_FOR_THE_REST: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The agent's own routes.
pub fn of(plan: &Plan, config: &Config) -> Result<Vec<Route>> {
    let agent = &plan.agent.name;
    let on_queue = config
        .curings
        .iter()
        .find(|(_, other)| other.agent.name == *agent && !other.inlet.is_for_children);
    if plan.routes.is_empty() {
        let hint = on_queue.filter(|(_, curing)| !curing.routes.is_empty()).map(|(queue, _)| {
            format!("; for those of its curing, use `currier submit {queue} --wait`")
        });
        return Err(Failure::Usage(format!(
            "--routes has nothing to send, since the agent {agent} has no `output`{}",
            hint.unwrap_or_default()
        )));
    }
    // A queue's plan starts with the same routes, and has told their queues from their groups.
    let routes = on_queue.map_or(&plan.routes, |(_, curing)| &curing.routes);
    let hasty = |route: &Route| Route {
        give_up_after: Some(route.give_up_after.unwrap_or(GIVE_UP_AFTER).min(GIVE_UP_AFTER)),
        ..route.clone()
    };
    Ok(routes.iter().take(plan.routes.len()).map(hasty).collect())
}

/// A receiver's `Retry-After` can keep a failed delivery pending for hours, and is not sat out.
pub async fn wait_for_deliveries(worker: &Worker, run: RunId) {
    let mut first_failure = None;
    while let Ok(Record { mut deliveries, .. }) = worker.inspector.record(run).await {
        if deliveries.iter().any(|delivery| delivery.error.is_some()) {
            first_failure.get_or_insert_with(Instant::now);
        }
        deliveries.retain(|delivery| {
            matches!(delivery.state, DeliveryState::Held | DeliveryState::Pending)
        });
        let all_have_failed = deliveries.iter().all(|delivery| delivery.error.is_some());
        let patience = if all_have_failed { GIVE_UP_AFTER } else { PATIENCE_FOR_THE_REST };
        if deliveries.is_empty()
            || first_failure.is_some_and(|at| at.elapsed() > patience)
            || worker.lifecycle.draining().is_cancelled()
        {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// A line for each output that was not delivered.
pub fn failures(record: &Record) -> Vec<String> {
    let mut failures = Vec::new();
    for delivery in &record.deliveries {
        if !matches!(delivery.state, DeliveryState::Delivered) {
            let name = cell(&serde_json::json!(delivery)["name"]);
            let cause = delivery.error.as_deref().unwrap_or("the command stopped waiting for it");
            failures
                .push(format!("the output `{name}` was not delivered: {}", cell(&cause.into())));
        }
    }
    failures
}
