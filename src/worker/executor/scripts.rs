//! An agent's own programs: its `pre_run` hook, and the check of its goal.

use std::sync::Arc;
use std::time::Duration;

use super::driver::{Driver, Result};
use crate::config::{Command, Hook};
use crate::data::json;
use crate::run::{self, Event, Reason, Record};
use crate::tool::Script;

const GOAL_TIMEOUT: Duration = Duration::from_secs(120);

impl Driver<'_> {
    pub async fn run_pre_run_hook(&mut self, command: &Command) -> Result {
        let record = json::to_bytes(&Record::of(&self.writer.state));
        let hook = self.executor.effects.run_pre_run_hook(command, self.writer.state.id, &record);
        if let Some(outcome) = self.perform(hook).await? {
            self.writer.record(Event::HookFinished { hook: Hook::PreRun, error: outcome.err() });
        }
        Ok(())
    }

    pub async fn check_goal(&mut self, command: &Command, answer: Arc<str>) -> Result {
        let mut record = Record::of(&self.writer.state);
        record.output = Some(answer);
        let script = Script {
            command,
            run: record.run_id,
            record: &json::to_bytes(&record),
            timeout: GOAL_TIMEOUT,
        };
        let Some(outcome) = self.perform(self.executor.effects.check_goal(script)).await? else {
            return Ok(());
        };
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
        Ok(())
    }
}
