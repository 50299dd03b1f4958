//! Backing up and checking the store while it is in use.

use super::{RequestError, Worker};
use crate::store::{self, Checked};

impl Worker {
    /// The copy's size, and the copy, which has no name and goes when it is closed.
    pub async fn back_up(&self) -> Result<(u64, tokio::fs::File), RequestError> {
        if self.is_in_fleet() {
            return Err(RequestError::Conflict("the store is PostgreSQL; use pg_dump".into()));
        }
        let (path, failed) = (&self.settings.store_path, |cause: String| {
            RequestError::Unavailable(format!("the backup failed: {cause}"))
        });
        let needed = self.store.stats().await?.bytes + self.settings.min_free_bytes;
        if self.free_bytes().is_some_and(|free| free < needed) {
            return Err(failed(format!("it needs {needed} bytes free beside the store")));
        }
        // One name, so that a copy that a crash has left is replaced by the next.
        let (_one_at_a_time, draft) =
            (self.backing_up.lock().await, path.with_extension("backup-draft"));
        let _ = tokio::fs::remove_file(&draft).await;
        let copied = self.store.back_up(draft.clone()).await;
        let file = tokio::fs::File::open(&draft).await.map_err(|error| error.to_string());
        let _ = tokio::fs::remove_file(&draft).await;
        let file = copied.and(file).map_err(failed)?;
        Ok((file.metadata().await.map_err(|error| failed(error.to_string()))?.len(), file))
    }

    pub async fn check_store(&self) -> Checked {
        store::check(&*self.store).await
    }
}
