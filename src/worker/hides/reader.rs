//! Reading a hide by ranges, with one chunk in memory.

use std::ops::Range;

use crate::data::hide::Pages;
use crate::store::{CHUNK_BYTES, HideInfo, Result, Store};

pub struct Reader<'a> {
    /// `None` when all the bytes are in `held`.
    source: Option<(&'a dyn Store, HideInfo)>,
    held: Vec<u8>,
    held_from: u64,
    pub size: u64,
}

impl<'a> Reader<'a> {
    pub async fn open(store: &'a dyn Store, id: &str) -> Result<Option<Self>> {
        Ok(store.hide(id).await?.map(|info| Self {
            size: info.size,
            source: Some((store, info)),
            held: Vec::new(),
            held_from: 0,
        }))
    }

    pub fn of_bytes(held: Vec<u8>) -> Self {
        Self { source: None, held_from: 0, size: held.len() as u64, held }
    }

    pub fn stated_type(&self) -> Option<&str> {
        self.source.as_ref()?.1.media_type.as_deref()
    }

    pub async fn start(&mut self, bytes: usize) -> Result<&[u8]> {
        self.bytes(0..self.size.min(bytes as u64)).await
    }

    pub async fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let is_held =
            range.start >= self.held_from && range.end <= self.held_from + self.held.len() as u64;
        if !is_held && let Some((store, info)) = &self.source {
            let ahead = range.end.max(range.start + CHUNK_BYTES as u64).min(self.size);
            self.held = store.read_hide(info, range.start..ahead).await?;
            self.held_from = range.start;
        }
        Ok(&self.held
            [(range.start - self.held_from) as usize..(range.end - self.held_from) as usize])
    }

    pub async fn pages(&mut self, page_bytes: u64) -> Result<Pages> {
        let size = self.size;
        Ok(Pages::new(self.bytes(0..size.min(3)).await?, size, page_bytes))
    }

    /// `None` when the page is not text.
    pub async fn page(&mut self, pages: Pages, page: u64) -> Result<Option<String>> {
        Ok(pages.text(page, self.bytes(pages.span(page)).await?).map(String::from))
    }

    pub async fn is_text(&mut self) -> Result<bool> {
        let pages = self.pages(CHUNK_BYTES as u64).await?;
        for page in 1..=pages.count() {
            if self.page(pages, page).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
