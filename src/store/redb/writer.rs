//! Group commit: one thread owns the write transaction, and commits all that is waiting at once.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use redb::Database;
use tokio::sync::oneshot;

use super::tables::Tables;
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
    orders: Sender<Order>,
    /// Why the thread ended. After one failed write there are no more.
    failure: Arc<std::sync::OnceLock<StoreError>>,
}

impl Writer {
    pub fn start(database: Arc<Database>) -> std::io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let failure = Arc::new(std::sync::OnceLock::new());
        let noted = failure.clone();
        std::thread::Builder::new()
            .name("store-writer".into())
            .spawn(move || serve(database, &inbox, &noted))?;
        Ok(Self { orders, failure })
    }

    pub async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.order(|reply| {
            Order::Write(Box::new(|tables| {
                let outcome = write(tables)?;
                Ok(Box::new(|| drop(reply.send(outcome))))
            }))
        })
        .await
    }

    pub async fn ping(&self) -> Result<()> {
        self.order(Order::Ping).await
    }

    /// Returns once the thread has let go of the database.
    pub async fn stop(&self) -> Result<()> {
        self.order(Order::Stop).await
    }

    async fn order<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(order(reply));
        match answer.await {
            Ok(outcome) => Ok(outcome),
            Err(_) => {
                // The failed write's reply is dropped a moment before its cause is noted.
                let failure = self.failure.clone();
                let cause = tokio::task::spawn_blocking(move || failure.wait().clone()).await;
                Err(cause.unwrap_or_else(|error| StoreError(error.to_string())))
            }
        }
    }
}

fn serve(
    database: Arc<Database>,
    inbox: &Receiver<Order>,
    failure: &std::sync::OnceLock<StoreError>,
) {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        commit_until_stopped(&database, inbox)
    }));
    drop(database);
    let _ = failure.set(match outcome {
        Ok(Ok(stopped)) => {
            let _ = stopped.map(|reply| reply.send(()));
            StoreError("it is closed".into())
        }
        Ok(Err(error)) => error,
        Err(_) => StoreError("its writer panicked".into()),
    });
}

fn commit_until_stopped(
    database: &Database,
    inbox: &Receiver<Order>,
) -> Result<Option<oneshot::Sender<()>>> {
    while let Ok(first) = inbox.recv() {
        let (mut writes, mut stop) = (Vec::new(), None);
        for order in std::iter::once(first).chain(inbox.try_iter()).take(WRITES_PER_COMMIT) {
            match order {
                Order::Write(write) => writes.push(write),
                Order::Ping(reply) => reply.send(()).unwrap_or_default(),
                Order::Stop(reply) => stop = Some(reply),
            }
        }
        if !writes.is_empty() {
            commit(database, writes)?.into_iter().for_each(|acknowledge| acknowledge());
        }
        if stop.is_some() {
            return Ok(stop);
        }
    }
    Ok(None)
}

fn commit(database: &Database, writes: Vec<Write>) -> Result<Vec<Acknowledge>> {
    let start = Instant::now();
    let transaction = database.begin_write()?;
    let mut tables = Tables::open(&transaction)?;
    let acknowledgements =
        writes.into_iter().map(|write| write(&mut tables)).collect::<Result<_>>()?;
    drop(tables);
    transaction.commit()?;
    metrics::STORE_COMMIT_SECONDS.record([], start.elapsed());
    Ok(acknowledgements)
}
