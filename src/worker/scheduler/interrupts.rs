//! For each run that this daemon drives, what cuts its waits short.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use crate::run::RunId;
use crate::system::lock::lock;

#[derive(Default)]
pub struct Interrupts(Mutex<HashMap<RunId, CancellationToken>>);

/// Held while the run is driven.
pub struct Interrupt<'a> {
    all: &'a Interrupts,
    run: RunId,
    pub token: CancellationToken,
}

impl Interrupts {
    pub fn register(&self, run: RunId, halted: &CancellationToken) -> Interrupt<'_> {
        let token = halted.child_token();
        lock(&self.0).insert(run, token.clone());
        Interrupt { all: self, run, token }
    }

    pub fn interrupt(&self, run: RunId) {
        if let Some(token) = lock(&self.0).get(&run) {
            token.cancel();
        }
    }

    pub fn driven(&self) -> Vec<RunId> {
        lock(&self.0).keys().copied().collect()
    }
}

impl Drop for Interrupt<'_> {
    fn drop(&mut self) {
        lock(&self.all.0).remove(&self.run);
    }
}
