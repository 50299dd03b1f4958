//! A full group's first step: its members' inputs become one hide, which is read or paged like any other.

use super::Executor;
use super::driver::{self, Driver};
use super::reads::unresolved;
use crate::data::file::FileRef;
use crate::data::item::Item;
use crate::run::{self, Event, Reason};
use crate::store::Result;
use crate::worker::hides::{Nature, Piece};

impl Driver<'_> {
    pub async fn assemble_group(&mut self) -> driver::Result {
        let members = self.writer.state.members().cloned().collect();
        self.writer.record(self.executor.join_inputs(members).await?);
        Ok(())
    }
}

impl Executor {
    async fn join_inputs(&self, members: Vec<Item>) -> Result<Event> {
        let mut pieces = Vec::new();
        let mut files = Vec::new();
        for (position, member) in members.into_iter().enumerate() {
            pieces.push(Piece::Text(run::member_heading(position, &member)));
            let mut own_files = member.files;
            match member.hide_id {
                Some(id) => match self.hides.nature(&id).await? {
                    Nature::Text => pieces.push(Piece::Hide(id)),
                    Nature::File => own_files.insert(0, FileRef::of_hide(&id)),
                    Nature::Missing => return Ok(Event::AttemptFailed(unresolved(&id))),
                },
                None if own_files.is_empty() => pieces.push(Piece::Payload(member.payload)),
                None => {}
            }
            files.extend(
                own_files.into_iter().map(|file| FileRef { member: Some(position), ..file }),
            );
        }
        Ok(match self.hides.join("group", pieces).await? {
            Ok(hide_id) => Event::GroupAssembled { hide_id, files },
            Err(cause) => {
                Event::failed(Reason::TooLarge, format!("with all its members together, {cause}"))
            }
        })
    }
}
