//! Pausing intake for lack of disk space.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Queues;
use crate::store::Result;
use crate::system::file;
use crate::worker::request_error::RequestError;

const DISK_INTERVAL: Duration = Duration::from_secs(2);

impl Queues {
    /// Of the disk that redb is on.
    pub fn free_bytes(&self) -> Option<u64> {
        if self.store.fleet().is_some() {
            return None;
        }
        file::free_bytes(&self.settings.store_path)
    }

    /// The space that is left is for the runs that were admitted to finish in.
    pub fn check_disk(&self) -> std::result::Result<(), RequestError> {
        let min_free = self.settings.min_free_bytes;
        let is_low = self.free_bytes().is_some_and(|free| free < min_free);
        if self.is_disk_low.swap(is_low, Ordering::Relaxed) != is_low {
            for (_, limit) in self.all_limits() {
                limit.set_short_of_disk(is_low);
            }
            if is_low {
                tracing::warn!(min_free, "disk space is low; intake is paused");
            } else {
                tracing::info!("there is disk space again");
            }
        }
        self.lack_of_disk().map_or(Ok(()), |lack| Err(RequestError::Unavailable(lack)))
    }

    pub fn lack_of_disk(&self) -> Option<String> {
        let least = self.settings.min_free_bytes;
        let is_low = self.is_disk_low.load(Ordering::Relaxed);
        is_low.then(|| format!("the store's disk has under {least} bytes free (store.min_free)"))
    }

    pub async fn watch_disk(self: Arc<Self>) -> Result<()> {
        let draining = self.lifecycle.draining();
        while draining.run_until_cancelled(tokio::time::sleep(DISK_INTERVAL)).await.is_some() {
            self.check_disk().ok();
        }
        Ok(())
    }
}
