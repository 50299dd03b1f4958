//! Starting a child. The step only records it, and the outbox makes the run.

use std::collections::BTreeMap;

use super::driver::{Driver, Result};
use crate::config::{Harness, child_queue};
use crate::run::{ChildCall, Outcome, SideEffect};
use crate::worker::journal::new_run_id;

impl Driver<'_> {
    pub async fn start_child(&mut self, call: ChildCall<'_>) -> Result {
        match self.plan_for_child(call.agent).await? {
            Ok(plan) => self.writer.record(call.open(new_run_id(), plan)),
            Err(cause) => {
                let refusal =
                    Outcome::Failed(format!("the agent was not started, because {cause}"));
                self.writer.record_outcome(self.plan, call.index, refusal);
            }
        }
        Ok(())
    }

    /// Today's definitions and provider of each agent below this one, which shape its answer too.
    pub fn descendants_identities(&self) -> impl Iterator<Item = String> {
        let mut found = BTreeMap::new();
        let mut pending: Vec<_> = self.plan.agent.children().map(child_queue).collect();
        while let Some(queue) = pending.pop() {
            if !found.contains_key(&queue)
                && let Some(today) = self.executor.plans.current(&queue)
            {
                let agent = &today.plan.agent;
                pending.extend(agent.children().map(child_queue));
                let provider = self.executor.effects.provider_identity(&agent.model);
                found.insert(queue, provider + &today.digest);
            }
        }
        found.into_values()
    }

    /// The digest of the agent's definitions today, or why it may not run.
    async fn plan_for_child(&self, agent: &str) -> Result<std::result::Result<String, String>> {
        let state = &self.writer.state;
        let limits = self.executor.limits;
        let Some(today) = self.executor.plans.current(&child_queue(agent)) else {
            return Ok(Err(format!("{agent} is no longer defined as a child")));
        };
        let has_own_writes =
            today.plan.agent.harness.as_ref().is_some_and(Harness::can_change_things);
        Ok(if has_own_writes && !state.may(SideEffect::Write) {
            Err("it could change things, and this is a trial run".into())
        } else if state.ancestors().count() >= limits.child_depth {
            Err(format!("children go only {} deep (limits.child_depth)", limits.child_depth))
        } else if self.executor.journals.runs_below_root(state).await? >= limits.children {
            Err(format!("this task has had its {} children (limits.children)", limits.children))
        } else {
            Ok(today.digest)
        })
    }
}
