//! Copying all of one store into another, and summing up what a store holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt as _, TryStreamExt as _};
use serde_json::json;

use super::*;
use crate::data::digest::{self, Hasher};

const ROWS_AT_ONCE: usize = 32;
const STAGE_BYTES: u64 = super::STAGE_BYTES as u64;

/// `step` is called for each row.
pub async fn copy(from: &dyn Store, to: &dyn Store, step: &(impl Fn() + Sync)) -> Result<()> {
    for table in Table::ALL {
        let mut walk = Walk::new(from, table);
        while let Some(page) = walk.next_page().await? {
            let mut batch = WriteBatch::default();
            let mut whole = Vec::new();
            for row in page {
                step();
                match row {
                    Row::Message { queue, message, .. } => batch.messages.push((queue, message)),
                    Row::Hide { .. } | Row::Run(_) => whole.push(row),
                    row => batch.rows.push(row),
                }
            }
            stream::iter(whole)
                .map(Ok)
                .try_for_each_concurrent(ROWS_AT_ONCE, |row| copy_whole(from, to, row))
                .await?;
            to.put(batch).await?;
        }
    }
    for entries in from.outbox(None).await?.chunks(ROWS_AT_ONCE) {
        let outbox =
            from.outbox_entries(entries.iter().map(|entry| entry.id.clone()).collect()).await?;
        for (entry, _) in &outbox {
            entry.fault.clone().map_or(Ok(()), Err)?;
            step();
        }
        to.put(WriteBatch { outbox, ..WriteBatch::default() }).await?;
    }
    Ok(())
}

async fn copy_whole(from: &dyn Store, to: &dyn Store, row: Row) -> Result<()> {
    match row {
        Row::Run(head) => {
            let run = head.id;
            let events = from.journal(head.id, 0).await?;
            let advance =
                Advance::From { from: Fence::default(), head: Some(head), is_driver: false };
            to.append(Append { run, advance, events: &events, with: Arc::default() })
                .await
                .map(drop)
        }
        Row::Hide { id, info } => {
            let mut offset = 0;
            while info.size - offset > STAGE_BYTES {
                to.stage_hide(
                    info.blob,
                    offset,
                    from.read_hide(&info, offset..offset + STAGE_BYTES).await?,
                )
                .await?;
                offset += STAGE_BYTES;
            }
            let tail = from.read_hide(&info, offset..info.size).await?;
            to.put_hide(NewHide { id, info, tail: tail.into() }).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// How many rows a table has, and a digest of them that their order does not change.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sum {
    pub rows: u64,
    pub digest: u128,
}

impl Sum {
    fn add(&mut self, digest: &str) {
        self.rows += 1;
        self.digest =
            self.digest.wrapping_add(u128::from_str_radix(&digest[..32], 16).unwrap_or_default());
    }
}

/// By the name of each table. This reads every journal, and every byte of every hide.
pub async fn sums(store: &dyn Store, step: &(impl Fn() + Sync)) -> Result<BTreeMap<String, Sum>> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for table in Table::ALL {
        let sum = sums.entry(format!("{table:?}").to_lowercase()).or_default();
        let mut walk = Walk::new(store, table);
        while let Some(page) = walk.next_page().await? {
            for rows in page.chunks(ROWS_AT_ONCE) {
                for digest in try_join_all(rows.iter().map(|row| row_digest(store, row))).await? {
                    sum.add(&digest);
                    step();
                }
            }
        }
    }
    let sum = sums.entry("outbox".into()).or_default();
    for entry in store.outbox(None).await? {
        for (entry, body) in store.outbox_entries(vec![entry.id]).await? {
            sum.add(&digest::of_json(json!([entry, digest::of(&body)])));
            step();
        }
    }
    Ok(sums)
}

async fn row_digest(store: &dyn Store, row: &Row) -> Result<String> {
    Ok(digest::of_json(match row {
        Row::Plan { digest, plan } => json!([digest, digest::of(plan)]),
        Row::Hide { id, info } => json!([
            id,
            info.size,
            info.digest,
            info.kind,
            info.media_type,
            info.stored_at,
            content_digest(store, info).await?
        ]),
        Row::Run(head) => json!([head, head.seq, store.journal(head.id, 0).await?]),
        Row::Item { key, known } => json!([key.queue, key.id, key.variant, known]),
        Row::Conversation { queue, id, run } => json!([queue, id, run]),
        Row::Original { run, item_id, original } => {
            json!([run, item_id, digest::of(&original.properties), digest::of(&original.body)])
        }
        Row::Cached { key, cached } => json!([key, cached]),
        Row::Message { queue, message, .. } => {
            json!([queue, message.id, digest::of(&message.body)])
        }
        Row::Counter { name, counter } => json!([name, counter.value, counter.at]),
        Row::Audit(entry) => json!([entry.key.to_string(), entry]),
        Row::Total { key, amounts } => json!([key, amounts.to_array()]),
    }))
}

pub async fn content_digest(store: &dyn Store, hide: &HideInfo) -> Result<String> {
    let mut hasher = Hasher::new();
    for start in (0..hide.size).step_by(STAGE_BYTES as usize) {
        hasher.update(&store.read_hide(hide, start..hide.size.min(start + STAGE_BYTES)).await?);
    }
    Ok(hasher.finish())
}

/// For a progress bar.
pub async fn count_rows(store: &dyn Store) -> Result<u64> {
    let mut count = store.outbox(None).await?.len();
    for table in Table::ALL {
        let mut walk = Walk::new(store, table);
        while let Some(page) = walk.next_page().await? {
            count += page.len();
        }
    }
    Ok(count as u64)
}
