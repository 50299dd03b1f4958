//! Storing and fetching hides, a chunk at a time.

mod joining;
mod kinds;
mod paging;
mod reader;
mod search;

use std::sync::Arc;

use futures_util::{Stream, StreamExt as _, stream};

pub use self::joining::Piece;
pub use self::kinds::{Identity, Nature};
use super::request_error::{RequestError, check_id};
use crate::config::{Converters, QueueScope, Settings};
use crate::data::digest::Hasher;
use crate::data::item::Item;
use crate::data::limits::Limits;
use crate::data::{hide, text};
use crate::run::{Incoming, State};
use crate::store::{self, HideInfo, NewHide, STAGE_BYTES, Store};
use crate::system::{clock, id};

pub struct Hides {
    store: Arc<dyn Store>,
    limits: Limits,
    converters: Converters,
}

/// A follow-up's message is its hide and files, or else its payload. For an item with no hide, it
/// comes with the hide that has to be stored.
pub fn message_of(item: &Item) -> (Incoming, Option<NewHide>) {
    let text = || if item.files.is_empty() { item.payload.to_json() } else { String::new() };
    let hide = item.hide_id.is_none().then(|| NewHide::of_text(text(), None));
    (Incoming::of_item(item, hide.as_ref().map(|hide| &hide.id)), hide)
}

impl Hides {
    pub(super) fn new(store: Arc<dyn Store>, settings: &Settings) -> Self {
        Self { store, limits: settings.limits, converters: settings.converters.clone() }
    }

    /// Stores a hide under `id`, or under one derived from its content. Returns the id.
    pub async fn put<B: AsRef<[u8]>, E: ToString>(
        &self,
        id: Option<String>,
        kind: Option<String>,
        body: impl Stream<Item = Result<B, E>>,
    ) -> Result<String, RequestError> {
        self.put_typed(id, kind, None, &QueueScope::default(), body).await
    }

    /// The same, for a hide whose media type has been stated, or that is for some queues only.
    pub async fn put_typed<B: AsRef<[u8]>, E: ToString>(
        &self,
        id: Option<String>,
        kind: Option<String>,
        media_type: Option<String>,
        scope: &QueueScope,
        body: impl Stream<Item = Result<B, E>>,
    ) -> Result<String, RequestError> {
        if let Some(id) = &id {
            check_id("the hide's id", id, &self.limits)?;
        }
        if let Some(kind) = &kind {
            check_id("`kind`", kind, &self.limits)?;
        }
        let mut staged =
            Staged { store: self.store.clone(), blob: id::fresh().as_u128(), bytes: 0 };
        let mut body = std::pin::pin!(body);
        let mut hasher = Hasher::new();
        let mut tail = Vec::new();
        while let Some(part) = body.next().await {
            let part = part.map_err(|error| {
                RequestError::Invalid(format!("the upload broke off: {}", error.to_string()))
            })?;
            self.check_size(staged.bytes + (tail.len() + part.as_ref().len()) as u64)?;
            hasher.update(part.as_ref());
            staged.add(&mut tail, part.as_ref()).await?;
        }
        let digest = hasher.finish();
        let id = id.unwrap_or_else(|| hide::id_for(&digest));
        if hide::is_content_id(&id) && id != hide::id_for(&digest) {
            return Err(RequestError::Conflict(
                "an id of this form must hold the SHA-256 of the content".into(),
            ));
        }
        let mut queues = scope.queues().cloned().unwrap_or_default();
        let info = HideInfo {
            maker: None,
            blob: staged.blob,
            size: staged.bytes + tail.len() as u64,
            digest: digest.clone(),
            kind,
            media_type: media_type.clone(),
            queues: queues.clone(),
            stored_at: clock::now(),
        };
        let tail = tail.into();
        let kept = self.store.put_hide(NewHide { id: id.clone(), info, tail }).await?;
        staged.bytes = 0;
        if kept.digest != digest {
            return Err(RequestError::Conflict(format!(
                "the hide {id} exists with other content, and hides never change"
            )));
        }
        let media_type = media_type.or_else(|| kept.media_type.clone());
        queues.extend(kept.queues.iter().cloned());
        if media_type != kept.media_type || queues != kept.queues {
            self.store.relabel_hide(&id, HideInfo { media_type, queues, ..kept }).await?;
        }
        Ok(id)
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), RequestError> {
        let limit = self.limits.hide_bytes;
        if bytes > limit as u64 {
            return Err(RequestError::TooLarge(format!(
                "the hide is over {limit} bytes (limits.hide_bytes)"
            )));
        }
        Ok(())
    }

    /// The hide's size and bytes.
    pub async fn get(
        &self,
        id: &str,
    ) -> Result<(u64, impl Stream<Item = store::Result<Vec<u8>>> + use<>), RequestError> {
        let info = self.store.hide(id).await?.ok_or_else(|| {
            RequestError::NotFound(format!("there is no hide {}", text::line(id, 255)))
        })?;
        let store = self.store.clone();
        let size = info.size;
        let chunks = stream::iter((0..size).step_by(STAGE_BYTES)).then(move |start| {
            let store = store.clone();
            let info = info.clone();
            async move { store.read_hide(&info, start..size.min(start + STAGE_BYTES as u64)).await }
        });
        Ok((size, chunks))
    }

    /// The media type that the hide was stored with.
    pub async fn stated_type(&self, id: &str) -> store::Result<Option<String>> {
        Ok(self.store.hide(id).await?.and_then(|info| info.media_type))
    }

    /// A hide that a run has found before, whole.
    pub(super) async fn bytes_of(&self, id: &str) -> store::Result<Option<Vec<u8>>> {
        let Some(info) = self.store.hide(id).await? else { return Ok(None) };
        self.store.read_hide(&info, 0..info.size).await.map(Some)
    }

    /// The changes in the run's checkout, if it has any.
    pub(super) async fn patch_of(&self, state: &State) -> store::Result<Option<String>> {
        let Some(id) = state.whole_patch() else { return Ok(None) };
        let missing =
            || store::StoreError::BadRecord(format!("the run's changes, {id}, are missing"));
        self.whole_text(id).await?.ok_or_else(missing).map(Some)
    }

    /// A hide that currier itself stored, whole.
    pub(super) async fn whole_text(&self, id: &str) -> store::Result<Option<String>> {
        let Some(info) = self.store.hide(id).await? else { return Ok(None) };
        match self.store.read_hide(&info, 0..info.size).await {
            Ok(bytes) => Ok(String::from_utf8(bytes).ok()),
            // The hide may have expired between the two reads.
            Err(error) => match self.store.hide(id).await? {
                Some(now) if now.blob == info.blob => Err(error),
                _ => Ok(None),
            },
        }
    }
}

/// Chunks of an upload, which are discarded if it fails or its client goes away.
struct Staged {
    store: Arc<dyn Store>,
    blob: u128,
    bytes: u64,
}

impl Staged {
    /// Adds `part` to `tail`, which is staged whenever it is full and more follows.
    async fn add(&mut self, tail: &mut Vec<u8>, mut part: &[u8]) -> store::Result<()> {
        while tail.len() + part.len() > STAGE_BYTES {
            let (fitting, rest) = part.split_at(STAGE_BYTES - tail.len());
            tail.extend_from_slice(fitting);
            part = rest;
            let offset = self.bytes;
            self.bytes += STAGE_BYTES as u64;
            self.store.stage_hide(self.blob, offset, std::mem::take(tail)).await?;
        }
        tail.extend_from_slice(part);
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let store = self.store.clone();
            let blob = self.blob;
            tokio::spawn(async move { store.discard_staged(blob).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Redb;

    #[tokio::test]
    async fn a_hide_is_stored_whole_wherever_its_parts_end() {
        let store: Arc<dyn Store> = Arc::new(Redb::temporary().await.unwrap());
        let settings = crate::config::tests::project(&[]).unwrap().settings;
        let hides = Hides::new(store, &settings);
        for (size, part_bytes) in [
            (STAGE_BYTES, STAGE_BYTES),
            (2 * STAGE_BYTES, STAGE_BYTES - 1),
            (2 * STAGE_BYTES + 1, 3 * STAGE_BYTES),
        ] {
            let bytes: Vec<u8> = (0..size).map(|position| (position % 251) as u8).collect();
            let parts: Vec<Result<&[u8], String>> = bytes.chunks(part_bytes).map(Ok).collect();
            let id = hides.put(None, None, stream::iter(parts)).await.ok().unwrap();
            assert!(hides.bytes_of(&id).await.unwrap() == Some(bytes), "{size}");
        }
    }
}
