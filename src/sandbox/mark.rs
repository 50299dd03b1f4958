//! The mark by which the API tells a confined process from the user's own.
//!
//! The mark is a hard limit of zero on file locks. Linux has not applied that limit since 2.4, every
//! descendant inherits it, only a privileged process can raise it, and anyone can read it.

use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};

pub(super) fn mark_this_process() -> std::io::Result<()> {
    Ok(setrlimit(Resource::Locks, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Takes a process's folder in `/proc`. `None` if the process is gone.
pub fn is_confined(process: &Path) -> Option<bool> {
    let limits = std::fs::read_to_string(process.join("limits")).ok()?;
    let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
    let hard_limit = locks.split_whitespace().nth(1)?;
    Some(hard_limit == "0")
}
