//! A run's tool calls.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;

use super::Worker;
use super::driver::{Driver, Result};
use crate::config::{Action, Effect};
use crate::run::{self, Dispatch, Event, Outcome, Reason, Work};
use crate::system::{clock, crash_point};
use crate::telemetry::logs::run_log;
use crate::tool::{Call, Turn};

impl Driver<'_> {
    /// Each result is committed as it comes, so a crash in a batch loses no finished call.
    pub async fn dispatch(&mut self, calls: Vec<Dispatch<'_>>) -> Result {
        let (worker, run) = (self.worker, self.journal.state.id);
        let mut turn = None;
        // A write is not started while it stands in line, so nothing that ends the wait puts it in doubt.
        if let [Dispatch { work: Work::Tool { tool, .. }, effect, .. }] = &calls[..]
            && let Some(wait) = worker.tools.line_up(tool, *effect)
        {
            turn = Box::pin(self.stand_in_line(wait)).await?;
            if turn.is_none() {
                return Ok(());
            }
        }
        let time_left = self.journal.state.time_left(self.plan, clock::now());
        for call in &calls {
            self.journal.record(Event::ToolStarted { index: call.index, effect: call.effect });
        }
        let mut in_flight: FuturesUnordered<_> = calls
            .iter()
            .map(|call| {
                let turn = turn.take();
                async move { (call, worker.call_tool(run, call, turn, time_left).await) }
            })
            .collect();
        // A cancel waits for a call that changes things, so that its outcome is known. Such a call
        // is dispatched alone.
        let stop = match calls.first().map(|call| call.effect) {
            Some(Effect::Once) => &worker.abandoned,
            Some(Effect::Idempotent) => &worker.halted,
            Some(Effect::ReadOnly) | None => self.interrupt,
        };
        while !in_flight.is_empty() {
            self.journal.commit().await?;
            if self.journal.state.is_cancelling {
                break;
            }
            let Some(Some((call, outcome))) = self.await_unless(stop, in_flight.next()).await
            else {
                break;
            };
            let outcome = outcome?;
            if let (Work::Tool { tool, .. }, Outcome::Done(text)) = (&call.work, &outcome)
                && let Some(path) = &tool.output_file
                && self.journal.state.may(run::SideEffect::Write)
            {
                match worker.tools.write_file(path, text.clone()).await {
                    Ok(()) => {
                        self.journal.record(Event::FileWritten { path: path.display().to_string() })
                    }
                    Err(error) => {
                        run_log!(warn, self.journal.state, tool = call.name, %error, "cannot write output_file")
                    }
                }
            }
            self.journal.record_outcome(self.plan, call.index, outcome);
        }
        Ok(())
    }

    /// `None` after a cancel, a stop, a pause or the end of the run's time. The next step sees which.
    async fn stand_in_line(&mut self, wait: impl Future<Output = Turn>) -> Result<Option<Turn>> {
        let time_left = self.journal.state.time_left(self.plan, clock::now());
        let wait = self.worker.draining.run_until_cancelled(tokio::time::timeout(time_left, wait));
        match self.perform(wait).await? {
            Some(Some(Ok(turn))) if !self.is_paused() => Ok(Some(turn)),
            _ => Ok(None),
        }
    }

    pub async fn describe_tools(&mut self) -> Result {
        let (worker, plan) = (self.worker, self.plan);
        let describe = async {
            let mut tools = std::collections::BTreeMap::new();
            for (name, tool) in &plan.agent.tools {
                if let Action::Mcp(tool) = &tool.action {
                    tools.insert(name.clone(), worker.tools.describe(tool).await?);
                }
            }
            Ok::<_, String>(Event::ToolsDescribed { tools })
        };
        if let Some(described) = self.perform(describe).await? {
            self.journal
                .record(described.unwrap_or_else(|cause| Event::failed(Reason::Error, cause)));
        }
        Ok(())
    }
}

impl Worker {
    async fn call_tool(
        &self,
        run: run::RunId,
        call: &Dispatch<'_>,
        turn: Option<Turn>,
        time_left: Duration,
    ) -> crate::store::Result<Outcome> {
        let (tool, arguments) = match &call.work {
            Work::Paging(paging) => return self.page(paging).await,
            Work::Tool { tool, arguments } => (tool, arguments),
        };
        let dispatched = self.tools.call(
            Call {
                tool,
                effect: call.effect,
                arguments,
                run,
                idempotency_key: &call.idempotency_key,
            },
            turn,
        );
        let dispatched = pin!(dispatched);
        let dispatched = crash_point::around(|| format!("tool:{}", call.name), dispatched);
        Ok(match call.effect {
            // Cutting it short would turn a known outcome into an unknown one.
            Effect::Once => self.once_calls.track_future(dispatched).await,
            _ => tokio::time::timeout(time_left, dispatched)
                .await
                .unwrap_or_else(|_| Outcome::Unknown("the run's time ran out".into())),
        })
    }
}
