//! `sandbox`, on a command, an MCP server or a runner.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::syntax::{At, Findings, FlagOr, Problem, not_null};
use crate::sandbox::{Kernel, Paths, Sandbox, Terms, real_path};

pub type SandboxKeys = At<FlagOr<TermKeys>>;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TermKeys {
    /// With this or `write`, the program has only these paths, the system's and its own.
    #[serde(default, deserialize_with = "not_null")]
    read: Option<Vec<At<String>>>,
    #[serde(default, deserialize_with = "not_null")]
    write: Option<Vec<At<String>>>,
    #[serde(default, deserialize_with = "not_null")]
    network: Option<bool>,
    /// All of the user's logins, such as `~/.ssh`, or none. By default, those that the command names.
    #[serde(default, deserialize_with = "not_null")]
    logins: Option<bool>,
}

pub fn read(written: Option<&SandboxKeys>, findings: &mut Findings) -> Result<Sandbox, Problem> {
    let Some(written) = written else { return Ok(Sandbox::Usual) };
    let terms = match &written.value {
        FlagOr::Flag(false) => return Ok(Sandbox::Off),
        FlagOr::Flag(true) => TermKeys::default().read(findings)?,
        FlagOr::Keys(keys) => keys.read(findings)?,
    };
    let sandbox = Sandbox::Explicit(terms);
    if let Err(lack) = Kernel::here().check(&sandbox) {
        findings.absent.push(written.place.problem_with("sandbox", lack));
    }
    Ok(sandbox)
}

/// The paths under `write`. One that is not valid is reported when the sandbox is read.
pub fn writable(written: Option<&SandboxKeys>) -> Vec<At<PathBuf>> {
    let Some(At { value: FlagOr::Keys(keys), .. }) = written else { return Vec::new() };
    let located = |path: &At<String>| {
        Some(At { value: locate("write", path).ok()?, place: path.place.clone() })
    };
    keys.write.iter().flatten().filter_map(located).collect()
}

impl TermKeys {
    fn read(&self, findings: &mut Findings) -> Result<Terms, Problem> {
        let paths = Paths {
            read: read_paths("read", self.read.as_deref(), findings)?,
            write: read_paths("write", self.write.as_deref(), findings)?,
        };
        let has_list = self.read.is_some() || self.write.is_some();
        Ok(Terms {
            only: has_list.then_some(paths),
            network: self.network.unwrap_or(true),
            logins: self.logins,
        })
    }
}

fn read_paths(
    key: &str,
    written: Option<&[At<String>]>,
    findings: &mut Findings,
) -> Result<Vec<PathBuf>, Problem> {
    let mut paths = Vec::new();
    for entry in written.unwrap_or_default() {
        let path = locate(key, entry)?;
        // Only a warning, since a program may have removed it.
        if !path.exists() {
            let message =
                format!("there is no {}; a sandbox allows only what exists", path.display());
            findings.warnings.push(entry.place.problem_with(key, message));
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Links in the entry itself are kept, so that a launch can tell that it goes through one.
fn locate(key: &str, written: &At<String>) -> Result<PathBuf, Problem> {
    if written.trim().is_empty() || written.contains("{{") || written.contains('*') {
        let message = "must be a fixed path, with no template or pattern";
        return Err(written.place.problem_with(key, message));
    }
    let (start, rest) = match Path::new(&written.value).strip_prefix("~") {
        Ok(rest) => {
            let unknown = || written.place.problem_with(key, "`~` needs HOME to be set");
            (std::env::home_dir().ok_or_else(unknown)?, rest)
        }
        Err(_) => (written.place.folder().to_owned(), Path::new(&written.value)),
    };
    let mut path = real_path(&start);
    for part in rest.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => path = real_path(&path.join(part)),
            _ => path.push(part),
        }
    }
    Ok(path)
}
