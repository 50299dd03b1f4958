//! Runs that work in a checkout of a repository, with real git.

mod changes;
mod example;
mod harnesses;
mod sources;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const COMMIT: &str = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm A";

async fn sh_in(folder: &Path, script: &str) -> String {
    let mut sh = tokio::process::Command::new("sh");
    finish(sh.args(["-ec", script]).current_dir(folder), b"").await.success()
}

/// A repository outside the project.
pub struct Source(TempDir);

impl Source {
    /// `script` makes the files of its first commit, on `main`.
    pub async fn with(script: &str) -> Self {
        need("git");
        let source = Self(TempDir::with_prefix("a source.").unwrap());
        source.sh(&format!("git init -qb main\n{script}\n{COMMIT}")).await;
        source
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub async fn sh(&self, script: &str) -> String {
        sh_in(self.path(), script).await.trim_end().to_owned()
    }

    pub fn key(&self) -> String {
        format!("workspace: {}", json!({"repository": self.path()}))
    }

    /// What `script` prints in a clone to which the patch has been applied.
    pub async fn after(&self, patch: &str, script: &str) -> String {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("patch"), patch).unwrap();
        let clone = format!("git clone -q '{}' clone; cd clone", self.path().display());
        let said = sh_in(folder.path(), &format!("{clone}; git apply ../patch; {script}")).await;
        said.trim_end().to_owned()
    }
}

/// `triage` has these keys and the tool `shell`. The model runs each line of its input, and
/// answers with the last result.
pub async fn with_shell(keys: &str) -> Project {
    let mut project = Project::embedded().await;
    project.search_path = Some("/usr/bin:/bin".into());
    let command = json!({"program": "/bin/sh", "args": ["-ec", "{{script}}"]});
    project.only_tool("shell", &format!("effect: idempotent\ncommand: {command}"));
    project.agent("triage", &format!("skills: [crm]\n{keys}"), "You fix things.");
    project.model.reply_with(|chat| match chat.input().lines().nth(chat.round()) {
        Some(script) => call("shell", json!({"script": script})),
        None => answer(chat.newest()),
    });
    project
}

/// Gives the curing this `output`, and one attempt.
pub fn route(project: &Project, output: &str) {
    let head = "name: triage\nagent: triage\nqueue: $PROJECT-tickets\nmax_attempts: 1";
    project.write("triage.curing.yaml", &format!("{head}\noutput: {output}\n"));
}

pub async fn diff(daemon: &Daemon, run: &Value) -> String {
    daemon.api.get(&run_path(run, "/diff")).await.expect(200).text()
}

fn folder_of(project: &Project, run: &Value) -> PathBuf {
    project.path(&format!("state/currier.runs/{}", text(&run["run_id"])))
}

fn said(run: &Value) -> &str {
    text(&run["output"]).trim_end()
}
