//! Reading hides as text, a page at a time, so that their size does not matter.

use std::ops::Range;

use futures_util::stream::{self, Stream};

use super::Worker;
use crate::data::hide::Pages;
use crate::data::text;
use crate::run::paging::{Paged, Paging, Passage, Want};
use crate::run::{Event, Outcome, Read, Reason};
use crate::store::{CHUNK_BYTES, HideInfo, Result, Store, StoreError};

const MATCHES_SHOWN: usize = 5;
const PAGES_LISTED: usize = 20;
const EXCERPT_MARGIN_BYTES: usize = 60;

struct Reader<'a> {
    /// `None` when all the bytes are in `held`.
    source: Option<(&'a dyn Store, HideInfo)>,
    held: Vec<u8>,
    held_from: u64,
    size: u64,
}

impl<'a> Reader<'a> {
    async fn open(store: &'a dyn Store, id: &str) -> Result<Option<Self>> {
        Ok(store.hide(id).await?.map(|info| Self {
            size: info.size,
            source: Some((store, info)),
            held: Vec::new(),
            held_from: 0,
        }))
    }

    fn of_bytes(held: Vec<u8>) -> Self {
        Self { source: None, held_from: 0, size: held.len() as u64, held }
    }

    async fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let is_held =
            range.start >= self.held_from && range.end <= self.held_from + self.held.len() as u64;
        if let Some((store, info)) = self.source.as_ref().filter(|_| !is_held) {
            let ahead = range.end.max(range.start + CHUNK_BYTES as u64).min(self.size);
            (self.held, self.held_from) =
                (store.read_hide(info, range.start..ahead).await?, range.start);
        }
        Ok(&self.held
            [(range.start - self.held_from) as usize..(range.end - self.held_from) as usize])
    }

    async fn pages(&mut self, page_bytes: u64) -> Result<Pages> {
        let size = self.size;
        Ok(Pages::new(self.bytes(0..size.min(3)).await?, size, page_bytes))
    }

    /// `None` when the page is not text.
    async fn page(&mut self, pages: Pages, page: u64) -> Result<Option<String>> {
        Ok(pages.text(page, self.bytes(pages.span(page)).await?).map(String::from))
    }

    async fn is_text(&mut self) -> Result<bool> {
        let pages = self.pages(CHUNK_BYTES as u64).await?;
        for page in 1..=pages.count() {
            if self.page(pages, page).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn unresolved(hide_id: &str) -> Event {
    Event::failed(Reason::HideUnresolved, format!("the store has no hide {hide_id}"))
}

fn unreadable(hide_id: &str) -> Event {
    Event::failed(
        Reason::HideUnreadable,
        format!("the hide {hide_id} is not UTF-8 text, nor UTF-16 with a byte order mark"),
    )
}

impl Worker {
    /// The event that records why the hide cannot be read as text, if it cannot.
    pub(super) async fn check_hide(&self, hide_id: &str) -> Result<Option<Event>> {
        Ok(match Reader::open(&*self.store, hide_id).await? {
            Some(mut reader) => (!reader.is_text().await?).then(|| unreadable(hide_id)),
            None => Some(unresolved(hide_id)),
        })
    }

    /// The text of a hide that has been checked, a piece at a time.
    pub(super) fn text_of(
        &self,
        hide_id: String,
    ) -> impl Stream<Item = Result<String>> + Send + '_ {
        stream::try_unfold((1, hide_id), move |(page, hide_id)| async move {
            let gone = || StoreError(format!("the hide {hide_id} vanished while it was read"));
            let mut reader = Reader::open(&*self.store, &hide_id).await?.ok_or_else(gone)?;
            let pages = reader.pages(4 * CHUNK_BYTES as u64).await?;
            if page > pages.count() {
                return Ok(None);
            }
            let text = reader.page(pages, page).await?.ok_or_else(gone)?;
            Ok(Some((text, (page + 1, hide_id))))
        })
    }

    /// The event that records the hide's text, its first page, or why it has none.
    pub(super) async fn read_passage(
        &self,
        Read { hide_id, sizes, event }: Read,
        carried: Option<Vec<u8>>,
    ) -> Result<Event> {
        let reader = match carried {
            Some(bytes) => Some(Reader::of_bytes(bytes)),
            None => Reader::open(&*self.store, &hide_id).await?,
        };
        let Some(mut reader) = reader else {
            return Ok(unresolved(&hide_id));
        };
        if reader.size <= sizes.whole_up_to {
            match text::decode(reader.bytes(0..reader.size).await?) {
                None => return Ok(unreadable(&hide_id)),
                // UTF-16 can grow as it is decoded.
                Some(text) if text.len() as u64 <= sizes.whole_up_to => {
                    return Ok(event(Passage::whole(text)));
                }
                Some(_) => {}
            }
        }
        let pages = reader.pages(sizes.page_bytes).await?;
        Ok(match reader.page(pages, 1).await? {
            Some(first) if reader.is_text().await? => event(Passage::first_page(
                Paged { id: hide_id.clone(), page_bytes: sizes.page_bytes, pages: pages.count() },
                &first,
            )),
            _ => unreadable(&hide_id),
        })
    }

    pub(super) async fn page(&self, Paging { hide, text, want }: &Paging) -> Result<Outcome> {
        let reader = match text {
            Some(text) => Some(Reader::of_bytes(text.as_bytes().into())),
            None => Reader::open(&*self.store, &hide.id).await?,
        };
        let Some(mut reader) = reader else {
            return Ok(Outcome::Failed(format!("the hide {} is no longer stored", hide.id)));
        };
        let pages = reader.pages(hide.page_bytes).await?;
        let (heading, page) = match want {
            Want::Page(page) => (String::new(), *page),
            Want::Search(query) => match search(&mut reader, pages, query).await? {
                Some(found) => (found.heading(), found.pages[0]),
                None => {
                    return Ok(Outcome::Done(format!(
                        "No match was found in any of the {} pages.",
                        hide.pages
                    )));
                }
            },
        };
        Ok(Outcome::Done(
            heading + &hide.envelope(page, &reader.page(pages, page).await?.unwrap_or_default()),
        ))
    }
}

#[derive(Default)]
struct Found {
    /// Where matches start.
    pages: Vec<u64>,
    excerpts: Vec<String>,
    has_more: bool,
}

impl Found {
    fn heading(&self) -> String {
        let pages: Vec<_> = self.pages.iter().map(u64::to_string).collect();
        let more = if self.has_more { ", and more" } else { "" };
        format!("Matches start on page {}{more}.\n{}\n", pages.join(", "), self.excerpts.join("\n"))
    }
}

/// Searches each page together with the start of what follows, so a match may cross pages.
async fn search(reader: &mut Reader<'_>, pages: Pages, query: &str) -> Result<Option<Found>> {
    let Ok(pattern) =
        regex::RegexBuilder::new(&regex::escape(query)).case_insensitive(true).build()
    else {
        return Ok(None);
    };
    // Another case of a letter can be three times as long.
    let overlap = 3 * query.len() + EXCERPT_MARGIN_BYTES;
    let (mut found, mut window, mut lengths) =
        (Found::default(), String::new(), std::collections::VecDeque::new());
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
                let (before, after) = (
                    text::tail(&window[..hit.start()], EXCERPT_MARGIN_BYTES),
                    text::head(&window[hit.end()..], EXCERPT_MARGIN_BYTES),
                );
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
