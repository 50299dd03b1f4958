//! A disk beneath real redb. It assumes what redb does: a sync makes earlier writes durable, and a
//! write changes no byte outside its range. The faults are:
//!
//! - A power loss drops, keeps or tears each write that was not synced, in any combination.
//! - A write fails, having written a part.
//! - A sync fails. As on Linux, the writes can still be read, but no later sync will save them.

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;
use futures_util::future::BoxFuture;
use redb::{BackendError, Database, StorageBackend};
use tokio::sync::Notify;

use super::world::{delay, world};
use crate::store::Disk;

const DATABASE: usize = 0;
const WAL: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// Every write that was not synced.
    Dropped,
    Torn,
}

/// What befalls one write or sync.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    /// The daemon dies there, so nothing more reaches the disk.
    Death,
    Error,
}

pub struct Platter {
    rng: Rng,
    files: [Option<File>; 2],
    /// 0 if the store's folder cannot hold a log.
    pub wal_bytes: usize,
    /// A sync of the log does nothing, as if the store had left it out.
    pub skips_wal_syncs: bool,
    pub operations: u64,
    /// By the operation's number.
    pub mishap: Option<(u64, Mishap)>,
    pub mishaps: u32,
    pub is_cut_off: bool,
    pub died: Arc<Notify>,
}

#[derive(Default)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let length = match self {
            Self::Write(offset, new) => bytes.len().max(offset + new.len()),
            Self::Resize(length) => *length,
        };
        // Unoptimised, `resize` would take most of the simulation's time.
        bytes.extend_from_slice(&vec![0; length.saturating_sub(bytes.len())]);
        bytes.truncate(length);
        if let Self::Write(offset, new) = self {
            bytes[*offset..][..new.len()].copy_from_slice(new);
        }
    }

    fn torn(self, rng: &mut Rng) -> Option<Self> {
        match (rng.u8(..3), self) {
            (0, _) => None,
            (1, Self::Write(offset, bytes)) => {
                let mut ends = [rng.usize(..=bytes.len()), rng.usize(..=bytes.len())];
                ends.sort_unstable();
                let [start, end] = if rng.bool() { ends } else { [0, ends[1]] };
                Some(Self::Write(offset + start, bytes[start..end].to_vec()))
            }
            (_, whole) => Some(whole),
        }
    }
}

impl Platter {
    pub fn new(rng: Rng) -> Self {
        Self {
            rng,
            files: [Some(File::default()), None],
            wal_bytes: 64 * 1024,
            skips_wal_syncs: false,
            operations: 0,
            mishap: None,
            mishaps: 0,
            is_cut_off: false,
            died: Arc::default(),
        }
    }

    pub fn lose_power(&mut self, loss: Loss) {
        for file in self.files.iter_mut().flatten() {
            for change in file.unsynced.drain(..) {
                if loss == Loss::Torn
                    && let Some(kept) = change.torn(&mut self.rng)
                {
                    kept.apply(&mut file.durable);
                }
            }
            file.cached.clone_from(&file.durable);
        }
    }

    /// Says whether the operation goes through.
    fn operate(&mut self) -> io::Result<bool> {
        if self.is_cut_off {
            return Err(io::Error::other("the daemon is dead"));
        }
        self.operations += 1;
        let mishap = self.mishap.take_if(|(number, _)| *number == self.operations);
        self.mishaps += u32::from(mishap.is_some());
        if let Some((_, Mishap::Death)) = mishap {
            self.is_cut_off = true;
            self.died.notify_one();
        }
        Ok(mishap.is_none())
    }

    fn change(&mut self, file: usize, change: Change) -> io::Result<()> {
        let succeeds = self.operate()?;
        let file = self.files[file].as_mut().unwrap();
        let made = if succeeds { Some(change) } else { change.torn(&mut self.rng) };
        if let Some(made) = made {
            made.apply(&mut file.cached);
            file.unsynced.push(made);
        }
        if succeeds { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn sync(&mut self, file: usize) -> io::Result<()> {
        if file == WAL && self.skips_wal_syncs {
            return Ok(());
        }
        let succeeds = self.operate()?;
        let file = self.files[file].as_mut().unwrap();
        if succeeds {
            for change in file.unsynced.drain(..) {
                change.apply(&mut file.durable);
            }
        } else if !self.is_cut_off {
            file.unsynced.retain(|change| matches!(change, Change::Resize(_)));
        }
        if succeeds { Ok(()) } else { Err(io::Error::other("the sync failed")) }
    }

    fn replace_wal(&mut self, file: Option<File>) -> io::Result<()> {
        if !self.operate()? {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.files[WAL] = file;
        Ok(())
    }
}

#[derive(Debug)]
struct Handle(usize);

impl Handle {
    fn cached<T>(&self, look: impl FnOnce(&[u8]) -> T) -> T {
        world(|world| look(&world.platter.files[self.0].as_ref().unwrap().cached))
    }
}

impl StorageBackend for Handle {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.cached(|bytes| bytes.len() as u64))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let range = offset as usize..offset as usize + out.len();
        let read = self.cached(|bytes| bytes.get(range).map(|found| out.copy_from_slice(found)));
        Ok(read.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(world(|world| world.platter.change(self.0, Change::Resize(length as usize)))?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(world(|world| world.platter.sync(self.0))?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let write = Change::Write(offset as usize, bytes.to_vec());
        Ok(world(|world| world.platter.change(self.0, write))?)
    }
}

pub struct SimulatedDisk;

impl SimulatedDisk {
    /// On a real disk too, the file is whole before it has its name.
    pub fn make_database() {
        Database::builder().create_with_backend(Handle(DATABASE)).unwrap().close().unwrap();
    }
}

impl Disk for SimulatedDisk {
    fn database(&self) -> io::Result<Box<dyn StorageBackend>> {
        Ok(Box::new(Handle(DATABASE)))
    }

    fn wal(&self) -> io::Result<Box<dyn StorageBackend>> {
        if world(|world| world.platter.files[WAL].is_some()) {
            Ok(Box::new(Handle(WAL)))
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    fn wal_path(&self) -> PathBuf {
        "the simulated log".into()
    }

    fn new_wal(&self) -> io::Result<Option<Box<dyn StorageBackend>>> {
        if self.wal_bytes() == 0 {
            return Ok(None);
        }
        world(|world| world.platter.replace_wal(Some(File::default())))?;
        self.wal().map(Some)
    }

    fn remove_wal(&self) {
        let _ = world(|world| world.platter.replace_wal(None));
    }

    fn wal_bytes(&self) -> usize {
        world(|world| world.platter.wal_bytes)
    }

    /// Few enough that a scenario has appends with and without reading ahead.
    fn many_keys(&self) -> u64 {
        6
    }

    /// The work is slow to notice each order, so that orders gather, and overtake each other.
    fn spawn(&self, _: &str, mut work: BoxFuture<'static, ()>) -> io::Result<()> {
        let bell = Arc::new(Bell::default());
        let waker = Waker::from(bell.clone());
        tokio::spawn(async move {
            let mut step =
                |_: &mut Context| Poll::Ready(work.as_mut().poll(&mut Context::from_waker(&waker)));
            while poll_fn(&mut step).await.is_pending() {
                bell.0.notified().await;
                delay(0..8).await;
            }
        });
        Ok(())
    }
}

#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
