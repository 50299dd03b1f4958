//! Reading the pages that an append will need, while it waits for its turn.
//!
//! Ids and digests are random keys, so in a large store each leads to a page that is in no cache.
//! The one writer would wait for the disk at each of them, and every run with it.

use std::sync::{Arc, Weak};

use redb::{Database, ReadableDatabase as _, ReadableTable as _};

use super::links::Keyed;
use super::runs::item_key;
use super::tables::{HIDES, ITEMS, LINKS};
use crate::run::Link;
use crate::store::{Attachments, Result};

pub struct RandomKeys {
    /// Weak, so that lookups which queue behind a long search keep no hide in memory.
    with: Weak<Attachments>,
    links: Vec<u128>,
}

impl RandomKeys {
    /// `None` for most appends, which write only near the ends of tables.
    pub fn of(with: &Arc<Attachments>, links: &Keyed) -> Option<Self> {
        if with.item.is_none() && with.hides.is_empty() {
            return None;
        }
        let is_random = |link: &Link| matches!(link, Link::Correlation(_) | Link::Conversation(_));
        let links = links.iter().filter(|(link, _)| is_random(link)).map(|(_, key)| *key).collect();
        Some(Self { with: Arc::downgrade(with), links })
    }

    /// What it finds is of no interest. The pages stay in the caches.
    pub fn look_up(&self, database: &Database) -> Result<()> {
        let Some(with) = self.with.upgrade() else { return Ok(()) };
        let read = database.begin_read()?;
        if let Some(item) = &with.item {
            read.open_table(ITEMS)?.get(item_key(&item.key))?;
        }
        for hide in &with.hides {
            read.open_table(HIDES)?.get(&*hide.id)?;
        }
        for &key in &self.links {
            read.open_table(LINKS)?.get((key, u128::MAX))?;
        }
        Ok(())
    }
}
