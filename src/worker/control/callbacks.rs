//! An answer to a callback's URL.

use super::{Control, Result};
use crate::data::{callback, digest};
use crate::run::{Answerable, RunId, State, WaitEnd};
use crate::tool;
use crate::worker::journal::RunWriter;
use crate::worker::request_error::RequestError;

#[derive(Debug, PartialEq)]
pub enum Receipt {
    /// This answer is the call's result, or an earlier one is.
    Kept,
    TooLate,
}

/// The same whether the run or the token is unknown.
fn no_callback() -> RequestError {
    RequestError::NotFound("there is no such callback".into())
}

fn answerable(state: &State, token: &str) -> Result<Answerable> {
    state.answerable(&digest::of(token.as_bytes())).ok_or_else(no_callback)
}

impl Control {
    /// `read_body` is awaited only for a token whose call is open, so a stranger's body is never read.
    pub async fn answer<E: From<RequestError>>(
        &self,
        token: &str,
        content_type: Option<&str>,
        read_body: impl Future<Output = std::result::Result<Vec<u8>, E>>,
    ) -> std::result::Result<Receipt, E> {
        let run = RunId(callback::run_of(token).ok_or_else(no_callback)?);
        let state = self.journals.load(run).await.map_err(RequestError::from)?;
        let index = match answerable(&state, token)? {
            Answerable::Open(index) => index,
            Answerable::Answered => return Ok(Receipt::Kept),
            Answerable::Closed => return Ok(Receipt::TooLate),
        };
        let plan = self.plans.get(&state.plan).await.map_err(RequestError::from)?;
        let called = state.tool_of_call(&plan, index);
        drop(state);
        let outcome = tool::answer(called, read_body.await?, content_type);
        let keep = |writer: &mut RunWriter<'_>| {
            match answerable(&writer.state, token)? {
                Answerable::Open(index) => {
                    writer.answer_wait(&plan, index, WaitEnd::Answer, outcome.clone());
                }
                Answerable::Answered => {}
                Answerable::Closed => return Ok(Receipt::TooLate),
            }
            Ok(Receipt::Kept)
        };
        Ok(self.scheduler.update(run, keep).await?)
    }
}
