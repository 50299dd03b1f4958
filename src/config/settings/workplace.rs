//! A place that settings or definitions let a program or a file route write to.

use std::path::PathBuf;

use super::sandbox::{self, SandboxKeys};
use crate::config::syntax::{At, Place};
use crate::sandbox::real_path;

/// A path that is written to, and the line that names it.
#[derive(Debug, Clone)]
pub struct Workplace {
    pub path: PathBuf,
    pub real: PathBuf,
    pub place: Place,
    pub kind: WorkplaceKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WorkplaceKind {
    /// By `sandbox.write`.
    Listed,
    /// As `cwd`, or by an argument.
    Implied,
    /// The folder of a server's data file.
    Data,
    /// By a file route, which opens nothing to programs.
    Output,
}

impl Workplace {
    pub fn new(path: PathBuf, place: &Place, kind: WorkplaceKind) -> Self {
        Self { real: real_path(&path), path, place: place.clone(), kind }
    }

    pub fn listed_in(keys: Option<&SandboxKeys>) -> impl Iterator<Item = Self> {
        let paths = sandbox::writable(keys).into_iter();
        paths.map(|At { value, place }| Self::new(value, &place, WorkplaceKind::Listed))
    }
}
