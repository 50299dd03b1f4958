//! Our values to and from columns.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::run::RunId;
use crate::store::records::{self, decode};
use crate::store::{Counter, HideInfo, OutboxEntry, Result, StoreError};

pub fn run_bytes(run: RunId) -> [u8; 16] {
    run.0.to_be_bytes()
}

/// A time or a size. `Millis::MAX` stands for "never".
pub fn number(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

pub fn all_bytes(texts: &[String]) -> Vec<&[u8]> {
    texts.iter().map(String::as_bytes).collect()
}

pub trait Decode {
    fn bytes(&self, column: usize) -> Result<&[u8]>;
    fn count(&self, column: usize) -> Result<u32>;
    fn number(&self, column: usize) -> Result<u64>;

    fn text(&self, column: usize) -> Result<String> {
        String::from_utf8(self.bytes(column)?.to_vec())
            .map_err(|_| StoreError::Failed("a name is not text".into()))
    }

    fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        decode(self.bytes(column)?)
    }

    fn run(&self, column: usize) -> Result<RunId> {
        let bytes = self
            .bytes(column)?
            .try_into()
            .map_err(|_| StoreError::Failed("a run's id is not 16 bytes".into()))?;
        Ok(RunId(u128::from_be_bytes(bytes)))
    }

    /// From `id, entry`.
    fn entry(&self, first: usize) -> Result<OutboxEntry> {
        Ok(records::entry(&self.text(first)?, self.bytes(first + 1)?))
    }

    /// From `info, stored_at`.
    fn hide(&self, first: usize) -> Result<HideInfo> {
        Ok(HideInfo { stored_at: self.number(first + 1)?, ..self.json(first)? })
    }

    /// From `value, at`.
    fn counter(&self, first: usize) -> Result<Counter> {
        Ok(Counter { value: self.number(first)?, at: self.number(first + 1)? })
    }
}

impl Decode for Row {
    fn bytes(&self, column: usize) -> Result<&[u8]> {
        Ok(self.try_get(column)?)
    }

    fn count(&self, column: usize) -> Result<u32> {
        Ok(self.try_get::<_, i32>(column)? as u32)
    }

    fn number(&self, column: usize) -> Result<u64> {
        Ok(self.try_get::<_, i64>(column)? as u64)
    }
}

/// One value of a row that is to be written.
pub enum Cell<'a> {
    Bytes(Cow<'a, [u8]>),
    Number(Option<i64>),
    Text(Option<&'a str>),
}

impl<'a> From<&'a [u8]> for Cell<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<'a> From<&'a String> for Cell<'a> {
    fn from(name: &'a String) -> Self {
        name.as_bytes().into()
    }
}

impl From<Vec<u8>> for Cell<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<RunId> for Cell<'_> {
    fn from(run: RunId) -> Self {
        run_bytes(run).to_vec().into()
    }
}

impl From<u64> for Cell<'_> {
    fn from(value: u64) -> Self {
        Self::Number(Some(number(value)))
    }
}

/// The values of one column, which a statement takes as an array.
pub enum Column<'a> {
    Bytes(Vec<Cow<'a, [u8]>>),
    Numbers(Vec<Option<i64>>),
    Texts(Vec<Option<&'a str>>),
}

pub fn add_row<'a>(columns: &mut Vec<Column<'a>>, row: impl IntoIterator<Item = Cell<'a>>) {
    for (position, cell) in row.into_iter().enumerate() {
        match (columns.get_mut(position), cell) {
            (Some(Column::Bytes(column)), Cell::Bytes(bytes)) => column.push(bytes),
            (Some(Column::Numbers(column)), Cell::Number(number)) => column.push(number),
            (Some(Column::Texts(column)), Cell::Text(text)) => column.push(text),
            (_, Cell::Bytes(bytes)) => columns.push(Column::Bytes(vec![bytes])),
            (_, Cell::Number(number)) => columns.push(Column::Numbers(vec![number])),
            (_, Cell::Text(text)) => columns.push(Column::Texts(vec![text])),
        }
    }
}

impl Column<'_> {
    pub fn as_parameter(&self) -> &(dyn ToSql + Sync) {
        match self {
            Self::Bytes(column) => column,
            Self::Numbers(column) => column,
            Self::Texts(column) => column,
        }
    }
}
