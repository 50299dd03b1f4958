//! The mark by which the API tells a confined process from the user's own.
//!
//! The mark is a hard limit of zero on file locks. Linux has not applied that limit since 2.4, every
//! descendant inherits it, only a privileged process can raise it, and anyone can read it.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

pub(super) fn mark_this_process() -> io::Result<()> {
    Ok(setrlimit(Resource::Locks, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Takes a process's folder in `/proc`.
pub fn is_confined(process: &Path) -> io::Result<bool> {
    let limits = std::fs::read_to_string(process.join("limits"))?;
    let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    // The file is empty once the process has ended.
    let hard_limit = locks.and_then(|locks| locks.split_whitespace().nth(1));
    Ok(hard_limit.ok_or(Errno::SRCH)? == "0")
}
