//! Storing and fetching hides, a chunk at a time.

use std::sync::Arc;

use futures_util::{Stream, StreamExt as _};

use super::{RequestError, Worker};
use crate::data::digest::Hasher;
use crate::data::{hide, text};
use crate::store::{HideInfo, NewHide, Result, STAGE_BYTES};
use crate::system::clock;

impl Worker {
    /// Stores a hide under `id`, or under one derived from its content. Returns the id.
    pub async fn put_hide<B: AsRef<[u8]>, E: ToString>(
        self: &Arc<Self>,
        id: Option<String>,
        kind: Option<String>,
        body: impl Stream<Item = std::result::Result<B, E>>,
    ) -> std::result::Result<String, RequestError> {
        [("the hide's id", &id), ("`kind`", &kind)]
            .into_iter()
            .try_for_each(|(what, id)| self.check_id(what, id.as_deref()))?;
        let mut staged =
            Staged { worker: self.clone(), blob: crate::system::id::fresh().as_u128(), bytes: 0 };
        let (mut body, mut hasher, mut tail) = (std::pin::pin!(body), Hasher::new(), Vec::new());
        while let Some(part) = body.next().await {
            let part = part.map_err(|error| {
                RequestError::Invalid(format!("the upload broke off: {}", error.to_string()))
            })?;
            self.check_hide_size(staged.bytes + (tail.len() + part.as_ref().len()) as u64)?;
            hasher.update(part.as_ref());
            tail.extend_from_slice(part.as_ref());
            while tail.len() > STAGE_BYTES {
                let (rest, offset) = (tail.split_off(STAGE_BYTES), staged.bytes);
                staged.bytes += STAGE_BYTES as u64;
                self.store
                    .stage_hide(staged.blob, offset, std::mem::replace(&mut tail, rest))
                    .await?;
            }
        }
        let digest = hasher.finish();
        let id = id.unwrap_or_else(|| hide::id_for(&digest));
        if hide::is_content_id(&id) && id != hide::id_for(&digest) {
            return Err(RequestError::Conflict(
                "an id of this form must hold the SHA-256 of the content".into(),
            ));
        }
        let info = HideInfo {
            blob: staged.blob,
            size: staged.bytes + tail.len() as u64,
            digest: digest.clone(),
            kind,
            stored_at: clock::now(),
        };
        let kept = self.store.put_hide(NewHide { id: id.clone(), info, tail }).await?;
        staged.bytes = 0;
        if kept.digest != digest {
            return Err(RequestError::Conflict(format!(
                "the hide {id} exists with other content, and hides never change"
            )));
        }
        Ok(id)
    }

    pub fn check_hide_size(&self, bytes: u64) -> std::result::Result<(), RequestError> {
        match self.settings.limits.hide_bytes {
            limit if bytes > limit as u64 => Err(RequestError::TooLarge(format!(
                "the hide is over {limit} bytes (limits.hide_bytes)"
            ))),
            _ => Ok(()),
        }
    }

    /// The hide's size and bytes.
    pub async fn get_hide(
        self: &Arc<Self>,
        id: &str,
    ) -> std::result::Result<(u64, impl Stream<Item = Result<Vec<u8>>> + use<>), RequestError> {
        let info = self.store.hide(id).await?.ok_or_else(|| {
            RequestError::NotFound(format!("there is no hide {}", text::line(id, 255)))
        })?;
        let (worker, size) = (self.clone(), info.size);
        let chunks =
            futures_util::stream::iter((0..size).step_by(STAGE_BYTES)).then(move |start| {
                let (worker, info) = (worker.clone(), info.clone());
                async move {
                    worker.store.read_hide(&info, start..size.min(start + STAGE_BYTES as u64)).await
                }
            });
        Ok((size, chunks))
    }

    /// A hide that currier itself stored, whole.
    pub(super) async fn hide_text(&self, id: &str) -> Result<Option<String>> {
        let Some(info) = self.store.hide(id).await? else { return Ok(None) };
        match self.store.read_hide(&info, 0..info.size).await {
            Ok(bytes) => Ok(String::from_utf8(bytes).ok()),
            // It may have expired between the two reads.
            Err(error) => match self.store.hide(id).await? {
                Some(now) if now.blob == info.blob => Err(error),
                _ => Ok(None),
            },
        }
    }
}

/// Chunks of an upload, which are discarded if it fails or its client goes away.
struct Staged {
    worker: Arc<Worker>,
    blob: u128,
    bytes: u64,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let (store, blob) = (self.worker.store.clone(), self.blob);
            tokio::spawn(async move { store.discard_staged(blob).await });
        }
    }
}
