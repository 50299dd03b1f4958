//! Making a request with native files ready for the provider that gets it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::obstacles::Obstacle;
use super::{Halt, Result};
use crate::data::file::File;
use crate::run::paging::{Passage, Sizes};
use crate::run::{BYTES_PER_TOKEN, Event, Request};
use crate::system::in_flight::{self, Share};
use crate::worker::executor::driver::Driver;

/// However small the file's estimate, its substitute may have this many bytes in view.
const SMALLEST_SUBSTITUTE_BYTES: u64 = 1024;

impl Driver<'_> {
    /// A file that the run's provider or one of its fallbacks does not take, and for which no text has
    /// been sought. It may have been read for another provider, as before a fork or a redrive.
    pub(in crate::worker::executor) fn lacking_substitute<'r>(
        &self,
        request: &'r Request,
    ) -> Option<&'r File> {
        let Request { model, substitutes, .. } = request;
        request.files().find(|file| {
            let providers = &self.executor.settings.providers;
            let Some(own) = providers.get(&model.provider) else { return false };
            let mut fallbacks =
                own.fallback.iter().filter_map(|name| providers.get_key_value(name));
            if substitutes.is_needed(&model.provider, own, file) {
                return substitutes.text_for(file).is_none();
            }
            !substitutes.is_sought_for(file)
                && fallbacks.any(|(name, fallback)| substitutes.is_needed(name, fallback, file))
        })
    }

    pub(in crate::worker::executor) async fn seek_substitute(&mut self, file: &File) -> Result<()> {
        let no_converter = || Obstacle::no_converter(&file.media_type).into();
        let made = self.convert(file).await.and_then(|made| made.ok_or_else(no_converter));
        let text = match (made, self.check_provider(file)) {
            (Ok(made), _) => {
                // It takes the file's place in the window, and is paged past that.
                let bytes = u64::from(file.tokens) * BYTES_PER_TOKEN as u64;
                let bytes = bytes.max(SMALLEST_SUBSTITUTE_BYTES);
                let sizes = Sizes { whole_up_to: bytes, page_bytes: bytes };
                Some(self.executor.hides.read_text(&made.text_id, sizes).await?)
            }
            (Err(Halt::Unreadable(_)), Ok(())) => None,
            (Err(Halt::Unreadable(second)), Err(first)) => {
                Some(Passage::whole(self.skip(file, &first.and(second))?))
            }
            (Err(halt), _) => return Err(halt),
        };
        self.writer.record(Event::FileSubstituted { hide_id: file.hide_id.clone(), text });
        Ok(())
    }

    /// The request with text for the files in `as_text`, and with the bytes of the others.
    pub(in crate::worker::executor) async fn with_files_loaded(
        &mut self,
        request: &Request,
        as_text: &[String],
    ) -> Result<(Request, Share)> {
        let mut request = request.clone();
        request.substitute(as_text);
        let files: BTreeMap<_, _> = request.files().map(|file| (&file.hide_id, file)).collect();
        let bytes = files.values().map(|file| file.bytes as usize).sum();
        let share = self.wait_in_line(in_flight::hold_files(bytes)).await?;
        let mut loaded = BTreeMap::new();
        for (hide_id, file) in files {
            loaded.insert(hide_id.clone(), Arc::new(self.bytes_of(file).await?));
        }
        request.file_bytes = loaded;
        Ok((request, share))
    }
}
