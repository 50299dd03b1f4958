//! Why a request of a producer or an operator was not carried out.

use crate::data::limits::Limits;
use crate::run::RunId;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl RequestError {
    pub(super) fn no_run(run: RunId) -> Self {
        Self::NotFound(format!("there is no run {run}"))
    }
}

/// `what` names the id for whoever sent it.
pub(super) fn check_id(what: &str, id: &str, limits: &Limits) -> Result<(), RequestError> {
    let limit = limits.id_bytes;
    if id.is_empty() {
        return Err(RequestError::Invalid(format!("{what} is empty")));
    }
    if id.len() > limit {
        return Err(RequestError::TooLarge(format!(
            "{what} is over {limit} bytes (limits.id_bytes)"
        )));
    }
    Ok(())
}
