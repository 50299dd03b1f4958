//! An agent's own programs: its hooks, and the check of its goal.

use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::driver::{Driver, Result};
use crate::config::{Command, Hook};
use crate::data::json;
use crate::run::{self, Event, Reason, Record};
use crate::system::crash_point;
use crate::tool::Script;

const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
const GOAL_TIMEOUT: Duration = Duration::from_secs(120);

impl Driver<'_> {
    pub async fn run_pre_run_hook(&mut self, command: &Command) -> Result {
        let (worker, run, record) =
            (self.worker, self.journal.state.id, json::to_bytes(&Record::of(&self.journal.state)));
        if let Some(outcome) =
            self.perform(worker.run_hook(Hook::PreRun, command, run, &record)).await?
        {
            self.journal.record(Event::HookFinished { hook: Hook::PreRun, error: outcome.err() });
        }
        Ok(())
    }

    pub async fn check_goal(&mut self, command: &Command, answer: Arc<str>) -> Result {
        let mut record = Record::of(&self.journal.state);
        record.output = Some(answer);
        let (worker, run, record) = (self.worker, record.run_id, json::to_bytes(&record));
        let check =
            worker.tools.run_goal(Script { command, run, record: &record, timeout: GOAL_TIMEOUT });
        if let Some(outcome) = self.perform(crash_point::around(|| "goal".into(), check)).await? {
            self.journal.record(match outcome {
                // The shell's way of saying that it could not run the command.
                Ok((code @ (126 | 127), _)) => Event::failed(
                    Reason::Error,
                    format!("the goal's command could not be run (status {code})"),
                ),
                Ok((code, missing)) => {
                    run::goal_checked(self.plan, if code == 0 { Ok(()) } else { Err(missing) })
                }
                Err(cause) => {
                    Event::failed(Reason::Error, format!("the goal could not be checked: {cause}"))
                }
            });
        }
        Ok(())
    }
}

impl Worker {
    /// What a hook prints may quote the run, so the error leaves it out.
    pub(super) async fn run_hook(
        &self,
        hook: Hook,
        command: &Command,
        run: run::RunId,
        record: &[u8],
    ) -> std::result::Result<(), String> {
        let script = self.tools.run_hook(Script { command, run, record, timeout: HOOK_TIMEOUT });
        match crash_point::around(|| format!("hook:{}", hook.as_str()), script).await? {
            0 => Ok(()),
            code => Err(format!("it exited with status {code}")),
        }
    }
}
