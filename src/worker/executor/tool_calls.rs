//! A run's tool calls.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;

use super::Executor;
use super::driver::{Driver, Result};
use crate::config::Effect;
use crate::run::{Dispatch, Event, Outcome, Reason, SideEffect, Work};
use crate::store;
use crate::system::in_flight::Share;
use crate::system::steady;
use crate::telemetry::logs::run_log;
use crate::tool::{Call, Site, Turn};

impl Driver<'_> {
    /// Each result is committed as it comes, so a crash in a batch loses no finished call.
    pub async fn dispatch(&mut self, calls: Vec<Dispatch<'_>>) -> Result {
        let executor = self.executor;
        let site = Site::of(self.plan, self.writer.state.id);
        let mut turn = None;
        // A write is not started while it stands in line, so nothing that ends the wait puts it in doubt.
        if let [Dispatch { work: Work::Tool { tool, .. }, effect, .. }] = &calls[..]
            && let Some(wait) = executor.effects.request_turn(tool, *effect)
        {
            turn = Box::pin(self.wait_for_turn(wait)).await?;
            if turn.is_none() {
                return Ok(());
            }
        }
        let time_left = self.writer.time_left(self.plan);
        let mut in_flight = FuturesUnordered::new();
        for call in &calls {
            self.writer.record(Event::ToolStarted { index: call.index, effect: call.effect });
            let turn = turn.take();
            in_flight
                .push(async move { (call, executor.call_tool(site, call, turn, time_left).await) });
        }
        // A cancel waits for a call that changes things, so that its outcome is known. Such a call
        // is dispatched alone.
        let stop = match calls.first().map(|call| call.effect) {
            Some(Effect::Once) => executor.lifecycle.abandoned(),
            Some(Effect::Idempotent) => executor.lifecycle.halted(),
            Some(Effect::ReadOnly) | None => self.interrupt,
        };
        while !in_flight.is_empty() {
            self.writer.commit().await?;
            if self.writer.state.is_cancelling {
                break;
            }
            let Some(Some((call, outcome))) = self.await_unless(stop, in_flight.next()).await
            else {
                break;
            };
            let (outcome, share) = outcome?;
            if site.workspace.is_some() && call.work.is_command() && call.effect != Effect::ReadOnly
            {
                Box::pin(self.save_changes()).await?;
            }
            self.write_output_file(call, &outcome).await;
            self.writer.record_outcome(self.plan, call.index, outcome);
            if share.is_counted() {
                self.writer.commit().await?;
            }
        }
        Ok(())
    }

    async fn write_output_file(&mut self, call: &Dispatch<'_>, outcome: &Outcome) {
        if let Work::Tool { tool, .. } = &call.work
            && let Some(path) = &tool.output_file
            && let Outcome::Done(text) = outcome
            && self.writer.state.may(SideEffect::Write)
        {
            match self.executor.effects.write_output_file(path, text.clone()).await {
                Ok(()) => {
                    self.writer.record(Event::FileWritten { path: path.display().to_string() })
                }
                Err(error) => {
                    run_log!(warn, self.writer.state, tool = call.name, %error, "cannot write output_file")
                }
            }
        }
    }

    /// `None` after a cancel, a stop, a pause or the end of the run's time. The next step sees which.
    async fn wait_for_turn(&mut self, wait: impl Future<Output = Turn>) -> Result<Option<Turn>> {
        let time_left = self.writer.time_left(self.plan);
        let wait = self.draining().run_until_cancelled(steady::timeout(time_left, wait));
        match self.perform(wait).await? {
            Some(Some(Ok(turn))) if !self.is_paused() => Ok(Some(turn)),
            _ => Ok(None),
        }
    }

    pub async fn describe_tools(&mut self) -> Result {
        match self.perform(self.executor.effects.describe_tools(self.plan)).await? {
            Some(Ok(tools)) => self.writer.record(Event::ToolsDescribed { tools }),
            Some(Err(cause)) => self.writer.record(Event::failed(Reason::Error, cause)),
            None => {}
        }
        Ok(())
    }
}

impl Executor {
    async fn call_tool(
        &self,
        site: Site<'_>,
        dispatch: &Dispatch<'_>,
        turn: Option<Turn>,
        time_left: Duration,
    ) -> store::Result<(Outcome, Share)> {
        let Dispatch { name, effect, idempotency_key, work, .. } = dispatch;
        let call = match work {
            Work::Paging(paging) => return Ok((self.hides.page(paging).await?, Share::default())),
            Work::Tool { tool, arguments, values } => {
                let values = values.as_ref().unwrap_or(arguments);
                Call { tool, effect: *effect, arguments, values, site, idempotency_key }
            }
        };
        let dispatched = pin!(self.effects.call_tool(name, call, turn));
        Ok(match effect {
            // Cutting a `once` call short would turn a known outcome into an unknown one.
            Effect::Once => self.once_calls.track_future(dispatched).await,
            Effect::Idempotent | Effect::ReadOnly => {
                steady::timeout(time_left, dispatched).await.unwrap_or_else(|_| {
                    (Outcome::Unknown("the run's time ran out".into()), Share::default())
                })
            }
        })
    }
}
