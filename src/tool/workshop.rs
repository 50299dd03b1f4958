//! Where command tools, goal commands and MCP servers start, and in what sandbox.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{Command, Field, Plan, Secrets, Settings, Workspace};
use crate::data::json::Object;
use crate::harness::Folder;
use crate::process::{Invocation, ProcessError};
use crate::run::RunId;
use crate::sandbox::{Mentions, Own, Sandboxes};
use crate::system::file;

#[derive(Clone, Default)]
pub struct Workshop {
    pub work_dir: PathBuf,
    runs_dir: PathBuf,
    pub sandboxes: Arc<Sandboxes>,
}

/// The run that a program serves.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub run: RunId,
    pub workspace: Option<&'a Workspace>,
    /// In the run's working folder, and not in `work_dir`.
    pub starts_in_folder: bool,
}

impl<'a> Site<'a> {
    pub fn of(plan: &'a Plan, run: RunId) -> Self {
        let workspace = plan.agent.workspace.as_ref();
        Self { run, workspace, starts_in_folder: workspace.is_some() }
    }
}

impl Workshop {
    pub fn new(settings: &Settings, sandboxes: Arc<Sandboxes>) -> Self {
        Self { work_dir: settings.work_dir.clone(), runs_dir: settings.runs_dir.clone(), sandboxes }
    }

    pub fn folder(&self, run: RunId) -> Folder {
        Folder::of(&self.runs_dir, run)
    }

    /// A program that serves one run also gets that run's working folder.
    pub fn confined(
        &self,
        command: &Command,
        arguments: &Object,
        site: Option<Site>,
        secrets: &mut Secrets,
    ) -> Result<Invocation, ProcessError> {
        let mut own = Own {
            script: script_of(command),
            mentions: Some(mentions_of(command)),
            scratch: self.work_dir.clone(),
            ..Own::default()
        };
        let mut invocation = Invocation::new(command, arguments, &self.work_dir, secrets)?;
        if let Some(Site { run, workspace, starts_in_folder }) = site {
            let folder = self.folder(run);
            own.run.write.push(folder.work());
            if let Some(workspace) = workspace {
                own.run.read.push(folder.repository());
                own.read_only.extend(workspace.local_source());
            }
            if starts_in_folder && command.cwd.is_none() {
                let unmade = |error| ProcessError::NotStarted(format!("runs_dir: {error}"));
                file::create_folder(&folder.work()).map_err(unmade)?;
                invocation.cwd = folder.work();
                let ceiling = folder.root().display().to_string();
                invocation.env.push(("GIT_CEILING_DIRECTORIES".into(), ceiling));
            }
        }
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
