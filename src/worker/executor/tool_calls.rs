//! A run's tool calls.

use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;

use super::Executor;
use super::driver::{Driver, Result};
use crate::config::Effect;
use crate::data::{callback, digest};
use crate::run::{self, Dispatch, Event, Outcome, SideEffect, Work};
use crate::store;
use crate::system::in_flight::Share;
use crate::system::{clock, steady};
use crate::telemetry::logs::run_log;
use crate::tool::{Away, Call, Pass, Site, Turn};

impl Driver<'_> {
    /// Each result is committed as it comes, so a crash in a batch loses no finished call.
    pub async fn dispatch(&mut self, calls: Vec<Dispatch<'_>>) -> Result {
        let executor = self.executor;
        let site = Site::of(self.plan, self.writer.state.id);
        let calls = self.admit(calls);
        let mut turn = None;
        // A write is not started while it stands in line, so nothing that ends the wait puts it in doubt.
        if let [(call, Some(pass))] = &calls[..]
            && let Work::Tool { tool, .. } = &call.work
            && let Some(wait) = executor.effects.request_turn(tool, call.effect, pass)
        {
            match Box::pin(self.wait_for_turn(wait)).await? {
                Some(Ok(granted)) => turn = Some(granted),
                Some(Err(away)) => self.defer(call, away, false),
                None => {}
            }
            if turn.is_none() {
                return Ok(());
            }
        }
        let time_left = self.writer.time_left(self.plan);
        let mut in_flight = FuturesUnordered::new();
        for (call, pass) in &calls {
            let token = self.issue_callback(call);
            self.writer.record(Event::ToolStarted { index: call.index, effect: call.effect });
            let turn = turn.take();
            in_flight.push(async move {
                let callback = token.as_deref();
                (
                    call,
                    executor.call_tool(site, call, callback, pass.as_ref(), turn, time_left).await,
                )
            });
        }
        // A cancel waits for a call that changes things, so that its outcome is known. Such a call
        // is dispatched alone.
        let stop = match calls.first().map(|(call, _)| call.effect) {
            Some(Effect::Once) => executor.lifecycle.abandoned(),
            Some(Effect::Idempotent) => executor.lifecycle.halted(),
            Some(Effect::ReadOnly) | None => self.interrupt,
        };
        while !in_flight.is_empty() {
            self.writer.commit().await?;
            let state = &self.writer.state;
            // An earlier try's callback may have made this one needless.
            if state.is_cancelling || calls.iter().all(|(call, _)| state.is_answered(call.index)) {
                break;
            }
            let Some(Some((call, outcome))) = self.await_unless(stop, in_flight.next()).await
            else {
                break;
            };
            let (outcome, share) = match outcome? {
                (Ok(outcome), share) => (outcome, share),
                (Err(away), _) => {
                    self.defer(call, away, true);
                    continue;
                }
            };
            self.tool_waits.forget(&call.idempotency_key);
            if site.workspace.is_some() && call.work.is_command() && call.effect != Effect::ReadOnly
            {
                Box::pin(self.save_changes()).await?;
            }
            self.write_output_file(call, &outcome).await;
            self.record_return(call, outcome);
            if share.is_counted() {
                self.writer.commit().await?;
            }
        }
        Ok(())
    }

    /// The token that the call is to carry, if its tool has a callback.
    fn issue_callback(&mut self, call: &Dispatch<'_>) -> Option<String> {
        call.work.tool()?.callback?;
        let token = callback::mint(self.writer.state.id.0);
        let digest = digest::of(token.as_bytes());
        self.writer.record(Event::CallbackIssued { index: call.index, digest });
        Some(token)
    }

    /// Where the result comes by a callback, a success only begins the wait for it.
    fn record_return(&mut self, call: &Dispatch<'_>, outcome: Outcome) {
        let accepted = call.work.tool().filter(|_| matches!(outcome, Outcome::Done(_)));
        match accepted.and_then(|tool| run::await_callback(tool, call.index, clock::now())) {
            Some(opened) => self.writer.record(opened),
            None => self.writer.record_outcome(self.plan, call.index, outcome),
        }
    }

    async fn write_output_file(&mut self, call: &Dispatch<'_>, outcome: &Outcome) {
        if let Work::Tool { tool, .. } = &call.work
            && let Some(path) = &tool.output_file
            && let Some(bytes) = bytes_of(outcome)
            && self.writer.state.may(SideEffect::Write)
        {
            match self.executor.effects.write_output_file(path, bytes.to_vec()).await {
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
    async fn wait_for_turn<T>(&mut self, wait: impl Future<Output = T>) -> Result<Option<T>> {
        let time_left = self.writer.time_left(self.plan);
        let wait = self.draining().run_until_cancelled(steady::timeout(time_left, wait));
        match self.perform(wait).await? {
            Some(Some(Ok(turn))) if !self.is_paused() => Ok(Some(turn)),
            _ => Ok(None),
        }
    }
}

/// What `output_file` gets: the result's text, or the file that is all of the result.
fn bytes_of(outcome: &Outcome) -> Option<&[u8]> {
    match outcome {
        Outcome::WithFiles(text, files) if text.is_empty() => Some(&files.first()?.bytes),
        Outcome::Done(text) | Outcome::WithFiles(text, _) => Some(text.as_bytes()),
        Outcome::Failed(_) | Outcome::Unknown(_) => None,
    }
}

impl Executor {
    async fn call_tool(
        &self,
        site: Site<'_>,
        dispatch: &Dispatch<'_>,
        callback: Option<&str>,
        pass: Option<&Pass>,
        turn: Option<Turn>,
        time_left: Duration,
    ) -> store::Result<(std::result::Result<Outcome, Away>, Share)> {
        let Dispatch { name, effect, idempotency_key, work, .. } = dispatch;
        let call = match work {
            Work::Paging(paging) => {
                return Ok((Ok(Box::pin(self.hides.page(paging)).await?), Share::default()));
            }
            Work::Tool { tool, arguments, values } => {
                let values = values.as_ref().unwrap_or(arguments);
                Call {
                    name,
                    tool,
                    effect: *effect,
                    arguments,
                    values,
                    site,
                    idempotency_key,
                    callback,
                }
            }
        };
        let dispatched = self.effects.call_tool(call, pass, turn);
        Ok(match effect {
            // Cutting a `once` call short would turn a known outcome into an unknown one.
            Effect::Once => self.once_calls.track_future(dispatched).await,
            Effect::Idempotent | Effect::ReadOnly => {
                steady::timeout(time_left, dispatched).await.unwrap_or_else(|_| {
                    (Ok(Outcome::Unknown("the run's time ran out".into())), Share::default())
                })
            }
        })
    }
}
