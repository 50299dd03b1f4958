//! Reading hides as text, a page at a time, so that their size does not matter.

use futures_util::stream::{self, Stream};

use super::Hides;
use super::reader::Reader;
use super::search::search;
use crate::data::text;
use crate::run::paging::{Paged, Paging, Passage, Want};
use crate::run::{Event, Outcome, Read, Reason};
use crate::store::{CHUNK_BYTES, Result, StoreError};

fn unresolved(hide_id: &str) -> Event {
    Event::failed(Reason::HideUnresolved, format!("the store has no hide {hide_id}"))
}

fn unreadable(hide_id: &str) -> Event {
    Event::failed(
        Reason::HideUnreadable,
        format!("the hide {hide_id} is not UTF-8 text, nor UTF-16 with a byte order mark"),
    )
}

impl Hides {
    /// The event that records why the hide cannot be read as text, if it cannot.
    pub async fn check_text(&self, hide_id: &str) -> Result<Option<Event>> {
        Ok(match Reader::open(&*self.store, hide_id).await? {
            Some(mut reader) => (!reader.is_text().await?).then(|| unreadable(hide_id)),
            None => Some(unresolved(hide_id)),
        })
    }

    /// The text of a hide that has been checked, a piece at a time.
    pub fn text_of(&self, hide_id: String) -> impl Stream<Item = Result<String>> + Send + '_ {
        stream::try_unfold((1, hide_id), move |(page, hide_id)| async move {
            let gone =
                || StoreError::BadRecord(format!("the hide {hide_id} vanished while it was read"));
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
    pub async fn read_passage(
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
