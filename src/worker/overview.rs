//! The queues at a glance.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::Serialize;

use super::{RequestError, Worker};
use crate::config::{Destination, Ending, Route};
use crate::run::Status;
use crate::system::clock;
use crate::system::lock::lock;

const STEP_SECONDS: u64 = 10;
const STEPS: u64 = 90;

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    queues: Vec<QueueOverview>,
    webhooks: Vec<WebhookLeg>,
    /// Why the daemon is not ready.
    trouble: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct QueueOverview {
    name: String,
    curing: String,
    agent: String,
    concurrency: usize,
    paused: bool,
    /// Items not yet admitted. `None` when the broker cannot be asked.
    depth: Option<u64>,
    runs: BTreeMap<&'static str, u64>,
    collect_size: Option<u32>,
    schedule: Option<String>,
    routes: Vec<RouteOverview>,
    throughput: Throughput,
}

#[derive(Serialize, JsonSchema)]
struct RouteOverview {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    queue: Option<String>,
    when: Option<String>,
    on: Ending,
}

#[derive(Serialize, JsonSchema)]
struct WebhookLeg {
    name: String,
    event_type: Option<String>,
    queue: String,
}

/// The runs that this daemon has ended in each of the last steps, oldest first.
#[derive(Serialize, JsonSchema)]
struct Throughput {
    step_seconds: u64,
    completed: Vec<u64>,
    dead: Vec<u64>,
}

/// By queue: the steps in which runs ended, with how many completed and how many died.
#[derive(Default)]
pub struct Endings(Mutex<HashMap<String, VecDeque<Step>>>);

type Step = (u64, [u64; 2]);

fn current_step() -> u64 {
    clock::now() / 1000 / STEP_SECONDS
}

impl Endings {
    pub fn note(&self, queue: &str, has_died: bool) {
        let (mut all, now) = (lock(&self.0), current_step());
        let steps = all.entry(queue.to_owned()).or_default();
        if steps.back().is_none_or(|(step, _)| *step != now) {
            steps.retain(|(step, _)| step + STEPS > now);
            steps.push_back((now, [0; 2]));
        }
        steps.back_mut().into_iter().for_each(|(_, counts)| counts[usize::from(has_died)] += 1);
    }

    fn throughput(&self, queue: &str) -> Throughput {
        let (steps, now): (HashMap<_, _>, _) =
            (lock(&self.0).get(queue).into_iter().flatten().copied().collect(), current_step());
        let series = |which: usize| {
            (0..STEPS)
                .rev()
                .map(|age| steps.get(&now.saturating_sub(age)).map_or(0, |counts| counts[which]))
                .collect()
        };
        Throughput { step_seconds: STEP_SECONDS, completed: series(0), dead: series(1) }
    }
}

impl Worker {
    pub async fn overview(&self) -> Result<Overview, RequestError> {
        let (stats, mut queues) = (self.store.stats().await?, Vec::new());
        let depths = match self.broker.get() {
            Some(broker) => broker.depths(&self.plans.queues()).await,
            None => BTreeMap::new(),
        };
        for (name, plan) in self.plans.all_current() {
            let count = |status: &Status| {
                stats
                    .runs
                    .iter()
                    .find(|runs| runs.queue == name && runs.status == *status)
                    .map_or(0, |runs| runs.count)
            };
            let in_broker =
                depths.get(&name).copied().or(self.settings.broker.is_none().then_some(0));
            let schedule = lock(&self.schedules)
                .0
                .iter()
                .find(|schedule| schedule.queue == name)
                .map(|schedule| schedule.identity.trim().to_owned());
            queues.push(QueueOverview {
                curing: plan.curing.clone(),
                agent: plan.agent.name.clone(),
                concurrency: self.settings.concurrency(&name),
                paused: self.is_paused(&name).await?,
                depth: in_broker.map(|ready| {
                    u64::from(ready) + stats.backlog.get(&name).copied().unwrap_or_default()
                }),
                runs: Status::ALL.iter().map(|status| (status.as_str(), count(status))).collect(),
                collect_size: plan.collect.map(|collect| collect.size),
                schedule,
                routes: plan.routes.iter().map(RouteOverview::of).collect(),
                throughput: self.endings.throughput(&name),
                name,
            });
        }
        let legs = self.webhooks.iter().flat_map(|webhook| {
            webhook.routes.iter().map(|route| WebhookLeg {
                name: webhook.name.clone(),
                event_type: route.event_type.clone(),
                queue: route.queue.clone(),
            })
        });
        Ok(Overview { queues, webhooks: legs.collect(), trouble: self.trouble() })
    }
}

impl RouteOverview {
    fn of(route: &Route) -> Self {
        let (kind, queue) = match &route.to {
            Destination::Queue { queue, .. } => ("queue", Some(queue.clone())),
            Destination::Exchange { .. } => ("exchange", None),
            Destination::Reply => ("reply", None),
            Destination::File { .. } => ("file", None),
            Destination::Http(_) => ("http", None),
            Destination::Notify { .. } => ("notify", None),
        };
        Self {
            name: route.name.clone(),
            kind,
            queue,
            when: route.when.as_ref().map(|when| when.source().to_owned()),
            on: route.on,
        }
    }
}
