//! Which of a project's paths its programs are kept from.
//!
//! A folder is either searched for definitions or open to programs, never both. Otherwise a program
//! could leave a definition there for the next reload.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::plan::{Command, Plan};
use super::problem::{Findings, Place, Problem};
use super::sandbox::{self, SandboxKeys};
use super::search::{Search, split_ending};
use super::secret::{self, Secrets};
use super::settings::Settings;
use super::yaml::At;
use crate::sandbox::{Protected, real_path};

const SCRIPT_ENDINGS: [&str; 7] = ["sh", "bash", "py", "js", "mjs", "rb", "pl"];

/// A path that a definition gives a program to write to.
#[derive(Debug, Clone)]
pub struct Workplace {
    path: At<PathBuf>,
    /// By `sandbox.write`, and not just by `cwd` or an argument.
    is_demanded: bool,
}

impl Workplace {
    pub fn offered(written: &At<String>) -> Self {
        let path =
            At { value: written.place.folder().join(&written.value), place: written.place.clone() };
        Self { path, is_demanded: false }
    }

    pub fn demanded_by(keys: Option<&SandboxKeys>) -> impl Iterator<Item = Self> {
        sandbox::writable(keys).into_iter().map(|path| Self { path, is_demanded: true })
    }
}

/// The places inside the searched folders that are open to programs.
pub struct Workplaces<'a> {
    search: &'a Search,
    /// Real paths.
    open: Vec<At<PathBuf>>,
}

impl<'a> Workplaces<'a> {
    /// Also returns the demands that cannot be met, each with the file that makes it.
    pub fn new(search: &'a Search, named: Vec<Workplace>) -> (Self, Vec<(PathBuf, Problem)>) {
        let mut open = Vec::new();
        let mut refused = Vec::new();
        for Workplace { path: At { value, place }, is_demanded } in named {
            let path = real_path(&value);
            let mut searched = search.roots.iter().chain(&search.linked);
            if !searched.any(|folder| path.starts_with(folder)) {
                continue;
            }
            if !search.roots.contains(&path) && !lies_in(&place.file, &path) {
                open.push(At { value: path, place });
            } else if is_demanded {
                let message = format!(
                    "{} holds definitions, which programs may not change; name a folder or a file in it",
                    path.display()
                );
                refused.push((place.file.to_path_buf(), place.problem_with("write", message)));
            }
        }
        (Self { search, open }, refused)
    }

    /// The places that hold `file`, unless `definitions` lists something nearer to it.
    fn holding(&self, file: &Path) -> impl Iterator<Item = &At<PathBuf>> {
        self.open.iter().filter(move |open| {
            let mut nearer = self.search.roots.iter().filter(|root| root.starts_with(&open.value));
            lies_in(file, open) && !nearer.any(|root| file.starts_with(root))
        })
    }

    pub fn holds(&self, file: &Path) -> bool {
        self.holding(file).next().is_some()
    }

    /// Whether to load `file`. A file that a program could have written must not keep others out.
    pub fn admits(&self, file: &Path, findings: &mut Findings) -> bool {
        let Some(first) = self.holding(file).next() else { return true };
        let trusted = self.holding(file).find(|open| !self.holds(&open.place.file));
        let open = trusted.unwrap_or(first);
        let problem = Place::of_file(file).problem(format!(
            "is not loaded, since {} lets programs write to {}; to load it and close that folder, list it under `definitions`",
            open.place,
            open.display()
        ));
        match trusted {
            Some(_) => findings.warnings.push(problem),
            None => findings.errors.push(problem),
        }
        false
    }

    /// The definitions' share of what is protected. `loaded` are the files that count.
    pub fn protect(&self, loaded: &[PathBuf], settings: &Settings) -> Protected {
        let trusted = self.open.iter().filter(|open| !self.holds(&open.place.file));
        let mut open: BTreeSet<_> = trusted.map(|open| open.value.clone()).collect();
        let is_open = |folder: &Path| open.iter().any(|open| folder.starts_with(open));

        let entries = settings.definitions.iter().map(|entry| split_ending(entry).0.to_owned());
        let mut read_only: BTreeSet<_> = entries.collect();
        read_only.extend(self.search.linked.iter().filter(|folder| !is_open(folder)).cloned());
        read_only.extend(loaded.iter().filter(|file| file.is_symlink()).cloned());

        let skipped = self.search.skipped.iter().filter(|folder| !is_open(folder));
        let skipped: Vec<_> = skipped.cloned().collect();
        open.extend(skipped);
        open.insert(real_path(&settings.work_dir));
        Protected { read_only, open, ..Protected::default() }
    }
}

/// A link counts both where it lies and where it leads.
fn lies_in(file: &Path, folder: &Path) -> bool {
    file.ancestors().any(|path| real_path(path).starts_with(folder))
}

/// Adds the store, the settings, the secrets and the hooks' code to what the search protected.
pub fn complete(
    protected: &mut Protected,
    settings: &Settings,
    agents: &BTreeMap<String, Plan>,
    findings: &Findings,
) {
    let store = &settings.store_path;
    protected.hidden.extend([store.clone(), settings.file.clone(), settings.runs_dir.clone()]);
    protected.hidden.extend(findings.secret_files.iter().cloned());
    protected.hidden.extend(secret::credential_folders());
    protected.hidden.extend(database_sockets(settings));
    protected.hidden_with_copies.extend([
        store.clone(),
        store.with_extension("before-restore"),
        store.with_extension("backup-draft"),
        settings.file.clone(),
    ]);
    let project = settings.file.parent().unwrap_or(Path::new("/"));
    let hooks = agents.values().flat_map(|plan| plan.agent.hooks.values());
    let scripts = hooks.flat_map(scripts_of).filter(|script| !is_in(script, &protected.read_only));
    let own: Vec<_> = scripts.filter(|script| script.starts_with(real_path(project))).collect();
    protected.read_only.extend(own);
}

fn is_in(path: &Path, folders: &BTreeSet<PathBuf>) -> bool {
    path.parent().is_some_and(|parent| folders.iter().any(|folder| real_path(folder) == parent))
}

/// A hook is not confined, so a program that could rewrite its script would not be either.
fn scripts_of(hook: &Command) -> Vec<PathBuf> {
    let is_script = |path: &PathBuf| {
        let has_ending = path
            .extension()
            .is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known));
        (has_ending && path.is_file()) || super::find_program(path).is_some()
    };
    let folder = hook.cwd.as_deref().unwrap_or(Path::new("/"));
    let arguments: Vec<_> = hook.args.iter().filter_map(|arg| arg.fixed_text()).collect();
    let words = arguments.iter().flat_map(|text| text.split([' ', '\n', ';', '"', '\'']));
    let named = words.map(|word| folder.join(word)).chain([folder.join(&hook.program)]);
    named.filter(is_script).map(|path| real_path(&path)).collect()
}

/// PostgreSQL may let in whoever has the daemon's user.
fn database_sockets(settings: &Settings) -> Vec<PathBuf> {
    let Some(postgres) = &settings.postgres else { return Vec::new() };
    let url = postgres.url.reveal(&mut Secrets::default()).unwrap_or_default();
    crate::store::Postgres::sockets(&url)
}
