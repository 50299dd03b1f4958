//! Writing to a run that gathers a group.

use super::writer::RunWriter;
use crate::data::item::Item;
use crate::run::{Event, Status};
use crate::store::Result;

impl RunWriter<'_> {
    /// A leg that comes after the group has died shares its ending.
    pub async fn join(&mut self, item: Item) -> Result<()> {
        let mut letters = Vec::new();
        if self.state.status == Status::Dead
            && let Some(failure) = &self.state.failure
        {
            let position = self.state.items().count();
            letters.push(self.letter(failure, self.state.deaths, position, &item.id).await?);
        }
        let deliveries = self.send(letters);
        let repeats_leg = self.state.has_other_ending_of(&item);
        self.record(Event::MemberJoined { item, repeats_leg, deliveries });
        Ok(())
    }
}
