//! Cancelling. A run that nobody drives ends at once; one that is running is asked to end itself,
//! so that a `once` call in flight is still recorded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::journal::Journal;
use super::{RequestError, Worker};
use crate::run::{Event, RunId, Status};
use crate::store::{Advance, Append, Result};
use crate::system::clock;
use crate::system::lock::lock;

/// For a running run to end, before the request is answered all the same.
const PATIENCE: Duration = Duration::from_secs(3);

/// For each run that this daemon drives, what cuts its waits short.
#[derive(Default)]
pub struct Interrupts(Mutex<HashMap<RunId, CancellationToken>>);

pub struct Interrupt<'a> {
    all: &'a Interrupts,
    run: RunId,
    pub token: CancellationToken,
}

impl Interrupts {
    pub fn register(&self, run: RunId, halted: &CancellationToken) -> Interrupt<'_> {
        let token = halted.child_token();
        lock(&self.0).insert(run, token.clone());
        Interrupt { all: self, run, token }
    }

    fn interrupt(&self, run: RunId) {
        lock(&self.0).get(&run).inspect(|token| token.cancel());
    }
}

impl Drop for Interrupt<'_> {
    fn drop(&mut self) {
        lock(&self.all.0).remove(&self.run);
    }
}

impl Worker {
    pub async fn cancel(self: &Arc<Self>, run: RunId) -> std::result::Result<(), RequestError> {
        loop {
            let state = self.existing(run).await?;
            // A launch that is still open has processes to end, and a transcript to store.
            let ends_itself = state.status == Status::Running || state.is_launched();
            match state.status {
                Status::Cancelled => break,
                Status::Completed => {
                    return Err(RequestError::Conflict(format!("{run} has completed")));
                }
                Status::Dead => {
                    return Err(RequestError::Conflict(format!(
                        "{run} is dead; `dlq drop` gives it up"
                    )));
                }
                _ if ends_itself && state.is_cancelling => break,
                // It may park just before this lands, so it is looked at again.
                _ if ends_itself => {
                    let events = &[Event::CancelRequested.at(clock::now())];
                    let advance = Advance::WhileUnfinished;
                    self.store
                        .append(Append { run, advance, events, with: Arc::default() })
                        .await?;
                }
                _ => {
                    let sleeps_on = state.wake_at.map(|_| state.queue.clone());
                    let mut journal = Journal::new(self, state);
                    journal.record(Event::Cancelled { was_dead: false });
                    if journal.commit_and_schedule().await? {
                        sleeps_on.inspect(|queue| self.wake(queue, run));
                        break;
                    }
                }
            }
        }
        self.interrupts.interrupt(run);
        self.call_attention(None).await?;
        let ending = async {
            while self.is_started()
                && self.store.run(run).await?.is_some_and(|head| !head.status.has_ended())
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Result::Ok(())
        };
        Ok(tokio::time::timeout(PATIENCE, ending).await.unwrap_or(Ok(()))?)
    }

    /// For cancels that were made through another daemon.
    pub(super) async fn interrupt_cancelled(&self) -> Result<()> {
        let driven: Vec<_> = lock(&self.interrupts.0).keys().copied().collect();
        for run in driven {
            let state = self.load(run).await?;
            if state.is_cancelling || state.status == Status::Cancelled {
                self.interrupts.interrupt(run);
            }
        }
        Ok(())
    }
}
