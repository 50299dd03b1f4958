//! A story given as data, whose every telling is held to G1 to G6.

use std::cell::RefCell;

use reqwest::Method;
use serde_json::Value;

use super::guarantees;
use super::steps::{Step, steps_seen};
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::*;

#[derive(PartialEq)]
pub enum Queues {
    Embedded,
    RabbitMq,
}

/// A story in which one call is made at a time, so that it passes the same points in every telling.
pub struct Scenario {
    pub queues: Queues,
    /// Changes the default project's definitions and scripts its fakes.
    pub define: fn(&Project),
    /// Sent to `tickets`.
    pub items: Vec<Value>,
    /// If given, a dead letter is expected. This is called, and the letter is moved back.
    pub repair: Option<fn(&Project)>,
    pub once_tools: &'static [&'static str],
    /// The calls made when nothing crashes, in order: `model` or `tool:<name>`.
    pub steps: &'static [&'static str],
    /// Every run that the items lead to. The last one answers to `last_queue`.
    pub runs: &'static [ExpectedRun],
    pub last_queue: &'static str,
}

pub struct ExpectedRun {
    pub queue: &'static str,
    pub tool_rounds: usize,
    pub output: &'static str,
}

/// What one telling of a scenario left behind.
pub struct Outcome {
    /// The crash points that the first daemon passed.
    pub trace: Vec<String>,
    pub steps: Vec<Step>,
    pub runs: Vec<Run>,
    /// Every copy. Both are empty on embedded queues, which only the daemon can read.
    pub outputs: Vec<Message>,
    pub dead_letters: Vec<Message>,
}

pub struct Run {
    /// Without the project's prefix.
    pub queue: String,
    pub record: Value,
    pub events: Vec<Value>,
    pub checkpoints: Vec<&'static str>,
}

pub async fn sweep_scenario(scenario: Scenario) {
    let calm = RefCell::new(None);
    sweep(async |crash_at| {
        let outcome = play(&scenario, crash_at).await;
        let trace = outcome.trace.clone();
        if crash_at.is_some() {
            guarantees::check(&scenario, calm.borrow().as_ref().unwrap(), &outcome);
        } else {
            let steps: Vec<_> = outcome.steps.iter().map(|step| &step.point).collect();
            assert_eq!(steps, scenario.steps);
            guarantees::check(&scenario, &outcome, &outcome);
            calm.replace(Some(outcome));
        }
        trace
    })
    .await;
}

async fn play(scenario: &Scenario, crash_at: Option<&str>) -> Outcome {
    let on_rabbitmq = scenario.queues == Queues::RabbitMq;
    let project = match scenario.queues {
        Queues::Embedded => Project::embedded().await,
        Queues::RabbitMq => Project::on_rabbitmq().await,
    };
    (scenario.define)(&project);
    let mut supervisor = Supervisor::start(&project, crash_at).await;

    send_items(scenario, &project, &mut supervisor).await;
    let mut dead_letters = Vec::new();
    if let Some(repair) = scenario.repair {
        let queue = project.dead_letters();
        let letter = supervisor.until("a dead letter", async |_| queue.try_take().await).await;
        // The redrive would otherwise race with the note that the letter was delivered.
        wait_for_endings(&mut supervisor, "dead", 1).await;
        repair(&project);
        project.tickets().publish(&letter).await;
        dead_letters.push(letter);
    }
    wait_for_endings(&mut supervisor, "completed", scenario.runs.len()).await;
    let trace = supervisor.trace().await;

    // Whatever the crash left behind, the items must still be known.
    let dropped = supervisor.daemon.logged("duplicate dropped").len();
    send_items(scenario, &project, &mut supervisor).await;
    let dropped = dropped + scenario.items.len();
    supervisor.daemon.wait_for_logs("duplicate dropped", dropped).await;

    let runs = read_runs(&project, &supervisor.daemon.api).await;
    supervisor.daemon.stop().await;
    let mut outputs = Vec::new();
    if on_rabbitmq {
        outputs = project.queue(scenario.last_queue).drain().await;
        dead_letters.extend(project.dead_letters().drain().await);
    }
    Outcome { trace, steps: steps_seen(&project), runs, outputs, dead_letters }
}

/// Sends each item as a careful producer would: again until it is accepted, and then no more.
async fn send_items(scenario: &Scenario, project: &Project, supervisor: &mut Supervisor<'_>) {
    let path = format!("/v1/queues/{}/items", project.queue_name("tickets"));
    for item in &scenario.items {
        let accepted = async |api: &Api| {
            if scenario.queues == Queues::Embedded {
                let request = api.request(Method::POST, &path).json(item);
                Response::try_to(request).await?.expect(202);
            } else {
                let ready = Response::try_to(api.request(Method::GET, "/readyz")).await?;
                (ready.status == 200).then_some(())?;
                project.tickets().send(item).await;
            }
            Some(())
        };
        supervisor.until("an item to be accepted", accepted).await;
    }
}

/// Waits until `count` runs have this status and nothing left to deliver.
async fn wait_for_endings(supervisor: &mut Supervisor<'_>, status: &str, count: usize) {
    let delivered = |run: &&Value| {
        let mut deliveries = run["deliveries"].as_array().unwrap().iter();
        deliveries.all(|delivery| delivery["state"] == "delivered")
    };
    let ended = async |api: &Api| {
        let request = api.request(Method::GET, &format!("/v1/runs?status={status}"));
        let page = Response::try_to(request).await?.expect(200).json();
        (page["runs"].as_array()?.iter().filter(delivered).count() >= count).then_some(())
    };
    supervisor.until(&format!("{count} {status} runs"), ended).await;
}

async fn read_runs(project: &Project, api: &Api) -> Vec<Run> {
    let mut runs = Vec::new();
    for record in api.runs("").await {
        runs.push(Run {
            queue: text(&record["queue"]).replace(&project.queue_name(""), ""),
            events: api.events(&record).await,
            checkpoints: api.checkpoints(&record).await,
            record,
        });
    }
    runs
}
