//! Watching the programs that the daemon starts.

use super::{Project, eventually};

/// A zombie is dead: only its parent has yet to notice.
pub fn is_alive(id: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

pub async fn wait_for_deaths(ids: &[i32]) {
    let gone = async || (!ids.iter().copied().any(is_alive)).then_some(());
    eventually(&format!("the processes {ids:?} to end"), gone).await;
}

impl Project {
    /// The ids that programs have appended to the file `pids`.
    pub fn process_ids(&self) -> Vec<i32> {
        self.work_lines("pids").iter().map(|id| id.parse().unwrap()).collect()
    }

    pub async fn wait_for_process_ids(&self, count: usize) -> Vec<i32> {
        let started = async || Some(self.process_ids()).filter(|ids| ids.len() >= count);
        eventually(&format!("{count} processes to start"), started).await
    }
}

/// For what only root can do, such as to be another user.
pub fn as_root(program: &str) -> tokio::process::Command {
    let runner = if rustix::process::geteuid().is_root() { "env" } else { "sudo" };
    let mut command = tokio::process::Command::new(runner);
    command.arg(program);
    command
}
