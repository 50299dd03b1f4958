//! A full group's first step: its members' inputs become one hide, which is read or paged like any other.

use std::sync::OnceLock;

use futures_util::stream::{self, StreamExt as _, TryStreamExt as _};

use super::Executor;
use super::driver::{self, Driver};
use crate::data::item::Item;
use crate::run::{self, Event, Reason};
use crate::store::{Result, StoreError};
use crate::worker::request_error::RequestError;

impl Driver<'_> {
    pub async fn assemble_group(&mut self) -> driver::Result {
        let members = self.writer.state.members().cloned().collect();
        self.writer.record(self.executor.join_inputs(members).await?);
        Ok(())
    }
}

impl Executor {
    async fn join_inputs(&self, members: Vec<Item>) -> Result<Event> {
        for id in members.iter().filter_map(|member| member.hide_id.as_ref()) {
            if let Some(failure) = self.hides.check_text(id).await? {
                return Ok(failure);
            }
        }
        let section = |(position, member): (usize, Item)| {
            let heading = stream::iter([Ok(run::member_heading(position, &member))]);
            heading.chain(match member.hide_id {
                Some(id) => self.hides.text_of(id).left_stream(),
                None => stream::iter([Ok(member.payload.to_json())]).right_stream(),
            })
        };
        // `put` would pass it on only as text.
        let read_error = OnceLock::new();
        let text = stream::iter(members.into_iter().enumerate())
            .flat_map(section)
            .inspect_err(|error| drop(read_error.set(error.clone())));
        match self.hides.put(None, Some("group".into()), text.boxed()).await {
            Ok(hide_id) => Ok(Event::GroupAssembled { hide_id }),
            Err(RequestError::TooLarge(cause)) => Ok(Event::failed(
                Reason::TooLarge,
                format!("with all its members together, {cause}"),
            )),
            Err(RequestError::Store(error)) => Err(error),
            Err(other) => Err(read_error
                .get()
                .cloned()
                .unwrap_or_else(|| StoreError::Failed(other.to_string()))),
        }
    }
}
