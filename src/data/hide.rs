//! Hides: their ids, and how their bytes divide into pages of text.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

const CONTENT_ID_PREFIX: &str = "sha256-";

/// No character is longer, in UTF-8 or UTF-16.
const CHARACTER_BYTES: u64 = 4;

pub const SMALLEST_PAGE_BYTES: u64 = 16;

pub fn id_for(digest: &str) -> String {
    format!("{CONTENT_ID_PREFIX}{digest}")
}

/// Whether `id` has the form that is reserved for ids derived from content.
pub fn is_content_id(id: &str) -> bool {
    digest_in(id).is_some()
}

pub fn digest_in(id: &str) -> Option<&str> {
    id.strip_prefix(CONTENT_ID_PREFIX).filter(|digest| digest.len() == 64)
}

/// Divides a hide into pages, numbered from 1, without reading more than the page asked for.
#[derive(Clone, Copy)]
pub struct Pages {
    encoding: &'static Encoding,
    text_start: u64,
    size: u64,
    page_bytes: u64,
}

impl Pages {
    /// `start` is the hide's first few bytes, where a byte order mark would be.
    pub fn new(start: &[u8], size: u64, page_bytes: u64) -> Self {
        let (encoding, mark) = Encoding::for_bom(start).unwrap_or((UTF_8, 0));
        let page_bytes = page_bytes.max(SMALLEST_PAGE_BYTES);
        let page_bytes = if encoding == UTF_8 { page_bytes } else { page_bytes & !1 };
        Self { encoding, text_start: mark as u64, size, page_bytes }
    }

    pub fn count(&self) -> u64 {
        (self.size - self.text_start).div_ceil(self.page_bytes).max(1)
    }

    /// The bytes that `text` needs: the page, and a character to each side.
    pub fn span(&self, page: u64) -> Range<u64> {
        let start = self.boundary(page - 1).saturating_sub(CHARACTER_BYTES).max(self.text_start);
        start..(self.boundary(page) + CHARACTER_BYTES).min(self.size)
    }

    /// The page's text, given the bytes of its `span`. `None` when they are not text.
    pub fn text<'a>(&self, page: u64, span: &'a [u8]) -> Option<Cow<'a, str>> {
        let offset = self.span(page).start;
        let [start, end] = [page - 1, page]
            .map(|before| self.character_start(span, (self.boundary(before) - offset) as usize));
        self.encoding.decode_without_bom_handling_and_without_replacement(span.get(start..end)?)
    }

    fn boundary(&self, pages_before: u64) -> u64 {
        (self.text_start + pages_before.saturating_mul(self.page_bytes)).min(self.size)
    }

    /// Steps back from `at` to the start of the character that it falls in.
    fn character_start(&self, bytes: &[u8], at: usize) -> usize {
        if self.encoding == UTF_8 {
            let continues = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xC0 == 0x80);
            return (at.saturating_sub(3)..=at).rev().find(|at| !continues(at)).unwrap_or(at);
        }
        let high_byte = bytes.get(at + usize::from(self.encoding != UTF_16BE));
        let is_low_surrogate = high_byte.is_some_and(|byte| (0xDC..=0xDF).contains(byte));
        if is_low_surrogate { at.saturating_sub(2) } else { at }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn joined(bytes: &[u8], page_bytes: u64) -> Option<String> {
        let pages = Pages::new(bytes, bytes.len() as u64, page_bytes);
        (1..=pages.count())
            .map(|page| {
                let span = pages.span(page);
                pages.text(page, &bytes[span.start as usize..span.end as usize])
            })
            .collect()
    }

    proptest! {
        #![proptest_config(crate::system::seeded(256))]

        #[test]
        fn pages_join_to_the_text_in_every_encoding(text in "[aé€😀\n]{0,80}", page_bytes in 16..40_u64) {
            let marked = format!("\u{feff}{text}");
            for bytes in [
                text.clone().into_bytes(),
                marked.clone().into_bytes(),
                marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            ] {
                prop_assert_eq!(joined(&bytes, page_bytes), Some(text.clone()));
            }
        }

        #[test]
        fn paging_agrees_with_decoding_on_any_bytes(
            bytes in prop::collection::vec(prop::sample::select(vec![b'a', b'a', 0x80, 0xC3, 0xDC, 0xFE, 0xFF]), 0..40),
        ) {
            prop_assert_eq!(joined(&bytes, 16), crate::data::text::decode(&bytes).map(String::from));
        }
    }
}
