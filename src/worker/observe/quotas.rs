//! Where a runner's quota stands, and the log's word of it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::config::{Runner, RunnerSettings};
use crate::store::Counter;
use crate::system::clock::{self, Millis};
use crate::system::lock::lock;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct Quota {
    #[schemars(with = "String")]
    pub runner: Runner,
    /// How many runs a window allows.
    pub runs: u64,
    pub remaining: u64,
    /// When the window ends. Null until a run opens one.
    #[serde(serialize_with = "as_time")]
    #[schemars(with = "Option<String>")]
    pub renews_at: Option<Millis>,
}

fn as_time<S: Serializer>(moment: &Option<Millis>, serializer: S) -> Result<S::Ok, S::Error> {
    moment.map(clock::timestamp).serialize(serializer)
}

impl Quota {
    /// Names the store's count of a window's runs, which is dated by the first of them.
    pub fn counter(runner: Runner) -> String {
        format!("quota:{}", runner.as_str())
    }

    /// `None` for a runner that has no quota.
    pub fn of(runner: Runner, settings: &RunnerSettings, used: Option<Counter>) -> Option<Self> {
        let quota = settings.quota?;
        let runs = u64::from(quota.runs.0);
        let window = clock::millis(quota.window.0);
        // A window that lies wholly ahead was opened by a clock that has since been corrected.
        let used = used.filter(|used| clock::now().abs_diff(used.at) < window);
        Some(Self {
            runner,
            runs,
            remaining: runs.saturating_sub(used.map_or(0, |used| used.value)),
            renews_at: used.map(|used| used.at.saturating_add(window)),
        })
    }
}

/// When each quota that has been logged as spent renews, so that a window gets one line however
/// many runs wait for the next.
#[derive(Default)]
pub struct QuotaLog(Mutex<BTreeMap<Runner, Millis>>);

impl QuotaLog {
    pub fn note(&self, Quota { runner, runs, remaining, renews_at }: Quota) {
        let Some(renews_at) = renews_at else { return };
        let mut spent = lock(&self.0);
        let name = runner.as_str();
        let at = tracing::field::display(clock::timestamp(renews_at));
        if remaining == 0 {
            if spent.insert(runner, renews_at) != Some(renews_at) {
                tracing::warn!(runner = name, runs, remaining, renews_at = at, "quota spent");
            }
        } else if spent.get(&runner).is_some_and(|earlier| *earlier != renews_at) {
            spent.remove(&runner);
            tracing::info!(runner = name, runs, remaining, renews_at = at, "quota renewed");
        }
    }
}
