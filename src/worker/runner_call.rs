//! A run's launches of a harness, and its waits for one.

use std::io;

use futures_util::TryStreamExt as _;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use super::driver::{Driver, Result};
use super::{RequestError, RunUpdate, Worker};
use crate::config::Runner;
use crate::harness::{Enabled, Ended, Folder, Progress, Running};
use crate::provider::Delta;
use crate::run::{Event, Fault, Launch, RunnerFailure};
use crate::store::{self, Counter, CounterSwap, WriteBatch};
use crate::system::clock::{self, Millis};
use crate::system::crash_point;

/// Past this many in one launch, progress is no longer journaled.
const MOST_PROGRESS_EVENTS: usize = 2000;

impl Driver<'_> {
    pub async fn launch(&mut self, launch: &Launch<'_>) -> Result {
        let worker = self.worker;
        let found = worker
            .harnesses
            .get(launch.runner)
            .and_then(|enabled| Ok((enabled, enabled.program()?)));
        let (enabled, program) = match found {
            Ok(found) => found,
            Err(absent) => return self.fail_runner(absent),
        };
        let Some(_slot) = self.take_turn(enabled).await? else { return Ok(()) };
        let folder = worker.harnesses.folder(self.journal.state.id);
        if let Err(cause) = self.prepare(&folder, launch).await? {
            return self.fail_runner(RunnerFailure::new(Fault::Failed, cause));
        }
        let conversation = enabled.new_conversation(launch);
        self.journal.record(Event::RunnerLaunched {
            runner: launch.runner,
            conversation: conversation.clone(),
        });
        self.journal.commit().await?;
        if self.journal.state.is_cancelling {
            return Ok(());
        }
        let known = conversation.or(launch.resume.as_ref().map(|(id, _)| id.clone()));
        let starting =
            enabled.start(program, launch, &folder, known.as_deref().unwrap_or_default());
        let ended = match crash_point::around(|| "runner".into(), starting).await {
            Err(cause) => Ended::without_starting(launch.runner, &cause),
            Ok(running) => match self.follow(running, known.as_deref()).await? {
                Some(ended) => ended,
                None => return Ok(()),
            },
        };
        self.end_launch(ended, &folder).await
    }

    fn fail_runner(&mut self, failure: RunnerFailure) -> Result {
        self.journal.record(Event::RunnerFailed(failure));
        Ok(())
    }

    /// If the runner cannot take the run at once, the run is set to wait, which is not working time.
    async fn take_turn(&mut self, enabled: &Enabled) -> Result<Option<OwnedSemaphorePermit>> {
        let slot =
            self.runner_slot.take().or_else(|| enabled.slots.clone().try_acquire_owned().ok());
        let (runner, delegation) =
            (self.journal.state.delegation.current, &self.journal.state.delegation);
        let (cause, until) = match enabled.paused_until() {
            Some(until) => ("is paused by a rate limit", Some(until)),
            None if slot.is_none() => ("is running as many runs as it may (concurrency)", None),
            None if delegation.counted.contains(&runner) => return Ok(slot),
            None => match self.worker.spend_quota(runner, enabled).await? {
                None => return Ok(slot),
                until => ("has spent its quota", until),
            },
        };
        self.runner_due = until;
        self.journal.record(Event::ProviderAwaited {
            cause: format!("the runner {} {cause}", runner.as_str()),
        });
        Ok(None)
    }

    /// Says whether the run may try again.
    pub async fn outwait_runner(&mut self) -> bool {
        let Ok(enabled) = self.worker.harnesses.get(self.journal.state.delegation.current) else {
            return true;
        };
        let turn = async {
            tokio::time::sleep(clock::until(self.runner_due.unwrap_or_default())).await;
            enabled.slots.clone().acquire_owned().await.ok()
        };
        self.runner_slot = self.worker.draining.run_until_cancelled(turn).await.flatten();
        self.runner_slot.is_some()
    }

    async fn prepare(
        &self,
        folder: &Folder,
        launch: &Launch<'_>,
    ) -> Result<std::result::Result<(), String>> {
        if launch.needs_reading && !launch.harness.can_read() {
            return Ok(Err(
                "the input is too large for a prompt, and the agent grants no tool that reads it"
                    .into(),
            ));
        }
        let hide =
            self.journal.state.input_hide().map(|id| {
                self.worker.text_of(id.clone()).inspect_err(|error| self.worker.fail(error))
            });
        let prepared = folder
            .prepare(
                launch,
                hide.map(|text| text.map_ok(String::into_bytes).map_err(io::Error::other)),
            )
            .await;
        match self.worker.failure.get() {
            Some(error) => Err(error.clone().into()),
            None => Ok(prepared
                .map_err(|error| format!("its working folder could not be prepared: {error}"))),
        }
    }

    /// `None` when the drain's deadline cut it short.
    async fn follow(
        &mut self,
        mut running: Running<'_>,
        known: Option<&str>,
    ) -> Result<Option<Ended>> {
        let (run, call, mut journaled) = (self.journal.state.id, self.journal.state.model_calls, 0);
        loop {
            let Some(next) = self.perform(running.next()).await? else {
                running.abandon().await;
                return Ok(None);
            };
            let Some(progress) = next else { return Ok(Some(running.finish().await)) };
            for progress in progress {
                let (tool, changes_things) = match progress {
                    Progress::Conversation(id) if known == Some(&id) => continue,
                    Progress::Conversation(conversation) => {
                        self.journal.record(Event::RunnerConversation { conversation });
                        continue;
                    }
                    Progress::Text(text) => {
                        self.worker
                            .announce(run, || RunUpdate::Delta { call, delta: Delta::Text(text) });
                        (None, false)
                    }
                    Progress::Tool { name, changes_things } => (Some(name), changes_things),
                };
                journaled += 1;
                if journaled <= MOST_PROGRESS_EVENTS {
                    self.journal.record(Event::RunnerProgressed { tool, changes_things });
                }
            }
            // The other runs need not wait for the rest of a launch that has made progress.
            self.stop_running_alone_if_cleared();
        }
    }

    /// Settles a launch that a stopped worker left open.
    pub async fn salvage(&mut self) -> Result {
        let (folder, delegation) =
            (self.worker.harnesses.folder(self.journal.state.id), &self.journal.state.delegation);
        let ended = Ended::salvage(
            delegation.current,
            self.plan.agent.harness.as_ref(),
            &folder,
            delegation.launches,
        )
        .await;
        if let Some(conversation) = ended.conversation.clone() {
            self.journal.record(Event::RunnerConversation { conversation });
        }
        self.end_launch(ended, &folder).await
    }

    async fn end_launch(&mut self, Ended { mut report, .. }: Ended, folder: &Folder) -> Result {
        let spool = folder.spool(self.journal.state.delegation.launches);
        let is_written =
            spool.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        if is_written && let Ok(file) = tokio::fs::File::open(&spool).await {
            match self
                .worker
                .put_hide(
                    None,
                    Some("transcript".into()),
                    ReaderStream::with_capacity(file, 1 << 16),
                )
                .await
            {
                Ok(hide_id) => report.transcript = Some(hide_id),
                Err(RequestError::Store(error)) => return Err(error.into()),
                Err(cause) => {
                    tracing::warn!(run = %self.journal.state.id, %cause, "the transcript stays in the run's folder")
                }
            }
        }
        let is_stored = report.transcript.is_some() || !is_written;
        self.journal.record(Event::RunnerEnded(Box::new(report)));
        self.journal.commit().await?;
        if is_stored {
            let _ = tokio::fs::remove_file(spool).await;
        }
        Ok(())
    }
}

impl Worker {
    /// Counts one run against the quota, or says when its next window opens.
    async fn spend_quota(
        &self,
        runner: Runner,
        enabled: &Enabled,
    ) -> store::Result<Option<Millis>> {
        let Some(quota) = enabled.settings.quota else { return Ok(None) };
        let (name, window) = (format!("quota:{}", runner.as_str()), clock::millis(quota.window.0));
        loop {
            let (from, now) = (self.store.mark(&name).await?, clock::now());
            let to = match from.filter(|used| now < used.at + window) {
                Some(used) if used.value >= quota.runs.0.into() => {
                    return Ok(Some(used.at + window));
                }
                Some(used) => Counter { value: used.value + 1, ..used },
                None => Counter { value: 1, at: now },
            };
            if self
                .store
                .put(WriteBatch {
                    mark: Some(CounterSwap { name: name.clone(), from, to }),
                    ..WriteBatch::default()
                })
                .await?
            {
                return Ok(None);
            }
        }
    }
}
