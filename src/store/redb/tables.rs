//! The tables of the redb file. Records are JSON, so that redb's own encodings hardly matter.

use std::cell::RefCell;
use std::collections::BTreeMap;

use redb::{ReadTransaction, ReadableTable as _, TableDefinition, WriteTransaction};
use serde::de::DeserializeOwned;

use super::changes::{Change, Changes, Noted};
use crate::store::records::decode;
use crate::store::{Amounts, Result, StoreError};

/// Raised when an older version could misread the file. Format 3 is never marked as migrated.
pub const FORMAT: u64 = 5;
/// The first that was released.
pub const OLDEST_FORMAT: u64 = 3;

/// The key in `meta` of the time at which `store migrate` moved the store's contents to PostgreSQL.
pub const MIGRATED_AT: &str = "migrated_at";

/// The key in `meta` that says that every row has its links and reminders.
pub const INDEXED: &str = "indexed";

type Str = &'static str;
type Bytes = &'static [u8];

macro_rules! tables {
    ($($(#[$doc:meta])* $constant:ident $field:ident: $key:ty => $value:ty,)*) => {
        $($(#[$doc])* pub const $constant: TableDefinition<$key, $value> = TableDefinition::new(stringify!($field));)*

        /// Every table, for a whole group of writes.
        pub struct Tables<'a> {
            $(pub $field: Noted<'a, $key, $value>,)*
            /// What the group's writes add to `totals`. Most of them add to the same few rows.
            pub added: BTreeMap<String, Amounts>,
            /// The same for `counts`.
            pub counted: BTreeMap<(String, &'static str), i64>,
            /// The position of the group's latest append.
            pub journal_end: Option<u64>,
        }

        impl<'a> Tables<'a> {
            pub fn of(transaction: &'a WriteTransaction, changes: &'a RefCell<Changes>) -> Self {
                Self {
                    $($field: Noted::new(transaction, stringify!($field), changes),)*
                    added: BTreeMap::new(),
                    counted: BTreeMap::new(),
                    journal_end: None,
                }
            }

            /// Opening a table makes it, and a reader fails on one that was never made.
            pub fn create_missing(&self) -> Result<()> {
                $(self.$field.opened()?;)*
                Ok(())
            }

            pub fn redo(&mut self, change: &Change) -> Result<()> {
                match str::from_utf8(change.table) {
                    $(Ok(stringify!($field)) => self.$field.redo(change),)*
                    _ => Err(StoreError::Failed("the write-ahead log names an unknown table".into())),
                }
            }

            pub fn copy_from(&mut self, read: &ReadTransaction) -> Result<()> {
                $(for row in read.open_table($constant)?.iter()? {
                    let (key, value) = row?;
                    self.$field.insert(key.value(), value.value())?;
                })*
                Ok(())
            }
        }
    };
}

tables! {
    META meta: Str => u64,
    RUNS runs: u128 => Bytes,
    /// Run, to the position of its last append, its claim number, and how many events it has.
    TAILS tails: u128 => (u64, u32, u32),
    /// Position from 1, to the run's previous position, its events so far, and the new ones.
    JOURNAL journal: u64 => (u64, u32, Bytes),
    /// Status and run, to queue and `aged_from`. Completed runs are left out, and suspended ones have
    /// a name of their own.
    BY_STATUS by_status: (Str, u128) => (Str, u64),
    /// By queue and status.
    COUNTS counts: (Str, Str) => u64,
    /// By item id, queue and variant.
    ITEMS items: (Str, Str, Str) => Bytes,
    /// Run and item id, to properties and body.
    ORIGINALS originals: (u128, Str) => (Bytes, Bytes),
    /// By queue and conversation id.
    CONVERSATIONS conversations: (Str, Str) => u128,
    /// By kind, deadline and run.
    TIMERS timers: (u8, u64, u128) => (),
    /// Name, to value and time.
    MARKS marks: Str => (u64, u64),
    PLANS plans: Str => Bytes,
    HIDES hides: Str => Bytes,
    /// By blob and chunk number.
    CHUNKS chunks: (u128, u64) => Bytes,
    /// Blobs that no hide refers to yet.
    STAGED staged: u128 => (),
    AUDIT audit: u128 => Bytes,
    CACHE cache: Str => Bytes,
    /// Entry id, to entry and body.
    OUTBOX outbox: Str => (Bytes, Bytes),
    /// Queue and position, to message id and body.
    BACKLOG backlog: (Str, u64) => (Str, Bytes),
    /// By the link's key and its run.
    LINKS links: (u128, u128) => (),
    /// `conversations`, by run.
    LATEST latest: (u128, Str, Str) => (),
    /// By the key of a hide or a sending run, and the queue and position of a message that names it.
    AWAITED awaited: (u128, Str, u64) => (),
    /// The same, by message.
    AWAITING awaiting: (Str, u64, u128) => (),
    REMINDERS reminders: Bytes => (),
    /// By queue, tenant and run.
    LINEUP lineup: (Str, Str, u128) => (),
    /// The bill and the meters.
    TOTALS totals: Str => [i64; 6],
}

pub fn decode_found<T: DeserializeOwned>(
    found: Option<redb::AccessGuard<Bytes>>,
) -> Result<Option<T>> {
    found.map(|found| decode(found.value())).transpose()
}

macro_rules! store_errors {
    ($($error:ty),*) => {
        $(impl From<$error> for StoreError {
            fn from(error: $error) -> Self {
                Self::Failed(error.to_string())
            }
        })*
    };
}

store_errors!(
    redb::StorageError,
    redb::TableError,
    redb::TransactionError,
    redb::CommitError,
    redb::DatabaseError,
    redb::SetDurabilityError,
    redb::BackendError,
    std::io::Error
);
