//! Entries whose receiver is another run. Only a part above the outbox can write to that.

use std::sync::Weak;

use async_trait::async_trait;

use super::Outbox;
use super::send::SendOutcome;
use crate::run::RunId;
use crate::store::{Errand, Result, StoreError};
use crate::worker::request_error::RequestError;

#[async_trait]
pub trait Errands: Send + Sync {
    async fn run(
        &self,
        errand: Errand,
        from: RunId,
        to: RunId,
    ) -> std::result::Result<(), RequestError>;
}

impl Outbox {
    pub fn leave_errands_to(&self, errands: Weak<dyn Errands>) {
        self.errands.get_or_init(|| errands);
    }

    pub(super) async fn run_errand(
        &self,
        errand: Errand,
        from: RunId,
        to: RunId,
    ) -> Result<SendOutcome> {
        let Some(errands) = self.errands.get().and_then(Weak::upgrade) else {
            return Ok(SendOutcome::Untried("the worker has stopped".into()));
        };
        match errands.run(errand, from, to).await {
            // A run that has expired needs nothing more.
            Ok(()) | Err(RequestError::NotFound(_)) => Ok(SendOutcome::Delivered),
            Err(RequestError::Store(failure @ StoreError::Failed(_))) => Err(failure),
            Err(cause) => Ok(SendOutcome::Rejected(cause.to_string().into())),
        }
    }
}
