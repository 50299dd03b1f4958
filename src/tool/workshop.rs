//! Where command tools, goal commands and MCP servers start, and in what sandbox.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{Command, Field, Secrets, Settings};
use crate::data::json::Object;
use crate::harness::Folder;
use crate::process::{Invocation, ProcessError};
use crate::run::RunId;
use crate::sandbox::{Own, Sandboxes};

#[derive(Clone, Default)]
pub struct Workshop {
    pub work_dir: PathBuf,
    runs_dir: PathBuf,
    pub sandboxes: Arc<Sandboxes>,
}

impl Workshop {
    pub fn new(settings: &Settings, sandboxes: Arc<Sandboxes>) -> Self {
        Self { work_dir: settings.work_dir.clone(), runs_dir: settings.runs_dir.clone(), sandboxes }
    }

    /// A program that serves one `run` also gets what that run's harness has made.
    pub fn confined(
        &self,
        command: &Command,
        arguments: &Object,
        run: Option<RunId>,
        secrets: &mut Secrets,
    ) -> Result<Invocation, ProcessError> {
        let mut own = Own { scratch: self.work_dir.clone(), ..Own::default() };
        own.run.write.extend(run.map(|run| Folder::of(&self.runs_dir, run).work()));
        if command.sandbox.paths().is_some() {
            own.readable.extend(script_of(command));
        }
        let invocation = Invocation::new(command, arguments, &self.work_dir, secrets)?;
        invocation.confined(&self.sandboxes, &command.sandbox, own)
    }
}

/// The `tool.py` of `python3 tool.py`.
fn script_of(command: &Command) -> Option<PathBuf> {
    let mut words = command.args.iter().map_while(Field::fixed_text);
    let first_operand = PathBuf::from(words.find(|word| !word.starts_with('-'))?);
    (first_operand.is_absolute() && first_operand.is_file()).then_some(first_operand)
}
