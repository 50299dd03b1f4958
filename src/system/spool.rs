//! Bytes that arrive at another's pace. Once large they wait in a file that has no name, so the
//! sender never waits for memory, and no timeout of its runs on our account.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;

use super::file::create_folder;
use super::in_flight::{self, LARGE_BYTES, Share};

#[derive(Default)]
pub struct Spool {
    /// Holds the first `written` bytes.
    file: Option<Arc<File>>,
    written: usize,
    rest: Vec<u8>,
    /// A full disk must not cost a result, so the rest then stays in memory.
    has_failed: bool,
}

impl Spool {
    pub fn size(&self) -> usize {
        self.written + self.rest.len()
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        self.rest.extend_from_slice(bytes);
        if self.rest.len() >= LARGE_BYTES && !self.has_failed {
            self.has_failed = Box::pin(self.write_out()).await.is_err();
        }
    }

    async fn write_out(&mut self) -> io::Result<()> {
        let folder = in_flight::spool_folder().ok_or(io::ErrorKind::NotFound)?;
        let file = self.file.clone();
        let offset = self.written as u64;
        let bytes = self.rest.clone();
        let write = move || {
            let file = match file {
                Some(file) => file,
                None => {
                    Arc::new(create_folder(folder).and_then(|()| tempfile::tempfile_in(folder))?)
                }
            };
            file.write_all_at(&bytes, offset).map(|()| file)
        };
        self.file = Some(tokio::task::spawn_blocking(write).await??);
        self.written += self.rest.len();
        self.rest.clear();
        Ok(())
    }

    /// Waits until there is room in memory for all of it.
    pub async fn load(self) -> io::Result<(Vec<u8>, Share)> {
        let size = self.size();
        let share = in_flight::pass(size).await;
        let Self { file: Some(file), written, rest, .. } = self else {
            return Ok((self.rest, share));
        };
        let read = move || {
            let mut bytes = vec![0; size];
            file.read_exact_at(&mut bytes[..written], 0)?;
            bytes[written..].copy_from_slice(&rest);
            Ok((bytes, share))
        };
        tokio::task::spawn_blocking(read).await?
    }
}
