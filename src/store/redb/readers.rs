//! Threads for reads.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use super::disk::Disk;
use crate::store::{Result, StoreError};

const THREADS: usize = 3;

type Read = Box<dyn FnOnce() + Send>;

pub struct Readers(flume::Sender<Read>);

impl Readers {
    pub fn start(disk: &dyn Disk) -> std::io::Result<Self> {
        let (reads, inbox) = flume::unbounded::<Read>();
        for _ in 0..THREADS {
            let inbox = inbox.clone();
            let serve = async move {
                while let Ok(read) = inbox.recv_async().await {
                    let _ = catch_unwind(AssertUnwindSafe(read));
                }
            };
            disk.spawn("store-reader", Box::pin(serve))?;
        }
        Ok(Self(reads))
    }

    pub fn start_read(&self, read: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(read));
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.start_read(|| {
            let _ = reply.send(read());
        });
        answer.await.map_err(|_| StoreError::Failed("a read panicked".into()))?
    }
}
