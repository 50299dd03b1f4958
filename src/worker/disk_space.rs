//! Pausing intake for lack of disk space.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{RequestError, Worker};
use crate::store::Result;

const DISK_INTERVAL: Duration = Duration::from_secs(2);

impl Worker {
    /// Of the disk that redb is on.
    pub(super) fn free_bytes(&self) -> Option<u64> {
        crate::system::file::free_bytes(&self.settings.store_path).filter(|_| !self.is_in_fleet())
    }

    /// What is left is for the runs that were admitted to finish in.
    pub fn check_disk(&self) -> std::result::Result<(), RequestError> {
        let is_low = self.free_bytes().is_some_and(|free| free < self.settings.min_free_bytes);
        if self.is_disk_low.swap(is_low, Ordering::Relaxed) != is_low {
            self.gates.all().iter().for_each(|(_, gate)| gate.set_short_of_disk(is_low));
            match is_low {
                true => tracing::warn!(
                    min_free = self.settings.min_free_bytes,
                    "disk space is low; intake is paused"
                ),
                false => tracing::info!("there is disk space again"),
            }
        }
        self.disk_trouble().map_or(Ok(()), |trouble| Err(RequestError::Unavailable(trouble)))
    }

    pub(super) fn disk_trouble(&self) -> Option<String> {
        let least = self.settings.min_free_bytes;
        self.is_disk_low
            .load(Ordering::Relaxed)
            .then(|| format!("the store's disk has under {least} bytes free (store.min_free)"))
    }

    pub(super) async fn watch_disk(self: Arc<Self>) -> Result<()> {
        while self.draining.run_until_cancelled(tokio::time::sleep(DISK_INTERVAL)).await.is_some() {
            let _ = self.check_disk();
        }
        Ok(())
    }
}
