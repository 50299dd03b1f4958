//! Stand-ins for claude and opencode. They lie outside the project, which would refuse them.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{Project, eventually};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/stand-in");

pub struct StandIns(TempDir);

impl Project {
    /// `triage` asks for `runner`, which follows `plan`. `keys` are more lines of front matter.
    pub async fn on_runner(runner: &str, keys: &str, plan: &str) -> (Self, StandIns) {
        let mut project = Self::embedded().await;
        let stand_ins = StandIns::new();
        project.search_path = Some(stand_ins.0.path().into());
        project.agent("triage", &format!("runner: {runner}\n{keys}"), "You sort tickets.");
        project.set(&format!("runners.{runner}"), json!({"retry_delay": "10ms"}));
        stand_ins.install(runner, plan);
        (project, stand_ins)
    }
}

impl StandIns {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// `plan` is shell, with the functions of the file `stand-in`.
    pub fn install(&self, runner: &str, plan: &str) {
        self.write(&format!("{runner}.plan"), plan);
        if !self.path(runner).exists() {
            std::os::unix::fs::symlink(PROGRAM, self.path(runner)).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// What launch `n` was given: its `args`, `env`, `system` or `prompt`.
    pub fn given(&self, runner: &str, n: usize, what: &str) -> String {
        std::fs::read_to_string(self.path(&format!("{runner}.{n}.{what}"))).unwrap()
    }

    pub fn option(&self, runner: &str, n: usize, name: &str) -> Option<String> {
        let arguments = self.given(runner, n, "args");
        let prefix = format!("--{name}=");
        arguments.lines().find_map(|line| line.strip_prefix(&prefix)).map(String::from)
    }

    pub fn launches(&self, runner: &str) -> usize {
        (1..).take_while(|n| self.path(&format!("{runner}.{n}.claimed")).exists()).count()
    }

    /// The ids that `hang` and `escape` have noted.
    pub async fn wait_for_process_ids(&self, count: usize) -> Vec<i32> {
        let started = async || {
            let noted = std::fs::read_to_string(self.path("pids")).ok()?;
            let ids: Vec<_> = noted.lines().map(|id| id.parse().unwrap()).collect();
            (ids.len() >= count).then_some(ids)
        };
        eventually(&format!("{count} processes to start"), started).await
    }
}
