//! The process's limit on large bytes in memory, past which work waits.
//!
//! Half is for what runs hold while they work. The other half is for what is only passing into the
//! store, which waits for nothing else, so runs that hold the first half can always go on. A quarter
//! of the first is kept for runs of middling size, which would otherwise wait behind the largest.
//!
//! Files have a limit of their own, since a run takes them while it holds its payload.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::lock::lock;

/// Less than this is not counted, so small work never waits behind large.
pub const LARGE_BYTES: usize = 256 * 1024;

/// Passing bytes are also in a commit, in the store's pages and in a socket's buffer.
const COPIES_IN_PASSING: usize = 4;

struct Limit {
    held_by_middling: Pool,
    held_by_largest: Pool,
    passing: Pool,
    files: Pool,
    spool_folder: PathBuf,
}

struct Pool {
    kib: u32,
    free: Semaphore,
}

static LIMIT: OnceLock<Limit> = OnceLock::new();

/// Some bytes' part of the limit, until it is dropped.
#[derive(Default)]
pub struct Share(Option<SemaphorePermit<'static>>);

impl Share {
    pub fn is_counted(&self) -> bool {
        self.0.is_some()
    }
}

/// Until this is called, nothing waits.
pub fn set_limit(bytes: usize, file_bytes: usize, spool_folder: &Path) {
    LIMIT.get_or_init(|| Limit {
        held_by_middling: Pool::of(bytes / 8),
        held_by_largest: Pool::of(bytes / 8 * 3),
        passing: Pool::of(bytes / 2),
        files: Pool::of(file_bytes),
        spool_folder: spool_folder.to_owned(),
    });
}

pub(super) fn spool_folder() -> Option<&'static Path> {
    Some(&LIMIT.get()?.spool_folder)
}

impl Pool {
    fn of(bytes: usize) -> Self {
        let kib = u32::try_from(bytes / 1024).unwrap_or(u32::MAX).max(1);
        Self { kib, free: Semaphore::new(kib as usize) }
    }

    /// What is larger than the whole pool goes alone.
    fn kib_for(&self, bytes: usize) -> u32 {
        u32::try_from(bytes / 1024).unwrap_or(u32::MAX).min(self.kib)
    }

    async fn take(&'static self, bytes: usize) -> Share {
        Share(self.free.acquire_many(self.kib_for(bytes)).await.ok())
    }
}

fn limit_that_counts(bytes: usize) -> Option<&'static Limit> {
    LIMIT.get().filter(|_| bytes >= LARGE_BYTES)
}

fn pool_that_holds(bytes: usize) -> Option<&'static Pool> {
    let Limit { held_by_middling, held_by_largest, .. } = limit_that_counts(bytes)?;
    let is_middling = held_by_middling.kib_for(bytes) <= held_by_middling.kib / 8;
    Some(if is_middling { held_by_middling } else { held_by_largest })
}

pub async fn hold(bytes: usize) -> Share {
    let Some(pool) = pool_that_holds(bytes) else { return Share(None) };
    pool.take(bytes).await
}

pub fn hold_at_once(bytes: usize) -> Option<Share> {
    let Some(pool) = pool_that_holds(bytes) else { return Some(Share(None)) };
    Some(Share(Some(pool.free.try_acquire_many(pool.kib_for(bytes)).ok()?)))
}

/// Whoever has one such share must not wait for another.
pub async fn hold_files(bytes: usize) -> Share {
    let Some(limit) = limit_that_counts(bytes) else { return Share(None) };
    limit.files.take(bytes).await
}

pub async fn pass(bytes: usize) -> Share {
    let Some(limit) = limit_that_counts(bytes) else { return Share(None) };
    limit.passing.take(bytes.saturating_mul(COPIES_IN_PASSING)).await
}

/// For work that parses `bytes` of JSON into a tree, which takes some twenty times that. Large
/// work goes one at a time, and off the runtime's threads. It must not call this again.
pub fn expanding<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    if bytes < LARGE_BYTES {
        return work();
    }
    let alone = || {
        let _turn = lock(&TURN);
        work()
    };
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(alone),
        _ => alone(),
    }
}
