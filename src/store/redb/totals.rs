//! The bill and the meters in redb.

use redb::{ReadTransaction, ReadableTable};

use super::tables::{TOTALS, Tables};
use crate::store::{Amounts, Result};

/// It takes effect with `flush`.
pub fn add(tables: &mut Tables, key: &str, amounts: Amounts) {
    match tables.added.get_mut(key) {
        Some(sum) => sum.add(amounts),
        None => drop(tables.added.insert(key.to_owned(), amounts)),
    }
}

/// Ends a group of writes.
pub fn flush(tables: &mut Tables) -> Result<()> {
    for (key, mut sum) in std::mem::take(&mut tables.added) {
        sum.add(get(tables.totals.opened()?, &key)?);
        tables.totals.insert(&*key, sum.to_array())?;
    }
    Ok(())
}

pub fn read(transaction: &ReadTransaction, keys: &[String]) -> Result<Vec<Amounts>> {
    let totals = transaction.open_table(TOTALS)?;
    keys.iter().map(|key| get(&totals, key)).collect()
}

fn get(totals: &impl ReadableTable<&'static str, [i64; 6]>, key: &str) -> Result<Amounts> {
    Ok(totals.get(key)?.map(|found| Amounts::from_array(found.value())).unwrap_or_default())
}
