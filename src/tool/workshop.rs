//! Where command tools, goal commands and MCP servers start, and in what sandbox.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{Command, Field, Secrets, Settings};
use crate::data::json::Object;
use crate::harness::Folder;
use crate::process::{Invocation, ProcessError};
use crate::run::RunId;
use crate::sandbox::{Mentions, Own, Sandboxes};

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
        let mut own = Own {
            script: script_of(command),
            mentions: Some(mentions_of(command)),
            scratch: self.work_dir.clone(),
            ..Own::default()
        };
        own.run.write.extend(run.map(|run| Folder::of(&self.runs_dir, run).work()));
        let invocation = Invocation::new(command, arguments, &self.work_dir, secrets)?;
        invocation.confined(&self.sandboxes, &command.sandbox, own)
    }
}

fn script_of(command: &Command) -> Option<PathBuf> {
    let mut words = command.args.iter().map_while(Field::fixed_text);
    let first_operand = words.find(|word| !word.starts_with('-'))?;
    let path = command.cwd.clone().unwrap_or_default().join(first_operand);
    (path.is_absolute() && path.is_file()).then_some(path)
}

/// Only what the definition says counts, and no value of the model's.
fn mentions_of(command: &Command) -> Mentions {
    let mut mentions = Mentions::default();
    mentions.add(&command.program.file_name().unwrap_or_default().to_string_lossy());
    let arguments: Vec<_> = command.args.iter().map(Field::written_text).collect();
    mentions.add(&outside_braces(&arguments.join(" ")));
    for value in command.env.values() {
        mentions.add(&outside_braces(value.unresolved()));
    }
    mentions
}

/// What stands in braces is read by the daemon, and not by the program.
fn outside_braces(text: &str) -> String {
    text.split("}}").filter_map(|part| part.split("{{").next()).collect::<Vec<_>>().join(" ")
}
