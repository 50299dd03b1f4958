//! Reading hides as text, a page at a time, so that their size does not matter.

use futures_util::stream::{self, Stream};

use super::Hides;
use super::reader::Reader;
use super::search::search;
use crate::data::text;
use crate::run::Outcome;
use crate::run::paging::{Paged, Paging, Passage, Sizes, Want};
use crate::store::{CHUNK_BYTES, Result, StoreError};

impl Hides {
    /// The text of a hide that has been checked, a piece at a time.
    pub fn text_of(&self, hide_id: String) -> impl Stream<Item = Result<String>> + Send + '_ {
        stream::try_unfold((1, hide_id), move |(page, hide_id)| async move {
            let gone = || gone(&hide_id);
            let mut reader = Reader::open(&*self.store, &hide_id).await?.ok_or_else(gone)?;
            let pages = reader.pages(4 * CHUNK_BYTES as u64).await?;
            if page > pages.count() {
                return Ok(None);
            }
            let text = reader.page(pages, page).await?.ok_or_else(gone)?;
            Ok(Some((text, (page + 1, hide_id))))
        })
    }

    /// The text of an item's own hide or its first page. `None` unless the hide is text.
    pub async fn read_input(
        &self,
        hide_id: &str,
        sizes: Sizes,
        carried: Option<Vec<u8>>,
    ) -> Result<Option<Passage>> {
        let reader = match carried {
            Some(bytes) => Some(Reader::of_bytes(bytes)),
            None => Reader::open(&*self.store, hide_id).await?,
        };
        let Some(mut reader) = reader else { return Ok(None) };
        if self.is_file_even_if_text(&mut reader).await? {
            return Ok(None);
        }
        passage(reader, hide_id, sizes).await
    }

    /// The same for a text that currier itself stored.
    pub async fn read_text(&self, hide_id: &str, sizes: Sizes) -> Result<Passage> {
        let reader = Reader::open(&*self.store, hide_id).await?.ok_or_else(|| gone(hide_id))?;
        passage(reader, hide_id, sizes).await?.ok_or_else(|| gone(hide_id))
    }

    pub async fn page(&self, Paging { hide, text, want }: &Paging) -> Result<Outcome> {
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

fn gone(hide_id: &str) -> StoreError {
    StoreError::BadRecord(format!("the hide {hide_id} vanished while it was read"))
}

/// `None` when the hide is not text.
async fn passage(mut reader: Reader<'_>, hide_id: &str, sizes: Sizes) -> Result<Option<Passage>> {
    if reader.size <= sizes.whole_up_to {
        match text::decode(reader.bytes(0..reader.size).await?) {
            None => return Ok(None),
            // UTF-16 can grow as it is decoded.
            Some(text) if text.len() as u64 <= sizes.whole_up_to => {
                return Ok(Some(Passage::whole(text)));
            }
            Some(_) => {}
        }
    }
    let pages = reader.pages(sizes.page_bytes).await?;
    Ok(match reader.page(pages, 1).await? {
        Some(first) if reader.is_text().await? => Some(Passage::first_page(
            Paged { id: hide_id.to_owned(), page_bytes: sizes.page_bytes, pages: pages.count() },
            &first,
        )),
        _ => None,
    })
}
