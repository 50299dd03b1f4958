//! The store's contents row by row, for the jobs that walk all of it: retention, checks and migration.

use super::{
    Cached, Counter, HideInfo, ItemKey, KnownItem, Original, Queued, Result, RunHead, Store,
};
use crate::run::RunId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Plans,
    Hides,
    Runs,
    Items,
    Conversations,
    Originals,
    Cache,
    Backlog,
    /// Holds the `Counter`s.
    Marks,
}

impl Table {
    pub const ALL: [Self; 9] = [
        Self::Plans,
        Self::Hides,
        Self::Runs,
        Self::Items,
        Self::Conversations,
        Self::Originals,
        Self::Cache,
        Self::Backlog,
        Self::Marks,
    ];

    /// Few enough to hold in memory, and to leave the store to others in between.
    pub fn page_rows(self) -> usize {
        match self {
            Self::Plans | Self::Originals | Self::Backlog => 16,
            _ => 256,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Row {
    Plan { digest: String, plan: Vec<u8> },
    Hide { id: String, info: HideInfo },
    Run(RunHead),
    Item { key: ItemKey, known: KnownItem },
    Conversation { queue: String, id: String, run: RunId },
    Original { run: RunId, item_id: String, original: Original },
    Cached { key: String, cached: Cached },
    Message { queue: String, position: u64, message: Queued },
    Counter { name: String, counter: Counter },
}

/// Walks one table in the order of its keys. Each page is read by itself, so it is no snapshot.
pub struct Walk<'a> {
    store: &'a dyn Store,
    table: Table,
    last: Option<Row>,
}

impl<'a> Walk<'a> {
    pub fn new(store: &'a dyn Store, table: Table) -> Self {
        Self { store, table, last: None }
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        let page = self.store.rows(self.table, self.last.clone()).await?;
        let Some(last) = page.last() else { return Ok(None) };
        self.last = Some(last.clone());
        Ok(Some(page))
    }
}
