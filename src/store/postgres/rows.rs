//! Reading PostgreSQL's tables, a page of rows at a time.

use super::columns::{Decode as _, number, run_bytes};
use super::connection::Parameters;
use super::server::Server;
use super::{runs, totals};
use crate::store::{AuditEntry, ItemKey, Original, Queued, Read, Result, Row, Table};

/// The keys of the last row, or ones that sort before any.
pub fn keys(after: Option<&Row>) -> [Vec<u8>; 3] {
    let parts: [&[u8]; 3] = match after {
        None => [&[]; 3],
        Some(Row::Run(head)) => [&run_bytes(head.id), &[], &[]],
        Some(Row::Audit(entry)) => [&entry.key.to_be_bytes(), &[], &[]],
        Some(Row::Original { run, item_id, .. }) => [&run_bytes(*run), item_id.as_bytes(), &[]],
        Some(Row::Item { key, .. }) => [&key.id, &key.queue, &key.variant].map(String::as_bytes),
        Some(Row::Conversation { queue, id, .. }) => [queue.as_bytes(), id.as_bytes(), &[]],
        Some(
            Row::Plan { digest: key, .. }
            | Row::Hide { id: key, .. }
            | Row::Cached { key, .. }
            | Row::Total { key, .. }
            | Row::Counter { name: key, .. }
            | Row::Message { queue: key, .. },
        ) => [key.as_bytes(), &[], &[]],
    };
    parts.map(<[u8]>::to_vec)
}

pub async fn page(server: &Server, table: Table, after: Option<&Row>) -> Result<Vec<Read>> {
    let position =
        if let Some(Row::Message { position, .. }) = after { number(*position) } else { 0 };
    page_after(server, table, keys(after), position).await
}

pub async fn page_after(
    server: &Server,
    table: Table,
    [first, second, third]: [Vec<u8>; 3],
    position: i64,
) -> Result<Vec<Read>> {
    let most = table.page_rows() as i64;
    let (sql, parameters): (_, Parameters) = match table {
        Table::Plans => (
            "select digest, plan from plans where digest > $2 order by digest limit $1",
            &[&most, &first],
        ),
        Table::Hides => (
            "select id, info, stored_at from hides where id > $2 order by id limit $1",
            &[&most, &first],
        ),
        Table::Runs => {
            ("select head, seq, id from runs where id > $2 order by id limit $1", &[&most, &first])
        }
        Table::Items => (
            "select id, queue, variant, known from items where (id, queue, variant) > ($2, $3, $4) order by 1, 2, 3 limit $1",
            &[&most, &first, &second, &third],
        ),
        Table::Conversations => (
            "select queue, id, run from conversations where (queue, id) > ($2, $3) order by 1, 2 limit $1",
            &[&most, &first, &second],
        ),
        Table::Originals => (
            "select run, item_id, properties, body from originals where (run, item_id) > ($2, $3) order by 1, 2 limit $1",
            &[&most, &first, &second],
        ),
        Table::Cache => {
            ("select key, cached from cache where key > $2 order by key limit $1", &[&most, &first])
        }
        Table::Backlog => (
            "select queue, position, id, body from backlog where (queue, position) > ($2, $3) order by 1, 2 limit $1",
            &[&most, &first, &position],
        ),
        Table::Audit => {
            ("select key, entry from audit where key > $2 order by key limit $1", &[&most, &first])
        }
        Table::Totals => (totals::PAGE, &[&most, &first]),
        Table::Marks => (
            "select name, value, at from marks where name > $2 order by name limit $1",
            &[&most, &first],
        ),
    };
    let mut page = Vec::new();
    for row in server.query(sql, parameters).await? {
        page.extend(read(server, table, &row).await?);
    }
    Ok(page)
}

/// `None` for a run that has gone meanwhile.
pub async fn read(
    server: &Server,
    table: Table,
    row: &tokio_postgres::Row,
) -> Result<Option<Read>> {
    let whole = match table {
        Table::Hides => {
            let id = row.text(0)?;
            return Ok(Some(Read::of(row.hide(1), |info| Row::Hide { id, info })));
        }
        Table::Items => {
            let key = ItemKey { id: row.text(0)?, queue: row.text(1)?, variant: row.text(2)? };
            return Ok(Some(Read::of(row.json(3), |known| Row::Item { key, known })));
        }
        Table::Cache => {
            let key = row.text(0)?;
            return Ok(Some(Read::of(row.json(1), |cached| Row::Cached { key, cached })));
        }
        Table::Audit => {
            let key = row.run(0)?.0;
            return Ok(Some(Read::of(row.json(1), |entry| {
                Row::Audit(AuditEntry { key, ..entry })
            })));
        }
        Table::Plans => Row::Plan { digest: row.text(0)?, plan: row.bytes(1)?.into() },
        Table::Runs => return Ok(runs::head(server, row).await?.map(|head| Row::Run(head).into())),
        Table::Conversations => {
            Row::Conversation { queue: row.text(0)?, id: row.text(1)?, run: row.run(2)? }
        }
        Table::Originals => Row::Original {
            run: row.run(0)?,
            item_id: row.text(1)?,
            original: Original {
                properties: row.bytes(2)?.into(),
                body: row.bytes(3)?.to_vec().into(),
            },
        },
        Table::Backlog => Row::Message {
            queue: row.text(0)?,
            position: row.number(1)?,
            message: Queued { id: row.text(2)?, body: row.bytes(3)?.into() },
        },
        Table::Totals => {
            let (key, amounts) = totals::of_row(row)?;
            Row::Total { key, amounts }
        }
        Table::Marks => Row::Counter { name: row.text(0)?, counter: row.counter(1)? },
    };
    Ok(Some(whole.into()))
}
