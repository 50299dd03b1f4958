//! Several daemons on one PostgreSQL database.

mod connecting;
mod control;
mod deliveries;
mod frozen;
mod gauges;
mod migration;
mod outages;
mod sharing;
mod takeover;
mod under_load;
mod upgrade;
mod waits;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// For tests that wait for a lease to run out.
const SHORT_LEASE: &str = "2s";
/// For tests in which nothing may depend on that.
const ENDLESS_LEASE: &str = "1h";

const LEASE_RAN_OUT: &str = "a daemon's lease has run out";

/// The daemons start at the same time.
async fn fleet_of<const N: usize>(project: &Project) -> [Daemon; N] {
    let daemons = join_all((0..N).map(|_| project.serve())).await;
    daemons.try_into().ok().unwrap()
}

fn set_concurrency(project: &Project, slots: usize) {
    project.set(&format!("queues.{}.concurrency", project.queue_name("tickets")), slots);
}

/// Waits until a metric, summed as Prometheus would sum it, has this value.
async fn wait_for_sum(daemons: &[&Daemon], name: &str, labels: &[(&str, &str)], sum: usize) {
    let reached = async || {
        let values = join_all(daemons.iter().map(|daemon| daemon.api.metric(name, labels))).await;
        (values.into_iter().flatten().sum::<f64>() == sum as f64).then_some(())
    };
    eventually(&format!("{name}{labels:?} to add up to {sum}"), reached).await;
}

fn count_of(events: &[Value], kind: &str) -> usize {
    events.iter().filter(|event| event["type"] == kind).count()
}
