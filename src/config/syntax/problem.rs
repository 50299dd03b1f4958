//! Faults in settings and definitions, each with the file and line to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Where something was written.
#[derive(Debug, Clone)]
pub struct Place {
    pub file: Arc<Path>,
    /// From 1; 0 means the file as a whole.
    pub line: u64,
}

impl Place {
    pub fn of_file(file: &Path) -> Self {
        Self { file: file.into(), line: 0 }
    }

    pub fn at(&self, line: u64) -> Self {
        Self { file: self.file.clone(), line }
    }

    /// The folder that relative paths written here start at.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new("/"))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: self.clone(), message: message.into() }
    }

    pub fn problem_with(&self, key: &str, message: impl fmt::Display) -> Problem {
        self.problem(format!("`{key}`: {message}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}", self.file.display()),
        }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Problem {
    place: Place,
    message: String,
}

/// Everything found in one load, so that it can all be fixed at once.
#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Secrets and programs that this machine lacks. They stop `serve`, and only warn in `validate`.
    pub absent: Vec<Problem>,
    /// What each `notify` backend lacks, until it is known whether anything uses the backend.
    pub absent_of_backends: BTreeMap<String, Vec<Problem>>,
    /// The files that references to secrets name.
    pub secret_files: BTreeSet<PathBuf>,
}

impl Findings {
    /// One line can serve several agents, such as the instances of a lifecycle file.
    pub fn drop_repeats(&mut self) {
        for problems in [&mut self.warnings, &mut self.absent] {
            let mut seen = BTreeSet::new();
            problems.retain(|problem| seen.insert(problem.to_string()));
        }
    }

    pub fn check<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.errors.push(problem);
                None
            }
        }
    }
}
