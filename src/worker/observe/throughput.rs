//! How many runs have ended lately, for the console's charts.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::Serialize;

use crate::system::clock;
use crate::system::lock::lock;

const STEP_SECONDS: u64 = 10;
const STEPS: u64 = 90;

/// The runs that this daemon has ended in each of the last steps, oldest first.
#[derive(Serialize, JsonSchema)]
pub struct Throughput {
    step_seconds: u64,
    completed: Vec<u64>,
    dead: Vec<u64>,
}

/// By queue, the steps in which runs ended.
#[derive(Default)]
pub struct Endings(Mutex<HashMap<String, VecDeque<Step>>>);

#[derive(Clone, Copy, Default)]
struct Step {
    number: u64,
    completed: u64,
    dead: u64,
}

fn current_step() -> u64 {
    clock::now() / 1000 / STEP_SECONDS
}

impl Endings {
    pub fn note(&self, queue: &str, has_died: bool) {
        let mut all = lock(&self.0);
        let now = current_step();
        let steps = all.entry(queue.to_owned()).or_default();
        if steps.back().is_none_or(|step| step.number != now) {
            steps.retain(|step| step.number + STEPS > now);
            steps.push_back(Step { number: now, ..Step::default() });
        }
        if let Some(step) = steps.back_mut() {
            step.dead += u64::from(has_died);
            step.completed += u64::from(!has_died);
        }
    }

    pub fn throughput(&self, queue: &str) -> Throughput {
        let all = lock(&self.0);
        let now = current_step();
        let by_number: HashMap<_, _> =
            all.get(queue).into_iter().flatten().map(|step| (step.number, *step)).collect();
        let at_age =
            |age: u64| by_number.get(&now.saturating_sub(age)).copied().unwrap_or_default();
        let steps = || (0..STEPS).rev().map(at_age);
        Throughput {
            step_seconds: STEP_SECONDS,
            completed: steps().map(|step| step.completed).collect(),
            dead: steps().map(|step| step.dead).collect(),
        }
    }
}
