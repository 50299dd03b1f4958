//! How a launch ended, even one that never started or whose worker stopped.

use super::reading::Reading;
use super::{Folder, strays};
use crate::config::{Harness, Runner};
use crate::run::{Fault, LaunchOutcome, LaunchReport, RunnerFailure};

/// A report that still lacks its transcript.
pub struct Ended {
    pub report: LaunchReport,
    pub conversation: Option<String>,
}

impl Ended {
    /// `unaccounted` has the grants, if the stream may not show every tool that ran.
    pub(super) fn of(
        runner: Runner,
        reading: Reading,
        outcome: LaunchOutcome,
        unaccounted: Option<&Harness>,
    ) -> Self {
        let Reading { conversation, model, usage, mut effects, .. } = reading;
        if effects.is_empty() {
            effects.extend(
                unaccounted
                    .into_iter()
                    .flat_map(Harness::tools_that_change_things)
                    .map(str::to_owned),
            );
        }
        Self {
            conversation,
            report: LaunchReport { runner, outcome, model, usage, effects, transcript: None },
        }
    }

    pub fn without_starting(runner: Runner, cause: &str) -> Self {
        let failure =
            RunnerFailure::new(Fault::Failed, format!("it could not be started: {cause}"));
        Self::of(runner, Reading::default(), LaunchOutcome::Failed(failure), None)
    }

    /// Ends what a stopped worker's launch left running, and reads what it had printed.
    pub async fn salvage(
        runner: Runner,
        harness: Option<&Harness>,
        folder: &Folder,
        launch: u32,
    ) -> Self {
        let outcome = if strays::end(folder.run).await {
            LaunchOutcome::Interrupted
        } else {
            LaunchOutcome::Failed(RunnerFailure::new(
                Fault::Failed,
                "processes of its last launch could not be ended",
            ))
        };
        let mut reading = Reading::default();
        let printed = tokio::fs::read(folder.spool(launch)).await.unwrap_or_default();
        for line in String::from_utf8_lossy(&printed).lines() {
            reading.read(runner, line);
        }
        // claude's next result counts the whole conversation.
        if runner == Runner::Claude {
            reading.usage.cost_usd = 0.0;
        }
        Self::of(runner, reading, outcome, harness)
    }
}
