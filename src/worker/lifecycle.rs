//! The worker's tasks, and the stages in which they stop.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::store::{Result, StoreError};

#[derive(Default)]
pub struct Lifecycle {
    /// Intake, runs and watchers.
    tasks: TaskTracker,
    started: OnceLock<()>,
    draining: CancellationToken,
    halted: CancellationToken,
    abandoned: CancellationToken,
    failure: OnceLock<StoreError>,
}

impl Lifecycle {
    pub(super) fn set_started(&self) {
        self.started.get_or_init(|| ());
    }

    /// A command that opens the store by itself only records; the next `serve` acts on it.
    pub(super) fn is_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// The first stage of a stop: start nothing new.
    pub fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    /// The second: abandon what is in flight, except `once` calls.
    pub(super) fn halted(&self) -> &CancellationToken {
        &self.halted
    }

    /// The last: abandon `once` calls too.
    pub(super) fn abandoned(&self) -> &CancellationToken {
        &self.abandoned
    }

    pub(super) fn tasks(&self) -> &TaskTracker {
        &self.tasks
    }

    pub(super) fn failure(&self) -> Option<&StoreError> {
        self.failure.get()
    }

    /// A store error is no item's fault, and nothing can be recorded after it, so everything stops.
    pub fn fail(&self, error: &StoreError) {
        if !self.abandoned.is_cancelled() && self.failure.set(error.clone()).is_ok() {
            tracing::error!(%error, "stopping");
        }
        self.draining.cancel();
        self.halted.cancel();
        self.abandoned.cancel();
    }

    /// A drain waits for the task, and an error from it stops the worker.
    pub(super) fn spawn(self: &Arc<Self>, work: impl Future<Output = Result<()>> + Send + 'static) {
        self.spawn_in(&self.tasks, work);
    }

    pub(super) fn spawn_in(
        self: &Arc<Self>,
        tasks: &TaskTracker,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        // With one type for all, tokio's task code is compiled once.
        self.spawn_boxed(tasks, Box::pin(work));
    }

    fn spawn_boxed(self: &Arc<Self>, tasks: &TaskTracker, work: BoxFuture<'static, Result<()>>) {
        let lifecycle = self.clone();
        tasks.spawn(async move {
            if let Err(error) = work.await {
                lifecycle.fail(&error);
            }
        });
    }
}
