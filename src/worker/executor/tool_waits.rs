//! A run's waits for the hosts and servers of its tools. They are not working time.

use std::collections::BTreeMap;

use super::driver::{Driver, Result};
use crate::config::{Action, McpTool};
use crate::run::{Dispatch, Event, Outcome, Reason, Work};
use crate::tool::{Admission, Away, Listed, Pass, Unsent, Waiter};

/// It lives as long as the driver, so a restart gives each call its whole patience again.
#[derive(Default)]
pub struct ToolWaits {
    /// By a call's idempotency key, or the name of a server that is to list its tools.
    /// Boxed, since even an empty map keeps room for eleven.
    waiters: BTreeMap<String, Box<Waiter>>,
    /// The key of the one that the run waits for.
    awaited: String,
}

impl ToolWaits {
    pub fn forget(&mut self, key: &str) {
        self.waiters.remove(key);
    }

    /// The error is the call's, whose patience is spent.
    fn bear(&mut self, key: &str, away: Away) -> std::result::Result<(), String> {
        let Some(waiter) = self.waiters.get_mut(key) else { return Err(away.to_string()) };
        waiter.bear(away).inspect_err(|_| self.forget(key))
    }
}

impl Driver<'_> {
    /// The calls that may be sent now. If there are none, the run is set to wait for the first.
    pub fn admit<'c>(&mut self, calls: Vec<Dispatch<'c>>) -> Vec<(Dispatch<'c>, Option<Pass>)> {
        let mut admitted = Vec::new();
        let mut first_held = None;
        for call in calls {
            match self.admission(&call) {
                None => admitted.push((call, None)),
                Some(Admission::Go(pass)) => admitted.push((call, Some(pass))),
                Some(Admission::Wait(cause)) => {
                    first_held.get_or_insert((call.idempotency_key, cause));
                }
                Some(Admission::GiveUp(error)) if admitted.is_empty() => {
                    self.tool_waits.forget(&call.idempotency_key);
                    self.writer.record_outcome(self.plan, call.index, Outcome::Failed(error));
                    // The error may end the run, so the rest are decided again.
                    return Vec::new();
                }
                Some(Admission::GiveUp(_)) => {}
            }
        }
        if let Some((key, cause)) = first_held.filter(|_| admitted.is_empty()) {
            self.await_tool(key, cause);
        }
        admitted
    }

    /// `None` for a call that has no gate to pass.
    fn admission(&mut self, call: &Dispatch<'_>) -> Option<Admission> {
        let Work::Tool { tool, .. } = &call.work else { return None };
        let waiters = &mut self.tool_waits.waiters;
        let key = &call.idempotency_key;
        if !waiters.contains_key(key) {
            waiters.insert(key.clone(), Box::new(self.executor.effects.tool_waiter(tool)?));
        }
        waiters.get_mut(key).map(|waiter| waiter.admit())
    }

    fn await_tool(&mut self, key: String, cause: String) {
        self.tool_waits.awaited = key;
        self.writer.record(Event::ToolAwaited { cause });
    }

    /// The call had no effect. It is left to be sent again, unless its patience is spent.
    pub fn defer(&mut self, call: &Dispatch<'_>, away: Away, was_started: bool) {
        if was_started {
            let cause = away.summary.clone();
            self.writer.record(Event::ToolDeferred { index: call.index, cause });
        }
        if let Err(error) = self.tool_waits.bear(&call.idempotency_key, away) {
            self.writer.record_outcome(self.plan, call.index, Outcome::Failed(error));
        }
    }

    /// Says whether the run can go on. As for a provider, it keeps its queue's slot.
    pub async fn outwait_tool(&mut self) -> bool {
        let draining = self.draining();
        let ToolWaits { waiters, awaited } = &mut self.tool_waits;
        let Some(waiter) = waiters.get_mut(awaited) else { return true };
        draining.run_until_cancelled(waiter.wait()).await.is_some()
    }

    pub async fn describe_tools(&mut self) -> Result {
        let mut listed = Vec::new();
        for (name, tool) in &self.plan.agent.tools {
            let Action::Mcp(tool) = &tool.action else { continue };
            let Some(found) = self.list(name, tool).await? else { return Ok(()) };
            listed.push((name, tool, found));
        }
        self.tool_waits = ToolWaits::default();
        self.record_listed(listed);
        Ok(())
    }

    pub fn record_listed(&mut self, listed: Vec<(&String, &McpTool, Listed)>) {
        self.writer.record(match crate::tool::join_listed(&self.plan.agent.tools, listed) {
            Ok(tools) => Event::ToolsDescribed { tools },
            Err(cause) => Event::failed(Reason::Error, cause),
        });
    }

    /// `None` when the next step is to be decided again.
    async fn list(&mut self, name: &str, tool: &McpTool) -> Result<Option<Listed>> {
        let effects = &self.executor.effects;
        if let Some(known) = effects.known_tools(name, tool) {
            return Ok(Some(known));
        }
        let key = &tool.server;
        let waiter = self.tool_waits.waiters.entry(key.clone());
        let cause = match waiter.or_insert_with(|| Box::new(effects.listing_waiter(tool))).admit() {
            Admission::Wait(cause) => {
                self.await_tool(key.clone(), cause);
                return Ok(None);
            }
            Admission::GiveUp(cause) => cause,
            Admission::Go(pass) => {
                match self.perform(effects.list_tools(name, tool, pass)).await? {
                    None => return Ok(None),
                    Some(Ok(listed)) => return Ok(Some(listed)),
                    Some(Err(Unsent::Failed(cause))) => cause,
                    Some(Err(Unsent::Away(away))) => match self.tool_waits.bear(key, away) {
                        Ok(()) => return Ok(None),
                        Err(cause) => cause,
                    },
                }
            }
        };
        self.writer.record(Event::failed(Reason::Error, cause));
        Ok(None)
    }
}
