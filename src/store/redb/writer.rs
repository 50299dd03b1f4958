//! Group commit: one thread owns the write transaction, and commits all that is waiting at once.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures_util::FutureExt as _;
use redb::{Database, ReadableTableMetadata as _};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{SetOnce, oneshot};

use super::disk::Disk;
use super::tables::Tables;
use super::wal::Wal;
use crate::store::{Result, StoreError};
use crate::telemetry::metrics;

/// Bounds the delay that one group adds to its first write.
const WRITES_PER_COMMIT: usize = 512;

/// Tells the caller, once the commit is durable.
type Acknowledge = Box<dyn FnOnce() + Send>;
type Write = Box<dyn FnOnce(&mut Tables) -> Result<Acknowledge> + Send>;

enum Order {
    Write(Write),
    Ping(oneshot::Sender<()>),
    Stop(oneshot::Sender<()>),
}

pub struct Writer {
    orders: UnboundedSender<Order>,
    /// Why the thread ended. After one failed write there are no more.
    failure: Arc<SetOnce<StoreError>>,
    progress: Arc<Progress>,
    many_keys: u64,
}

#[derive(Default)]
struct Progress {
    /// Since the store was opened.
    commits: AtomicU64,
    /// The items and hides in the store, as of the latest commit.
    keys: AtomicU64,
}

impl Writer {
    pub fn start(disk: &dyn Disk, database: Arc<Database>, wal: Wal) -> std::io::Result<Self> {
        let (orders, inbox) = unbounded_channel();
        let failure = Arc::new(SetOnce::new());
        let noted = failure.clone();
        let progress = Arc::new(Progress::default());
        let work = AssertUnwindSafe(commit_until_stopped(database, wal, inbox, progress.clone()));
        let serve = async move {
            let _ = noted.set(match work.catch_unwind().await {
                Ok(Ok(stopped)) => {
                    let _ = stopped.map(|reply| reply.send(()));
                    StoreError::Failed("it is closed".into())
                }
                Ok(Err(error)) => error,
                Err(_) => StoreError::Failed("its writer panicked".into()),
            });
        };
        disk.spawn("store-writer", serve.boxed())?;
        Ok(Self { orders, failure, progress, many_keys: disk.many_keys() })
    }

    pub fn commits(&self) -> u64 {
        self.progress.commits.load(Ordering::Acquire)
    }

    pub fn has_many_keys(&self) -> bool {
        self.progress.keys.load(Ordering::Relaxed) >= self.many_keys
    }

    /// `write` is boxed at once, since each `async fn` that it passed through would keep a copy.
    /// Nothing is sent until the future is polled.
    pub fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Tables) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (reply, answer) = oneshot::channel();
        let write: Write = Box::new(|tables| {
            let outcome = write(tables)?;
            Ok(Box::new(|| {
                let _ = reply.send(outcome);
            }))
        });
        self.order(Order::Write(write), answer)
    }

    pub async fn ping(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.order(Order::Ping(reply), answer).await
    }

    /// Returns once the log is gone, and the thread has let go of the database.
    pub async fn stop(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.order(Order::Stop(reply), answer).await
    }

    async fn order<T>(&self, order: Order, answer: oneshot::Receiver<T>) -> Result<T> {
        let _ = self.orders.send(order);
        match answer.await {
            Ok(outcome) => Ok(outcome),
            Err(_) => Err(self.failure.wait().await.clone()),
        }
    }
}

async fn commit_until_stopped(
    database: Arc<Database>,
    mut wal: Wal,
    mut inbox: UnboundedReceiver<Order>,
    progress: Arc<Progress>,
) -> Result<Option<oneshot::Sender<()>>> {
    let mut orders = Vec::new();
    let mut stop = None;
    while stop.is_none() && inbox.recv_many(&mut orders, WRITES_PER_COMMIT).await > 0 {
        let mut writes = Vec::new();
        for order in orders.drain(..) {
            match order {
                Order::Write(write) => writes.push(write),
                Order::Ping(reply) => {
                    let _ = reply.send(());
                }
                Order::Stop(reply) => stop = Some(reply),
            }
        }
        if !writes.is_empty() {
            let start = Instant::now();
            let acknowledgements: Vec<_> = wal.commit(&database, |tables| {
                let done = writes.into_iter().map(|write| write(tables)).collect::<Result<_>>()?;
                super::totals::flush(tables)?;
                super::runs::flush_counts(tables)?;
                let keys = tables.items.opened()?.len()? + tables.hides.opened()?.len()?;
                progress.keys.store(keys, Ordering::Relaxed);
                Ok(done)
            })?;
            progress.commits.fetch_add(1, Ordering::Release);
            metrics::STORE_COMMIT_SECONDS.record([], start.elapsed());
            for acknowledge in acknowledgements {
                acknowledge();
            }
        }
    }
    wal.finish(&database)?;
    Ok(stop)
}
