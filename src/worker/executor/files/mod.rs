//! A run's files: reading them into its transcript, converting them, and loading them for a call.

mod converting;
mod obstacles;
mod reading;
mod sending;
mod sight;

use futures_util::FutureExt as _;

use self::obstacles::Obstacle;
use super::driver::Driver;
use crate::data::file::File;
use crate::run::{Event, Failure, Reason};
use crate::store::StoreError;
use crate::system::in_flight::{self, Share};
use crate::worker::journal::Stop;

/// Why the work on some files does not go on.
pub enum Halt {
    Stop(Stop),
    /// By a cancel or a drain, which the next step sees.
    Interrupted,
    /// The attempt fails, whatever the curing says of unreadable files.
    Failed(Failure),
    Unreadable(Obstacle),
}

type Result<T> = std::result::Result<T, Halt>;

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Stop(error.into())
    }
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Self {
        Self::Unreadable(obstacle)
    }
}

fn missing(name: &str, hide_id: &str) -> Halt {
    let detail = format!("the store has no hide {hide_id}, which is the file {name}");
    Halt::Failed(Failure::new(Reason::HideUnresolved, detail))
}

impl Driver<'_> {
    /// Waits for something that other runs hold, which is not working time.
    async fn wait_in_line<T>(&mut self, wait: impl Future<Output = T>) -> Result<T> {
        let mut wait = std::pin::pin!(wait);
        if let Some(granted) = tokio::task::unconstrained(&mut wait).now_or_never() {
            return Ok(granted);
        }
        let waited = self.perform(self.draining().run_until_cancelled(wait)).await?;
        let waited = waited.ok_or(Halt::Interrupted)?;
        self.writer.record(Event::Stalled);
        waited.ok_or(Halt::Interrupted)
    }

    async fn load(&mut self, file: &File) -> Result<(Vec<u8>, Share)> {
        let share = self.wait_in_line(in_flight::hold_files(file.bytes as usize)).await?;
        Ok((self.bytes_of(file).await?, share))
    }

    async fn bytes_of(&self, file: &File) -> Result<Vec<u8>> {
        let bytes = self.executor.hides.bytes_of(&file.hide_id).await?;
        bytes.ok_or_else(|| missing(&file.name, &file.hide_id))
    }
}
