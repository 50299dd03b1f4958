//! Turning a file into text. The result is stored and journalled, so each is made once.

use std::convert::Infallible;

use encoding_rs::Encoding;
use futures_util::stream;

use super::obstacles::Obstacle;
use super::{Halt, Result};
use crate::config::Converter;
use crate::data::file::{File, FileRef};
use crate::data::media;
use crate::process::Output;
use crate::run::{Conversion, Event, State, wording};
use crate::store::STAGE_BYTES;
use crate::tool::mail;
use crate::worker::executor::driver::Driver;
use crate::worker::request_error::RequestError;

const BLANK_PAGES_NAMED: usize = 50;

impl Driver<'_> {
    /// `None` when nothing converts the file's type.
    pub(super) async fn convert(&mut self, file: &File) -> Result<Option<Conversion>> {
        if let Some(made) = self.writer.state.files.conversion_of(file) {
            return Ok(Some(made.clone()));
        }
        let made = match self.executor.settings.converters.get(&file.media_type) {
            Some(converter) => self.convert_with(&converter, file).await?,
            None if file.media_type == media::MAIL => self.unpack(file).await?,
            None => return Ok(None),
        };
        self.writer.record(Event::FileConverted(made.clone()));
        self.writer.commit().await?;
        Ok(Some(made))
    }

    async fn convert_with(&mut self, converter: &Converter, file: &File) -> Result<Conversion> {
        let (bytes, _share) = self.load(file).await?;
        let output = self.run_converter(converter, file, &bytes).await?;
        let mut text = String::from_utf8_lossy(&output.stdout).into_owned();
        if text.trim().is_empty() {
            return Err(Obstacle::no_text(&file.media_type).into());
        }
        if file.media_type == media::PDF {
            text = with_blank_pages_named(&text);
        }
        Ok(conversion(file, self.store("text", text.as_bytes()).await?))
    }

    async fn unpack(&mut self, file: &File) -> Result<Conversion> {
        let (bytes, _share) = self.load(file).await?;
        let output = self.run_converter(&mail::unpacker(bytes.len()), file, &bytes).await?;
        drop(bytes);
        let unpacked = mail::read(&output.stdout).ok_or_else(Obstacle::damaged)?;
        let mut made = conversion(file, self.store("text", unpacked.text.as_bytes()).await?);
        for (mail::Part { name, media_type, is_inline, .. }, bytes) in unpacked.attachments {
            let hide_id = self.store("file", bytes).await?;
            made.attachments.push(FileRef { name, hide_id, media_type, is_inline, member: None });
        }
        Ok(made)
    }

    /// The hide that holds the file's text as UTF-8.
    pub(super) async fn decode(
        &mut self,
        file: &File,
        charset: &'static Encoding,
    ) -> Result<String> {
        let (bytes, _share) = self.load(file).await?;
        let (text, _, is_malformed) = charset.decode(&bytes);
        if is_malformed {
            let cause = format!("it is not {} text", charset.name());
            return Err(Obstacle::unreadable(cause, "state its true charset").into());
        }
        self.store("text", text.as_bytes()).await
    }

    pub(super) async fn run_converter(
        &mut self,
        converter: &Converter,
        file: &File,
        bytes: &[u8],
    ) -> Result<Output> {
        let effects = &self.executor.effects;
        let _slot = self.wait_in_line(effects.converter_slot()).await?;
        if self.writer.time_left(self.plan).is_zero() {
            return Err(Halt::Failed(State::timeout(self.plan)));
        }
        let outcome = self.perform(effects.convert(converter, bytes)).await?;
        let outcome = outcome.ok_or(Halt::Interrupted)?;
        outcome.map_err(|error| Obstacle::of_converter(converter, file, error).into())
    }

    async fn store(&self, kind: &str, bytes: &[u8]) -> Result<String> {
        let pieces: Vec<_> = bytes.chunks(STAGE_BYTES).map(Ok::<_, Infallible>).collect();
        match self.executor.hides.put(None, Some(kind.into()), stream::iter(pieces)).await {
            Ok(hide_id) => Ok(hide_id),
            Err(RequestError::Store(error)) => Err(error.into()),
            Err(refusal) => {
                Err(Obstacle::too_large(refusal.to_string(), "raise that limit").into())
            }
        }
    }
}

fn conversion(file: &File, text_id: String) -> Conversion {
    let File { hide_id, media_type, .. } = file.clone();
    Conversion { hide_id, media_type, text_id, attachments: Vec::new() }
}

/// A form feed ends each page. One with no text may be a scan among printed pages.
fn with_blank_pages_named(text: &str) -> String {
    let pages = (1..).zip(text.split_inclusive('\x0c'));
    let blank = pages.filter(|(_, page)| page.ends_with('\x0c') && page.trim().is_empty());
    let mut numbers: Vec<_> =
        blank.map(|(number, _): (u32, _)| number.to_string()).take(BLANK_PAGES_NAMED + 1).collect();
    if let Some(last) = numbers.get_mut(BLANK_PAGES_NAMED) {
        *last = "and more".into();
    }
    let text = text.replace('\x0c', "\n");
    if numbers.is_empty() {
        return text;
    }
    format!("{}\n{text}", wording::pages_without_text(&numbers.join(", ")))
}

#[test]
fn a_page_without_text_is_named() {
    assert_eq!(with_blank_pages_named("One\n\x0cTwo\n\x0c\n"), "One\n\nTwo\n\n\n");
    let named = with_blank_pages_named("One\n\x0c\x0cThree\n\x0c \n\x0c");
    assert!(named.starts_with(&wording::pages_without_text("2, 4")), "{named}");
}
