//! An agent's `workspace`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::plan::{Prompt, SecretText, Workspace, find_program};
use crate::config::syntax::{At, Findings, Problem};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkspaceKeys {
    repository: At<String>,
    #[serde(rename = "ref")]
    reference: Option<At<String>>,
    /// Allows a repository whose history holds this project's settings or secret files.
    #[serde(default)]
    protected_files: bool,
}

impl WorkspaceKeys {
    pub fn read(&self, findings: &mut Findings) -> Result<Workspace, Problem> {
        let At { value: written, place } = &self.repository;
        if written.trim().is_empty() {
            return Err(place.problem_with("repository", "must be a path or a URL"));
        }
        // A colon marks a URL, `host:path` or a secret's reference.
        let is_relative = written.starts_with('.') || !written.contains(':');
        let mut repository = self.repository.clone();
        if is_relative {
            repository.value = place.folder().join(written).display().to_string();
        }
        let reference = self.reference.as_ref().map(|written| Prompt::read("ref", written));
        let workspace = Workspace {
            repository: SecretText::read("repository", &repository, findings),
            reference: reference.transpose()?,
            protected_files: self.protected_files,
        };
        if let Some(path) = workspace.local_source().filter(|path| !path.exists()) {
            let message = format!("there is no {} on this machine", path.display());
            findings.absent.push(place.problem_with("repository", message));
        }
        if find_program("git".as_ref()).is_none() {
            findings.absent.push(place.problem_with("workspace", "no program git on this machine"));
        }
        Ok(workspace)
    }
}
