//! The targets of `scripts/fuzz`. Each takes any bytes, and panics if a parser breaks a promise.
//!
//! A target's seeds and kept findings are in `tests/fuzz/TARGET/`, and its words in `TARGET.dict`.

mod agents;
mod harnesses;
#[cfg(fuzzing)]
mod libfuzzer;
mod mutation;
mod play;
mod replies;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hasher as _};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data::json;

type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 4] = [
    ("agents", agents::agent_file),
    ("replies", replies::whole_reply),
    ("streams", replies::stream),
    ("harnesses", harnesses::events),
];

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz").join(name)
}

/// The settings of the project that the targets work in.
fn project() -> PathBuf {
    data("project/currier.yaml")
}

/// The value as a restart finds it. One that the store cannot read back would stop the daemon.
#[track_caller]
fn stored<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let written = json::to_bytes(value);
    let read: T = json::parse_trusted(&written).expect("what was stored can be read");
    assert!(json::to_bytes(&read) == written, "what was stored reads back changed");
    read
}

/// Choices that depend on the seed alone, so that a finding can be repeated.
pub struct Dice(DefaultHasher);

impl Dice {
    pub fn new(seed: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(seed);
        Self(hasher)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.write_u8(0);
        self.0.finish() as usize % end.max(1)
    }
}
