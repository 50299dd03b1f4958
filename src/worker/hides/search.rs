//! Searching a hide for a model's query.

use super::reader::Reader;
use crate::data::hide::Pages;
use crate::data::text;
use crate::store::Result;

const MATCHES_SHOWN: usize = 5;
const PAGES_LISTED: usize = 20;
const EXCERPT_MARGIN_BYTES: usize = 60;

#[derive(Default)]
pub struct Found {
    /// Where matches start.
    pub pages: Vec<u64>,
    excerpts: Vec<String>,
    has_more: bool,
}

impl Found {
    pub fn heading(&self) -> String {
        let pages: Vec<_> = self.pages.iter().map(u64::to_string).collect();
        let more = if self.has_more { ", and more" } else { "" };
        format!("Matches start on page {}{more}.\n{}\n", pages.join(", "), self.excerpts.join("\n"))
    }
}

/// Searches each page together with the start of what follows, so a match may cross pages.
pub async fn search(reader: &mut Reader<'_>, pages: Pages, query: &str) -> Result<Option<Found>> {
    let Ok(pattern) =
        regex::RegexBuilder::new(&regex::escape(query)).case_insensitive(true).build()
    else {
        return Ok(None);
    };
    // Another case of a letter can be three times as long.
    let overlap = 3 * query.len() + EXCERPT_MARGIN_BYTES;
    let mut found = Found::default();
    let mut window = String::new();
    let mut lengths = std::collections::VecDeque::new();
    for page in 1..=pages.count() {
        while lengths.front().is_none_or(|own| window.len() < own + overlap)
            && page + (lengths.len() as u64) <= pages.count()
        {
            let text = reader.page(pages, page + lengths.len() as u64).await?.unwrap_or_default();
            lengths.push_back(text.len());
            window += &text;
        }
        let own = lengths.pop_front().unwrap_or_default();
        if let Some(hit) =
            pattern.find(text::head(&window, own + overlap)).filter(|hit| hit.start() < own)
        {
            if found.pages.len() == PAGES_LISTED {
                found.has_more = true;
                break;
            }
            found.pages.push(page);
            if found.excerpts.len() < MATCHES_SHOWN {
                let before = text::tail(&window[..hit.start()], EXCERPT_MARGIN_BYTES);
                let after = text::head(&window[hit.end()..], EXCERPT_MARGIN_BYTES);
                found.excerpts.push(format!("page {page}: …{before}{}{after}…", hit.as_str()));
            }
        }
        window.drain(..own);
    }
    Ok(Some(found).filter(|found| !found.pages.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pages_with(text: &str, query: &str) -> Option<Vec<u64>> {
        let mut reader = Reader::of_bytes(text.as_bytes().into());
        let pages = reader.pages(16).await.unwrap();
        search(&mut reader, pages, query).await.unwrap().map(|found| found.pages)
    }

    #[tokio::test]
    async fn a_match_is_found_wherever_it_falls_and_however_many_pages_it_crosses() {
        let needle = "Straße № 7, and then a good deal more (really)";
        for offset in 0..40 {
            let text = format!("{}{needle}{}", ".".repeat(offset), "é".repeat(30));
            assert_eq!(
                pages_with(&text, &needle.to_lowercase()).await,
                Some(vec![offset as u64 / 16 + 1])
            );
        }
    }

    #[tokio::test]
    async fn a_miss_is_a_miss_and_the_query_is_no_pattern() {
        assert_eq!(pages_with(&"abc ".repeat(20), "a.c").await, None);
    }
}
