//! The store in a local redb file.

mod backlog;
mod changes;
mod disk;
mod held;
mod hides;
mod indexing;
mod journal;
mod lineup;
mod links;
mod migration;
mod open;
mod openings;
mod outbox;
mod read_ahead;
mod readers;
mod reminders;
mod rows;
mod runs;
mod tables;
mod totals;
mod upkeep;
mod wal;
mod writer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ::redb::{Database, ReadTransaction, ReadableDatabase as _, ReadableTable};
use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use self::disk::LocalDisk;
pub use self::disk::{Disk, wal_path};
pub use self::open::{OpenError, Scrutiny, Untouched};
use self::readers::Readers;
use self::tables::*;
pub use self::upkeep::draft_path;
use self::wal::Wal;
use self::writer::Writer;
use super::*;
use crate::system::crash_point;
use crate::system::lock::lock;

pub struct Redb {
    path: PathBuf,
    /// `None` once closed.
    database: Mutex<Option<Arc<Database>>>,
    readers: Readers,
    reads_ahead: TaskTracker,
    writer: Writer,
}

impl Redb {
    pub async fn open(path: &Path) -> std::result::Result<Self, OpenError> {
        let disk = Arc::new(LocalDisk::creating(path)?);
        let opening = disk.clone();
        Self::start(&*disk, blocking(|| open::writable(opening)).await??, path)
    }

    /// With no name, the store is out of every program's reach, and no kill leaves it behind.
    pub async fn temporary() -> std::result::Result<Self, OpenError> {
        let folder = tempfile::tempdir()?;
        let store = Self::open(&folder.path().join("run.redb")).await?;
        folder.close()?;
        Ok(store)
    }

    #[cfg(test)]
    pub fn open_on(
        disk: Arc<dyn Disk>,
        scrutiny: Scrutiny,
    ) -> std::result::Result<Self, OpenError> {
        Self::start(
            &*disk,
            Untouched::open(disk.clone(), scrutiny)?.into_writable()?,
            Path::new(""),
        )
    }

    fn start(
        disk: &dyn Disk,
        (database, wal): (Database, Wal),
        path: &Path,
    ) -> std::result::Result<Self, OpenError> {
        let database = Arc::new(database);
        Ok(Self {
            path: path.to_owned(),
            readers: Readers::start(disk)?,
            reads_ahead: TaskTracker::new(),
            writer: Writer::start(disk, database.clone(), wal)?,
            database: Mutex::new(Some(database)),
        })
    }

    /// Locks and reads a file that nobody has open, and changes nothing in it.
    pub async fn examine(
        path: &Path,
        scrutiny: Scrutiny,
    ) -> std::result::Result<Untouched, OpenError> {
        let path = path.to_owned();
        blocking(move || Untouched::open(Arc::new(LocalDisk::existing(&path)), scrutiny)).await?
    }

    pub fn compact(path: &Path, audit: &AuditEntry) -> std::result::Result<(), OpenError> {
        upkeep::compact(path, audit)
    }

    fn database(&self) -> Result<Arc<Database>> {
        lock(&self.database).clone().ok_or_else(|| StoreError::Failed("it is closed".into()))
    }

    /// If a read still holds the database, it closes when that read ends.
    async fn close_database(&self) -> Result<()> {
        let database = lock(&self.database).take();
        self.reads_ahead.close();
        self.reads_ahead.wait().await;
        let close = || Ok(database.and_then(Arc::into_inner).map_or(Ok(()), Database::close)?);
        self.readers.read(close).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database()?;
        count_read();
        self.readers.read(move || read(&database.begin_read()?)).await
    }

    /// All as of one instant.
    async fn read_each<K: Send + 'static, T: Send + 'static>(
        &self,
        keys: Vec<K>,
        read_one: fn(&ReadTransaction, K) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.read(move |read| keys.into_iter().map(|key| read_one(read, key)).collect()).await
    }

    /// The append does not wait for this. If it fails, the writer meets the same fault.
    fn read_ahead(&self, append: &runs::Encoded) {
        if self.writer.has_many_keys()
            && let Some(keys) = append.random_keys()
            && let Ok(database) = self.database()
        {
            let in_progress = self.reads_ahead.token();
            self.readers.start_read(move || {
                keys.look_up(&database).ok();
                drop(database);
                drop(in_progress);
            });
        }
    }

    fn write<T: Send + 'static>(
        &self,
        name: &str,
        write: impl FnOnce(&mut Tables) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        crash_point::around(move || format!("commit:{name}"), self.writer.write(write))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))
}

#[async_trait]
impl Store for Redb {
    async fn append(&self, Append { run, advance, events, with }: Append<'_>) -> Result<bool> {
        let encoded = runs::Encoded::new(run, advance, events, with);
        self.read_ahead(&encoded);
        crash_point::around(
            || commit_name(events),
            self.writer.write(move |tables| runs::append(tables, encoded)),
        )
        .await
    }

    async fn run(&self, run: RunId) -> Result<Option<RunHead>> {
        self.read(move |read| runs::head(read, run)).await
    }

    async fn journal(&self, run: RunId, skip: u32) -> Result<Vec<Stamped>> {
        self.read(move |read| journal::read(read, run, skip)).await
    }

    async fn find_runs(&self, query: RunQuery) -> Result<RunPage> {
        self.read(move |read| runs::find(read, &query)).await
    }

    async fn hindered_runs(&self) -> Result<Vec<RunHead>> {
        self.read(runs::hindered).await
    }

    async fn linked(&self, link: Link, before: RunId, most: usize) -> Result<Vec<RunId>> {
        self.read(move |read| links::linked(read, &link, before, most)).await
    }

    async fn tips(&self, from: RunId, most: usize) -> Result<Vec<Tip>> {
        self.read(move |read| runs::tips(read, from, most)).await
    }

    async fn item(&self, key: ItemKey) -> Result<Option<KnownItem>> {
        self.read(move |read| decode_found(read.open_table(ITEMS)?.get(runs::item_key(&key))?))
            .await
    }

    async fn conversation(&self, queue: &str, id: &str) -> Result<Option<RunId>> {
        let queue = queue.to_owned();
        let id = id.to_owned();
        self.read(move |read| {
            Ok(read.open_table(CONVERSATIONS)?.get((&*queue, &*id))?.map(|run| RunId(run.value())))
        })
        .await
    }

    async fn original(&self, run: RunId, item_id: &str) -> Result<Option<Original>> {
        let item_id = item_id.to_owned();
        let original = |(properties, body): (&[u8], &[u8])| Original {
            body: body.to_vec().into(),
            properties: properties.to_vec(),
        };
        self.read(move |read| {
            Ok(read
                .open_table(ORIGINALS)?
                .get((run.0, &*item_id))?
                .map(|found| original(found.value())))
        })
        .await
    }

    async fn plan(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        let digest = digest.to_owned();
        self.read(move |read| {
            Ok(read.open_table(PLANS)?.get(&*digest)?.map(|plan| plan.value().to_vec()))
        })
        .await
    }

    async fn stage_hide(&self, blob: u128, offset: u64, bytes: Vec<u8>) -> Result<()> {
        self.write("stage", move |tables| {
            tables.staged.insert(blob, ())?;
            hides::write_chunks(tables, blob, offset, &bytes)
        })
        .await
    }

    async fn discard_staged(&self, blob: u128) -> Result<()> {
        self.write("discard", move |tables| hides::discard_staged(tables, blob)).await
    }

    async fn put_hide(&self, hide: NewHide) -> Result<HideInfo> {
        self.write("hide", move |tables| hides::put(tables, &hide, None)).await
    }

    async fn relabel_hide(&self, id: &str, info: HideInfo) -> Result<()> {
        let id = id.to_owned();
        self.write("hide", move |tables| hides::relabel(tables, &id, &info)).await
    }

    async fn hide(&self, id: &str) -> Result<Option<HideInfo>> {
        let id = id.to_owned();
        self.read(move |read| decode_found(read.open_table(HIDES)?.get(&*id)?)).await
    }

    async fn read_hide(&self, hide: &HideInfo, range: Range<u64>) -> Result<Vec<u8>> {
        let blob = hide.blob;
        self.read(move |read| hides::read(read, blob, range)).await
    }

    async fn cached(&self, key: &str) -> Result<Option<Cached>> {
        let key = key.to_owned();
        self.read(move |read| decode_found(read.open_table(CACHE)?.get(&*key)?)).await
    }

    async fn outbox(&self, run: Option<RunId>) -> Result<Vec<OutboxEntry>> {
        self.read(move |read| outbox::list(read, run)).await
    }

    async fn outbox_entries(&self, ids: Vec<String>) -> Result<Vec<(OutboxEntry, Vec<u8>)>> {
        self.read(move |read| outbox::get(read, &ids)).await
    }

    async fn settle(&self, settlement: Settlement) -> Result<bool> {
        self.write("delivered", move |tables| outbox::settle(tables, &settlement)).await
    }

    async fn put(&self, batch: WriteBatch) -> Result<bool> {
        let named: Vec<_> =
            batch.messages.iter().map(|(_, message)| super::links::of_message(message)).collect();
        self.write(batch.name(), move |tables| {
            if let Some(CounterSwap { name, from, to }) = &batch.counter {
                if read_counter(tables.marks.opened()?, name)? != *from {
                    return Ok(false);
                }
                rows::put(tables, &Row::Counter { name: name.clone(), counter: *to })?;
            }
            for ((queue, message), hides) in batch.messages.iter().zip(&named) {
                backlog::push(tables, queue, message, hides)?;
            }
            for hide in &batch.hides {
                hides::put(tables, hide, None)?;
            }
            for row in &batch.rows {
                rows::put(tables, row)?;
            }
            outbox::put(tables, &batch.outbox)?;
            Ok(true)
        })
        .await
    }

    async fn counter(&self, name: &str) -> Result<Option<Counter>> {
        let name = name.to_owned();
        self.read(move |read| read_counter(&read.open_table(MARKS)?, &name)).await
    }

    async fn timers(
        &self,
        kind: Timer,
        until: Millis,
        most: usize,
    ) -> Result<Vec<(Millis, RunId)>> {
        self.read(move |read| {
            let timers = read.open_table(TIMERS)?;
            let rows =
                timers.range((kind as u8, 0, 0)..=(kind as u8, until, u128::MAX))?.take(most);
            rows.map(|row| Ok(row.map(|(key, _)| (key.value().1, RunId(key.value().2)))?)).collect()
        })
        .await
    }

    async fn totals(&self, keys: Vec<String>) -> Result<Vec<Amounts>> {
        self.read(move |read| totals::read(read, &keys)).await
    }

    async fn lineup(&self, query: LineupQuery) -> Result<Vec<(String, Vec<RunId>)>> {
        self.read(move |read| lineup::read(read, &query)).await
    }

    async fn openings(&self, runs: Vec<RunId>, most_bytes: usize) -> Result<Vec<Option<Opening>>> {
        self.read(move |read| openings::read(read, &runs, most_bytes)).await
    }

    async fn lineup_depth(&self, queue: &str, of: Option<Vec<String>>, most: u64) -> Result<u64> {
        let queue = queue.to_owned();
        self.read(move |read| lineup::depth(read, &queue, of, most)).await
    }

    async fn backlog(&self, queue: &str) -> Result<u64> {
        let queue = queue.to_owned();
        self.read(move |read| backlog::depth(read, &queue)).await
    }

    async fn peek(&self, queue: &str, most: usize) -> Result<Vec<(u64, Queued)>> {
        let queue = queue.to_owned();
        self.read(move |read| backlog::peek(read, &queue, most)).await
    }

    async fn dequeue(&self, queue: &str, positions: Vec<u64>) -> Result<()> {
        let queue = queue.to_owned();
        self.write("dequeue", move |tables| backlog::remove(tables, &queue, &positions)).await
    }

    async fn discard(
        &self,
        queue: &str,
        messages: Vec<MessageRef>,
        audit: AuditEntry,
    ) -> Result<()> {
        let queue = queue.to_owned();
        self.write("discard_messages", move |tables| {
            backlog::discard(tables, &queue, &messages)?;
            rows::audit(tables, Some(&audit))
        })
        .await
    }

    async fn rows(&self, table: Table, after: Option<Row>) -> Result<Vec<super::Read>> {
        self.read(move |read| rows::page(read, table, after.as_ref())).await
    }

    async fn remove(&self, rows: Vec<Row>) -> Result<()> {
        // Journals are read here, which leaves the writer to the runs.
        let with_links = |read: &ReadTransaction, row: Row| match &row {
            Row::Run(head) => Ok((links::of_run(read, head.id)?, row)),
            _ => Ok((Default::default(), row)),
        };
        let rows = self.read_each(rows, with_links).await?;
        self.write("remove", move |tables| {
            for (link_keys, row) in &rows {
                rows::remove_if_unchanged(tables, row, link_keys)?;
            }
            Ok(())
        })
        .await
    }

    async fn reminders(
        &self,
        after: Reminder,
        before: Reminder,
        most: usize,
    ) -> Result<Vec<Reminder>> {
        self.read(move |read| {
            reminders::between(&read.open_table(REMINDERS)?, &after, &before, most)
        })
        .await
    }

    async fn reschedule(&self, rescheduling: Rescheduling) -> Result<()> {
        self.write("reschedule", move |tables| reminders::reschedule(tables, rescheduling)).await
    }

    async fn look_up(&self, keys: Vec<RowKey>) -> Result<Vec<Option<Row>>> {
        self.read_each(keys, reminders::look_up).await
    }

    async fn holds_on_runs(&self, runs: Vec<RunId>) -> Result<Vec<RunHolds>> {
        self.read_each(runs, links::holds_on_run).await
    }

    async fn holds_on_hides(&self, ids: Vec<String>) -> Result<Vec<HideHolds>> {
        self.read_each(ids, |read, id| links::holds_on_hide(read, &id)).await
    }

    async fn back_up(&self, to: PathBuf) -> std::result::Result<(), String> {
        let database = lock(&self.database).clone().ok_or("the store is closed")?;
        blocking(move || upkeep::back_up(&database, &to))
            .await
            .map_err(|error| error.into_cause())?
            .map_err(|error| error.to_string())
    }

    async fn commits(&self) -> Result<u64> {
        Ok(self.writer.commits())
    }

    async fn stats(&self) -> Result<StoreStats> {
        let path = self.path.clone();
        self.read(move |read| {
            let bytes = path.metadata().map_or(0, |file| file.len());
            let (outbox_pending, outbox_failed) = outbox::counts(read)?;
            Ok(StoreStats {
                runs: runs::counts(read)?,
                backlog: backlog::depths(read)?,
                outbox_pending,
                outbox_failed,
                bytes,
            })
        })
        .await
    }

    async fn ping(&self) -> Result<()> {
        self.writer.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.writer.stop().await?;
        self.close_database().await
    }
}

fn read_counter(
    marks: &impl ReadableTable<&'static str, (u64, u64)>,
    name: &str,
) -> Result<Option<Counter>> {
    Ok(marks.get(name)?.map(|found| Counter { value: found.value().0, at: found.value().1 }))
}
