//! An agent's own programs: its hooks, `prepare`, and the check of its goal.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::driver::{Driver, Result};
use crate::config::{Command, Hook};
use crate::data::json;
use crate::run::{self, Event, Fault, Reason, Record, RunnerFailure};
use crate::tool::{Script, Site};

const GOAL_TIMEOUT: Duration = Duration::from_secs(120);

/// The exit code by which `before_tools` rejects the calls.
const REJECTS: i32 = 2;

#[derive(Serialize)]
struct HookInput {
    #[serde(flatten)]
    record: Record,
    #[serde(flatten)]
    round: Option<Value>,
}

impl<'a> Driver<'a> {
    fn hook_input(&self, round: Option<Value>) -> Vec<u8> {
        json::to_bytes(&HookInput { record: Record::of(&self.writer.state), round })
    }

    pub async fn run_hook(
        &mut self,
        hook: Hook,
        command: &Command,
        round: Option<Value>,
    ) -> Result {
        let input = self.hook_input(round);
        let running = self.executor.effects.run_hook(hook, command, self.writer.state.id, &input);
        if let Some(outcome) = self.perform(running).await? {
            self.writer.record(Event::HookFinished { hook, error: outcome.err() });
        }
        Ok(())
    }

    pub async fn judge_calls(&mut self, command: &Command, round: Value) -> Result {
        let input = self.hook_input(Some(round));
        let asking = self.executor.effects.ask_policy(command, self.writer.state.id, &input);
        let Some(outcome) = self.perform(asking).await? else { return Ok(()) };
        let failed = |cause: String| {
            Event::failed(Reason::Error, format!("the before_tools hook failed: {cause}"))
        };
        self.writer.record(match outcome {
            Ok((0, _)) => Event::CallsJudged { rejection: None },
            Ok((REJECTS, reason)) => Event::CallsJudged { rejection: Some(reason) },
            Ok((code, said)) => failed(format!("it exited with status {code}{}{said}", run::SAID)),
            Err(cause) => failed(cause),
        });
        Ok(())
    }

    pub async fn run_prepare(&mut self, command: &Command) -> Result {
        let mut site = Site::of(self.plan, self.writer.state.id);
        site.starts_in_folder |= self.writer.state.is_on_harness();
        let timeout = self.writer.time_left(self.plan);
        let script = Script { command, site, record: &self.hook_input(None), timeout };
        // Of what it leaves, the next step keeps only new files, and only if it has ended well.
        self.has_checkout = false;
        let Some(outcome) = self.perform(self.executor.effects.prepare(script)).await? else {
            return Ok(());
        };
        let (cause, said) = match outcome {
            Ok((0, _)) => match self.keep_prepared_files().await {
                Ok(()) => {
                    self.writer.record(Event::Prepared { error: None });
                    return Ok(());
                }
                Err(cause) => ("its files could not be listed".into(), cause),
            },
            Ok((code, said)) => (format!("it exited with status {code}"), said),
            Err(cause) => (cause.clone(), cause),
        };
        self.writer.record(Event::Prepared { error: Some(said) });
        let failure = RunnerFailure::new(Fault::Failed, format!("`prepare` failed: {cause}"));
        self.writer.record(Event::RunnerFailed(failure));
        Ok(())
    }

    pub async fn check_goal(&mut self, command: &Command, answer: Arc<str>) -> Result {
        let record = self.record_with(answer);
        let script = self.goal_script(command, &record);
        // What a check leaves is none of the run's changes, so the next step discards it.
        self.has_checkout = false;
        let Some(outcome) = self.perform(self.executor.effects.check_goal(script)).await? else {
            return Ok(());
        };
        self.record_goal(outcome);
        Ok(())
    }

    pub fn record_with(&self, answer: Arc<str>) -> Vec<u8> {
        let mut record = Record::of(&self.writer.state);
        record.output = Some(answer);
        json::to_bytes(&record)
    }

    pub fn goal_script<'s>(&self, command: &'s Command, record: &'s [u8]) -> Script<'s>
    where
        'a: 's,
    {
        let site = Site::of(self.plan, self.writer.state.id);
        Script { command, site, record, timeout: GOAL_TIMEOUT }
    }

    pub fn record_goal(&mut self, outcome: std::result::Result<(i32, String), String>) {
        self.writer.record(match outcome {
            Ok((0, _)) => run::goal_checked(self.plan, Ok(())),
            // The shell's way of saying that it could not run the command.
            Ok((code @ (126 | 127), _)) => Event::failed(
                Reason::Error,
                format!("the goal's command could not be run (status {code})"),
            ),
            Ok((_, missing)) => run::goal_checked(self.plan, Err(missing)),
            Err(cause) => {
                Event::failed(Reason::Error, format!("the goal could not be checked: {cause}"))
            }
        });
    }
}
