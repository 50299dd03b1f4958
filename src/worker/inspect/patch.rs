//! A run's changes to its checkout.

use super::Inspector;
use crate::run::RunId;
use crate::worker::request_error::RequestError;

impl Inspector {
    /// The hide that holds them. `None` if there are none.
    pub async fn patch(&self, run: RunId) -> Result<Option<String>, RequestError> {
        match self.journals.existing(run).await?.checkout {
            None => Err(RequestError::NotFound(format!("{run} has no checkout"))),
            Some(checkout) if checkout.is_unsaved => Err(RequestError::Conflict(format!(
                "the last changes of {run} could not be stored, so its patch is not whole"
            ))),
            Some(checkout) => Ok(checkout.patch),
        }
    }
}
