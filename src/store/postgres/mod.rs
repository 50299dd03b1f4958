//! The store in PostgreSQL, which any number of daemons share.
//!
//! While the server is away, a daemon's operations wait for it. So an error here is never an outage.

mod changes;
mod columns;
mod connection;
mod fleet;
mod import;
mod indexing;
mod leases;
mod lineup;
mod links;
mod locks;
mod reminders;
mod removal;
mod rows;
mod runs;
mod schema;
mod server;
mod statements;
mod tls;
mod totals;
mod writer;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use self::columns::{Decode as _, all_bytes, number, run_bytes};
use self::connection::Parameters;
use self::leases::Lease;
use self::server::Server;
use self::writer::{Write, Writer};
use super::rules::{self, Lines};
use super::*;
use crate::config::PostgresSettings;
use crate::system::crash_point;

const READ_COUNTER: &str = "select value, at from marks where name = $1";

pub struct Postgres {
    server: Arc<Server>,
    writer: Writer,
    lease: Lease,
    /// The outbox entries of a newer version that this daemon has met, and will not take again.
    newer_entries: Mutex<Vec<String>>,
    catching_up: tokio::sync::Mutex<()>,
}

impl Postgres {
    /// Connects on first use. Unless `is_patient`, an outage is an error.
    pub fn new(settings: PostgresSettings, is_patient: bool) -> Self {
        let server = Arc::new(Server::new(settings, is_patient));
        Self {
            writer: Writer::start(server.clone()),
            server,
            lease: Lease::default(),
            newer_entries: Mutex::default(),
            catching_up: tokio::sync::Mutex::default(),
        }
    }

    /// Whether the database holds a store. Any other use of it makes one.
    pub async fn exists(&self) -> Result<bool> {
        self.server.has_tables().await
    }

    /// Reads a counter, and leaves the database as it is.
    pub async fn examine_counter(&self, name: &str) -> Result<Option<Counter>> {
        if !self.exists().await? {
            return Ok(None);
        }
        let rows = self.server.query_as_they_are(READ_COUNTER, &[&name.as_bytes()]).await?;
        rows.first().map(|row| row.counter(0)).transpose()
    }

    /// Reads the first row, if there is one.
    async fn find<T>(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
        read: fn(&tokio_postgres::Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.server.query(sql, parameters).await?.first().map(read).transpose()
    }

    /// Joins the next group commit. `name` is that of its crash point.
    async fn write(&self, name: &str, write: Write) -> Result<bool> {
        crash_point::around(|| format!("commit:{name}"), self.writer.write(write)).await
    }

    /// Commits one statement by itself.
    async fn change(
        &self,
        name: &str,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<()> {
        crash_point::around(|| format!("commit:{name}"), self.server.query(sql, parameters))
            .await
            .map(drop)
    }
}

/// From `id, entry, body`.
fn entries(rows: Vec<tokio_postgres::Row>) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
    rows.iter().map(|row| Ok((row.entry(0)?, row.bytes(2)?.to_vec()))).collect()
}

#[async_trait]
impl Store for Postgres {
    fn fleet(&self) -> Option<&dyn Fleet> {
        Some(self)
    }

    async fn append(&self, Append { run, advance, events, with }: Append<'_>) -> Result<bool> {
        let links = super::links::of_events(events).iter().map(super::links::key).collect();
        let write = Write::Append { run, advance, lines: Lines::of(events), links, with };
        crash_point::around(|| commit_name(events), self.writer.write(write)).await
    }

    async fn run(&self, run: RunId) -> Result<Option<RunHead>> {
        let sql = "select head, seq, id from runs where id = $1";
        let rows = self.server.query(sql, &[&run_bytes(run)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        runs::head(&self.server, row).await
    }

    async fn journal(&self, run: RunId, skip: u32) -> Result<Vec<Stamped>> {
        runs::journal(&self.server, run, skip).await
    }

    async fn find_runs(&self, query: RunQuery) -> Result<RunPage> {
        runs::find(&self.server, &query).await
    }

    async fn hindered_runs(&self) -> Result<Vec<RunHead>> {
        runs::hindered(&self.server).await
    }

    async fn linked(
        &self,
        link: crate::run::Link,
        before: RunId,
        most: usize,
    ) -> Result<Vec<RunId>> {
        self.catch_up().await?;
        links::linked(&self.server, &link, before, most).await
    }

    async fn tips(&self, from: RunId, most: usize) -> Result<Vec<Tip>> {
        runs::tips(&self.server, from, most).await
    }

    async fn timers(
        &self,
        kind: Timer,
        until: Millis,
        most: usize,
    ) -> Result<Vec<(Millis, RunId)>> {
        let sql = "select timer_at, id from runs where timer_kind = $1 and timer_at <= $2 order by timer_at limit $3";
        let rows =
            self.server.query(sql, &[&(kind as i16), &number(until), &(most as i64)]).await?;
        rows.iter().map(|row| Ok((row.number(0)?, row.run(1)?))).collect()
    }

    async fn item(&self, key: ItemKey) -> Result<Option<KnownItem>> {
        let sql = "select known from items where (id, queue, variant) = ($1, $2, $3)";
        self.find(
            sql,
            &[&key.id.as_bytes(), &key.queue.as_bytes(), &key.variant.as_bytes()],
            |row| row.json(0),
        )
        .await
    }

    async fn conversation(&self, queue: &str, id: &str) -> Result<Option<RunId>> {
        self.find(
            "select run from conversations where (queue, id) = ($1, $2)",
            &[&queue.as_bytes(), &id.as_bytes()],
            |row| row.run(0),
        )
        .await
    }

    async fn original(&self, run: RunId, item_id: &str) -> Result<Option<Original>> {
        let sql = "select properties, body from originals where (run, item_id) = ($1, $2)";
        self.find(sql, &[&run_bytes(run), &item_id.as_bytes()], |row| {
            Ok(Original { properties: row.bytes(0)?.into(), body: row.bytes(1)?.to_vec().into() })
        })
        .await
    }

    async fn plan(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        self.find("select plan from plans where digest = $1", &[&digest.as_bytes()], |row| {
            Ok(row.bytes(0)?.into())
        })
        .await
    }

    async fn stage_hide(&self, blob: u128, offset: u64, bytes: Vec<u8>) -> Result<()> {
        let (numbers, chunks): (Vec<_>, Vec<_>) = rules::chunks(offset, &bytes)
            .map(|(position, chunk)| (number(position), chunk))
            .unzip();
        let sql = "with noted as (insert into staged values ($1, now()) on conflict (blob) do update set staged_at = now())
            insert into chunks select $1, * from unnest($2::bigint[], $3::bytea[]) on conflict do nothing";
        self.change("stage", sql, &[&blob.to_be_bytes(), &numbers, &chunks]).await
    }

    async fn discard_staged(&self, blob: u128) -> Result<()> {
        let sql = "with gone as (delete from staged where blob = $1 returning blob) delete from chunks where blob in (select blob from gone)";
        self.change("discard", sql, &[&blob.to_be_bytes()]).await
    }

    async fn put_hide(&self, hide: NewHide) -> Result<HideInfo> {
        let id = hide.id.clone();
        let blob = hide.info.blob;
        let was_staged = hide.info.size > hide.tail.len() as u64;
        self.write("hide", Write::Batch(WriteBatch { hides: vec![hide], ..WriteBatch::default() }))
            .await?;
        let kept = self
            .hide(&id)
            .await?
            .ok_or_else(|| StoreError::Failed("a hide vanished as it was stored".into()))?;
        if was_staged && kept.blob != blob {
            self.discard_staged(blob).await?;
        }
        Ok(kept)
    }

    async fn relabel_hide(&self, id: &str, info: HideInfo) -> Result<()> {
        let sql = "update hides set info = $3 where (id, blob) = ($1, $2)";
        let blob = info.blob.to_be_bytes();
        self.change("hide", sql, &[&id.as_bytes(), &&blob[..], &crate::data::json::to_bytes(&info)])
            .await
    }

    async fn hide(&self, id: &str) -> Result<Option<HideInfo>> {
        self.find("select info, stored_at from hides where id = $1", &[&id.as_bytes()], |row| {
            row.hide(0)
        })
        .await
    }

    async fn read_hide(&self, hide: &HideInfo, range: Range<u64>) -> Result<Vec<u8>> {
        let wanted = rules::chunks_of(&range);
        let mut bytes = Vec::new();
        let sql = "select bytes from chunks where blob = $1 and number >= $2 and number < $3 order by number";
        let rows = self
            .server
            .query(sql, &[&hide.blob.to_be_bytes(), &number(wanted.start), &number(wanted.end)])
            .await?;
        for (row, chunk) in wanted.enumerate() {
            bytes.extend_from_slice(rules::part_of(
                rows.get(row).map(|row| row.bytes(0)).transpose()?,
                chunk,
                &range,
            )?);
        }
        Ok(bytes)
    }

    async fn cached(&self, key: &str) -> Result<Option<Cached>> {
        self.find("select cached from cache where key = $1", &[&key.as_bytes()], |row| row.json(0))
            .await
    }

    async fn outbox(&self, run: Option<RunId>) -> Result<Vec<OutboxEntry>> {
        let start = run.map(|run| run.to_string()).unwrap_or_default();
        let sql =
            r"select id, entry from outbox where id >= $1 and id < $1 || '\xff'::bytea order by id";
        self.server.query(sql, &[&start.as_bytes()]).await?.iter().map(|row| row.entry(0)).collect()
    }

    async fn outbox_entries(&self, ids: Vec<String>) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
        entries(
            self.server
                .query(
                    "select id, entry, body from outbox where id = any($1) order by id",
                    &[&all_bytes(&ids)],
                )
                .await?,
        )
    }

    async fn settle(&self, settlement: Settlement) -> Result<bool> {
        self.write("delivered", Write::Settle(settlement)).await
    }

    async fn put(&self, batch: WriteBatch) -> Result<bool> {
        self.write(batch.name(), Write::Batch(batch)).await
    }

    async fn counter(&self, name: &str) -> Result<Option<Counter>> {
        self.find(READ_COUNTER, &[&name.as_bytes()], |row| row.counter(0)).await
    }

    async fn totals(&self, keys: Vec<String>) -> Result<Vec<Amounts>> {
        totals::read(&self.server, &keys).await
    }

    async fn lineup(&self, query: LineupQuery) -> Result<Vec<(String, Vec<RunId>)>> {
        lineup::read(&self.server, &query).await
    }

    async fn lineup_depth(&self, queue: &str, of: Option<Vec<String>>, most: u64) -> Result<u64> {
        lineup::depth(&self.server, queue, of, most).await
    }

    async fn backlog(&self, queue: &str) -> Result<u64> {
        Ok(self
            .find("select count(*) from backlog where queue = $1", &[&queue.as_bytes()], |row| {
                row.number(0)
            })
            .await?
            .unwrap_or_default())
    }

    /// Also keeps other daemons from them, for as long as this one lives.
    async fn peek(&self, queue: &str, most: usize) -> Result<Vec<(u64, Queued)>> {
        let sql = "with taken as (
                update backlog set holder = $2 where queue = $1 and position = any(array(
                    select position from backlog where queue = $1 and coalesce((select id from owners where id = holder), $2) = $2
                    order by position limit $3 for no key update skip locked))
                returning position, id, body)
            select * from taken order by position";
        let rows = self
            .server
            .query(sql, &[&queue.as_bytes(), &self.server.owner, &(most as i64)])
            .await?;
        rows.iter()
            .map(|row| {
                Ok((row.number(0)?, Queued { id: row.text(1)?, body: row.bytes(2)?.into() }))
            })
            .collect()
    }

    async fn dequeue(&self, queue: &str, positions: Vec<u64>) -> Result<()> {
        let positions: Vec<_> = positions.into_iter().map(number).collect();
        self.change(
            "dequeue",
            "delete from backlog where queue = $1 and position = any($2)",
            &[&queue.as_bytes(), &positions],
        )
        .await
    }

    async fn discard(
        &self,
        queue: &str,
        messages: Vec<MessageRef>,
        audit: AuditEntry,
    ) -> Result<()> {
        let positions: Vec<_> = messages.iter().map(|message| number(message.position)).collect();
        let ids: Vec<_> = messages.iter().map(|message| message.id.as_bytes()).collect();
        let entry = crate::data::json::to_bytes(&audit);
        let sql = "with gone as (
                delete from backlog using unnest($2::bigint[], $3::bytea[]) old (position, id)
                where (queue, backlog.position, backlog.id) = ($1, old.position, old.id))
            insert into audit values ($4, $5) on conflict (key) do update set entry = excluded.entry";
        let parameters: Parameters =
            &[&queue.as_bytes(), &positions, &ids, &audit.key.to_be_bytes(), &entry];
        self.change("discard_messages", sql, parameters).await
    }

    async fn rows(&self, table: Table, after: Option<Row>) -> Result<Vec<super::Read>> {
        rows::page(&self.server, table, after.as_ref()).await
    }

    async fn remove(&self, rows: Vec<Row>) -> Result<()> {
        crash_point::around(
            || "commit:remove".into(),
            removal::remove_if_unchanged(&self.server, &rows),
        )
        .await
    }

    async fn reminders(
        &self,
        after: Reminder,
        before: Reminder,
        most: usize,
    ) -> Result<Vec<Reminder>> {
        self.catch_up().await?;
        reminders::between(&self.server, &after, &before, most).await
    }

    async fn reschedule(&self, rescheduling: Rescheduling) -> Result<()> {
        let write = reminders::reschedule(&self.server, rescheduling);
        crash_point::around(|| "commit:reschedule".into(), write).await
    }

    async fn look_up(&self, keys: Vec<RowKey>) -> Result<Vec<Option<Row>>> {
        reminders::look_up(&self.server, &keys).await
    }

    async fn holds_on_runs(&self, runs: Vec<RunId>) -> Result<Vec<RunHolds>> {
        self.catch_up().await?;
        links::holds_on_runs(&self.server, &runs).await
    }

    async fn holds_on_hides(&self, ids: Vec<String>) -> Result<Vec<HideHolds>> {
        self.catch_up().await?;
        links::holds_on_hides(&self.server, &ids).await
    }

    async fn commits(&self) -> Result<u64> {
        let sql = "select coalesce(sum(batch), 0)::bigint from writers";
        Ok(self.find(sql, &[], |row| row.number(0)).await?.unwrap_or_default())
    }

    async fn stats(&self) -> Result<StoreStats> {
        runs::stats(&self.server).await
    }

    /// An outage is no reason to restart the daemon, so the server is not asked.
    async fn ping(&self) -> Result<()> {
        self.writer
            .is_alive()
            .then_some(())
            .ok_or_else(|| StoreError::Failed("its writer panicked".into()))
    }

    async fn close(&self) -> Result<()> {
        self.lease.give_up(&self.server).await;
        Ok(())
    }
}
