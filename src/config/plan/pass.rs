//! `{{pass:NAME}}`: the first line of an entry of the `pass` password store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use secrecy::{ExposeSecret as _, SecretString};

use super::paths::find_program;
use crate::system::lock::lock;

/// The entries read so far, since decrypting is slow. `None` while no program may be started.
static ENTRIES: Mutex<Option<BTreeMap<String, Result<SecretString, String>>>> = Mutex::new(None);

/// Lets secrets be read by running `pass`. `validate` does not call this.
pub fn allow_pass() {
    lock(&ENTRIES).get_or_insert_default();
}

/// `NAME|env:VARIABLE` falls back on the variable.
pub fn read(reference: &str) -> Result<String, String> {
    let (name, variable) = split(reference);
    let entry = match lock(&ENTRIES).as_mut() {
        Some(entries) => entries.entry(name.to_owned()).or_insert_with(|| show(name)).clone(),
        None => Err(needs_program(name)),
    };
    let from_variable =
        |cause| variable.and_then(|variable| std::env::var(variable).ok()).ok_or(cause);
    entry.map(|secret| secret.expose_secret().to_owned()).or_else(from_variable)
}

/// Whether the entry cannot be read just now, but may well be when `serve` asks for it.
pub fn is_deferred() -> bool {
    lock(&ENTRIES).is_none() && program().is_some()
}

/// Whoever has the user's GnuPG agent can decrypt this file.
pub fn file_of(reference: &str) -> Option<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".password-store"));
    let store = std::env::var_os("PASSWORD_STORE_DIR").map(PathBuf::from).or_else(usual)?;
    Some(store.join(format!("{}.gpg", split(reference).0))).filter(|file| file.exists())
}

fn split(reference: &str) -> (&str, Option<&str>) {
    match reference.split_once("|env:") {
        Some((name, variable)) => (name.trim(), Some(variable.trim())),
        None => (reference, None),
    }
}

fn program() -> Option<PathBuf> {
    find_program(Path::new("pass"))
}

fn needs_program(name: &str) -> String {
    format!("the entry {name} needs the program `pass`")
}

fn show(name: &str) -> Result<SecretString, String> {
    let program = program().ok_or_else(|| needs_program(name))?;
    if name.starts_with('-') {
        return Err(format!("{name} is not the name of an entry of `pass`"));
    }
    let output = Command::new(program)
        .args(["show", name])
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output();
    let output = output.ok().filter(|output| output.status.success());
    let text = output.as_ref().and_then(|output| crate::data::text::decode(&output.stdout));
    let line = text.as_deref().and_then(|text| text.lines().next()).filter(|line| !line.is_empty());
    line.map(Into::into).ok_or_else(|| format!("`pass show {name}` failed"))
}
