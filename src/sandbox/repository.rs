//! The git repositories that hold the project. Their history has the definitions, and perhaps secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::history::{Search, Verdict};
use super::{Mentions, Own, Protected, real_path};
use crate::system::lock::lock;

const USERS: [&str; 3] = ["git", "gh", "mcp-server-git"];

/// By `Repository::git_dir`.
static SEARCHED: Mutex<BTreeMap<PathBuf, Searched>> = Mutex::new(BTreeMap::new());

struct Searched {
    search: Search,
    changed: Option<Vec<SystemTime>>,
    verdict: Verdict,
    /// How often it was closed after it had been open.
    closings: usize,
}

pub struct Repository {
    root: PathBuf,
    /// `.git`, and where it leads if it is a file, as in a worktree or a submodule.
    pub parts: Vec<PathBuf>,
    git_dir: PathBuf,
}

impl Repository {
    pub fn all_holding(project: &Path) -> impl Iterator<Item = Self> {
        project.ancestors().filter(|folder| folder.join(".git").exists()).map(Self::at)
    }

    fn at(root: &Path) -> Self {
        let mut git_dir = root.join(".git");
        let mut parts = vec![git_dir.clone()];
        let pointer = std::fs::read_to_string(&git_dir).unwrap_or_default();
        if let Some(named) = pointer.trim_end().strip_prefix("gitdir: ") {
            git_dir = root.join(named);
            let is_shared = |folder: &&Path| folder.to_string_lossy().ends_with(".git");
            parts.push(git_dir.ancestors().find(is_shared).unwrap_or(&git_dir).to_owned());
        }
        Self { root: root.to_owned(), parts, git_dir }
    }

    pub fn is_aim_of(&self, mentions: &Mentions, own: &Own) -> bool {
        if !mentions.has_any(&USERS) {
            return false;
        }
        // `work_dir` lies in the repository only because that is its default place.
        let work_dir = real_path(&own.scratch);
        let is_inside = |place: PathBuf| {
            let is_worktree = Self::all_holding(&place).next().is_some_and(|checkout| {
                checkout.root != self.root && checkout.shared_part() == self.shared_part()
            });
            is_worktree || place.starts_with(&self.root) && !place.starts_with(&work_dir)
        };
        let places = [own.cwd.as_path(), &own.program].into_iter().chain(mentions.absolute_paths());
        places.map(real_path).any(is_inside)
    }

    /// What all its worktrees have in common.
    fn shared_part(&self) -> Option<PathBuf> {
        self.parts.last().map(|part| real_path(part))
    }

    /// For a command that is aimed at it.
    pub fn is_open(&self, protected: &Protected) -> bool {
        let search = self.search(protected);
        let changed = self.last_changes(&search);
        let mut searched = lock(&SEARCHED);
        let last = searched.get(&self.git_dir);
        let verdict = match last.filter(|last| last.search == search) {
            Some(last) if changed.is_some() && last.changed == changed => last.verdict.clone(),
            Some(Searched { verdict: Verdict::Clean { tips }, .. }) => search.run(tips),
            _ => search.run(&[]),
        };
        let mut closings = last.map_or(0, |last| last.closings);
        // git only says that there is no repository, so the log says why, once.
        if let Verdict::Closed { cause } = &verdict
            && last.is_none_or(|last| last.verdict != verdict)
        {
            closings += usize::from(last.is_some_and(Searched::is_open));
            let repository = self.root.display();
            tracing::warn!(%repository, cause, "the project's repository is closed to git; if a command should have it, set `sandbox` (see docs/security.md)");
        }
        let now = Searched { search, changed, verdict, closings };
        let is_open = now.is_open();
        searched.insert(self.git_dir.clone(), now);
        is_open
    }

    /// Rises when a program that was given the repository should no longer have it.
    pub fn closings(&self, protected: &Protected) -> usize {
        let was_open = lock(&SEARCHED).get(&self.git_dir).is_some_and(Searched::is_open);
        if was_open {
            self.is_open(protected);
        }
        lock(&SEARCHED).get(&self.git_dir).map_or(0, |searched| searched.closings)
    }

    fn search(&self, protected: &Protected) -> Search {
        let mut secrets: Vec<_> = protected.hidden.iter().map(|path| real_path(path)).collect();
        // A folder of that name is a virtual environment.
        let env_file = protected.project.iter().map(|project| project.join(".env"));
        secrets.extend(env_file.filter(|file| !file.is_dir()));
        Search {
            root: self.root.clone(),
            git_dir: self.git_dir.clone(),
            settings: protected.settings.clone(),
            secrets,
        }
    }

    /// When each folder of objects, and the settings, last changed. `None` if that cannot be told.
    fn last_changes(&self, search: &Search) -> Option<Vec<SystemTime>> {
        let folders = self.shared_part()?.join("objects").read_dir().ok()?;
        let paths = folders.flatten().map(|folder| folder.path()).chain([search.settings.clone()]);
        Some(paths.filter_map(|path| path.metadata().ok()?.modified().ok()).collect())
    }
}

impl Searched {
    fn is_open(&self) -> bool {
        matches!(self.verdict, Verdict::Clean { .. })
    }
}
