//! Tables that note each change to them, in the form that the write-ahead log keeps.
//!
//! A change is a table's name, a key, and a value unless it is a removal. Each has its length first.

use std::borrow::Borrow;
use std::cell::{OnceCell, RefCell};

use redb::{AccessGuard, Key, KeyRange, Table, TableDefinition, Value, WriteTransaction};

use crate::store::{Result, StoreError};

/// Stands for the length of a removal's value.
const REMOVED: u32 = u32::MAX;

/// However small a change is, replaying it rewrites a page.
const LEAST_WEIGHT: usize = 512;

/// Enough for a busy daemon's commits. A larger buffer would outlast the item that needed it.
const KEPT_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub struct Changes {
    /// Incomplete if they do not fit.
    pub bytes: Vec<u8>,
    pub weight: usize,
    room: usize,
}

pub struct Change<'a> {
    pub table: &'a [u8],
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl Changes {
    pub fn start_afresh(&mut self, room: usize) {
        self.bytes.clear();
        self.weight = 0;
        self.room = room;
    }

    pub fn discard(&mut self) {
        self.start_afresh(0);
        self.bytes.shrink_to(KEPT_BYTES);
    }

    pub fn fit(&self) -> bool {
        self.weight <= self.room
    }

    fn note(&mut self, table: &str, key: &[u8], value: Option<&[u8]>) {
        let fields = [Some(table.as_bytes()), Some(key), value];
        let length: usize = fields.iter().map(|field| 4 + field.map_or(0, <[u8]>::len)).sum();
        self.weight += length.max(LEAST_WEIGHT);
        if self.fit() {
            for field in fields {
                self.bytes.extend(field.map_or(REMOVED, |bytes| bytes.len() as u32).to_le_bytes());
                self.bytes.extend_from_slice(field.unwrap_or_default());
            }
        }
    }
}

impl<'a> Change<'a> {
    /// Takes the first change off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut field = || {
            let (length, rest) = bytes.split_first_chunk()?;
            *bytes = rest;
            match u32::from_le_bytes(*length) {
                REMOVED => Some(None),
                length => bytes.split_off(..length as usize).map(Some),
            }
        };
        let mut change = || Some(Self { table: field()??, key: field()??, value: field()? });
        change().ok_or_else(|| {
            StoreError::Failed("a record of the write-ahead log is unreadable".into())
        })
    }
}

/// A table of a write transaction. There is no way to write to it unnoted.
///
/// It is opened at its first use, since most commits touch few tables.
pub struct Noted<'a, K: Key + 'static, V: Value + 'static> {
    transaction: &'a WriteTransaction,
    table: OnceCell<Table<'a, K, V>>,
    name: &'static str,
    changes: &'a RefCell<Changes>,
}

impl<'a, K: Key + 'static, V: Value + 'static> Noted<'a, K, V> {
    pub fn new(
        transaction: &'a WriteTransaction,
        name: &'static str,
        changes: &'a RefCell<Changes>,
    ) -> Self {
        Self { transaction, table: OnceCell::new(), name, changes }
    }

    pub fn opened(&self) -> Result<&Table<'a, K, V>> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(TableDefinition::new(self.name))?;
        Ok(self.table.get_or_init(|| table))
    }

    fn opened_mut(&mut self) -> Result<&mut Table<'a, K, V>> {
        self.opened()?;
        Ok(self.table.get_mut().expect("it was just opened"))
    }

    pub fn insert<'k, 'v>(
        &mut self,
        key: impl Borrow<K::SelfType<'k>>,
        value: impl Borrow<V::SelfType<'v>>,
    ) -> Result<Option<AccessGuard<'_, V>>> {
        self.changes.borrow_mut().note(
            self.name,
            K::as_bytes(key.borrow()).as_ref(),
            Some(V::as_bytes(value.borrow()).as_ref()),
        );
        Ok(self.opened_mut()?.insert(key, value)?)
    }

    pub fn remove<'k>(
        &mut self,
        key: impl Borrow<K::SelfType<'k>>,
    ) -> Result<Option<AccessGuard<'_, V>>> {
        let Self { name, changes, .. } = *self;
        let removed = self.opened_mut()?.remove(key.borrow())?;
        if removed.is_some() {
            changes.borrow_mut().note(name, K::as_bytes(key.borrow()).as_ref(), None);
        }
        Ok(removed)
    }

    pub fn remove_range(&mut self, range: impl KeyRange<K>) -> Result<()> {
        let Self { name, changes, .. } = *self;
        Ok(self.opened_mut()?.retain_in(range, |key, _| {
            changes.borrow_mut().note(name, K::as_bytes(&key).as_ref(), None);
            false
        })?)
    }

    pub fn redo(&mut self, Change { key, value, .. }: &Change) -> Result<()> {
        match value {
            Some(value) => self.insert(K::from_bytes(key), V::from_bytes(value)).map(drop),
            None => self.remove(K::from_bytes(key)).map(drop),
        }
    }
}
