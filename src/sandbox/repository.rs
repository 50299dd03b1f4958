//! The git repositories that hold the project. Their history has the definitions, and perhaps secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::history::{Holdings, Search};
use super::written_secrets::secret_line;
use super::{Mentions, Own, Protected, real_path};
use crate::system::lock::lock;

const USERS: [&str; 3] = ["git", "gh", "mcp-server-git"];

/// By `Repository::git_dir`.
static SEARCHED: Mutex<BTreeMap<PathBuf, Searched>> = Mutex::new(BTreeMap::new());

struct Searched {
    search: Search,
    changed: Option<Vec<SystemTime>>,
    holdings: Holdings,
    is_reported: bool,
}

pub struct Repository {
    root: PathBuf,
    /// `.git`, and where it leads if it is a file, as in a worktree or a submodule.
    pub parts: Vec<PathBuf>,
    git_dir: PathBuf,
}

/// What one command gets of the repository.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opening {
    #[default]
    Nothing,
    /// git has to read the definitions to compare them, and has their history anyway.
    Definitions,
    /// The same goes for settings that are committed.
    DefinitionsAndSettings,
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
            let checkout = place.ancestors().find(|folder| folder.join(".git").exists());
            let is_worktree = checkout.is_some_and(|root| {
                root != self.root && Self::at(root).shared_part() == self.shared_part()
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
    pub fn opening(&self, protected: &Protected) -> Opening {
        match self.holdings(protected) {
            Holdings::Secret(_) => Opening::Nothing,
            Holdings::Settings if secret_line(&protected.settings).is_none() => {
                Opening::DefinitionsAndSettings
            }
            Holdings::Settings | Holdings::Nothing => Opening::Definitions,
        }
    }

    /// git only says that there is no repository, so the log says why, once.
    pub fn report_closed(&self, protected: &Protected) {
        if let Some(searched) = lock(&SEARCHED).get_mut(&self.git_dir)
            && let Holdings::Secret(cause) = &searched.holdings
            && !std::mem::replace(&mut searched.is_reported, true)
        {
            let repository = self.root.display();
            let line = secret_line(&protected.settings);
            tracing::warn!(%repository, cause, line, "the project's repository is closed to git; if a command should have it, set `sandbox` (see docs/security.md)");
        }
    }

    /// When each folder of objects, and the settings, last changed. `None` if that cannot be told.
    fn last_changes(&self, search: &Search) -> Option<Vec<SystemTime>> {
        let folders = self.shared_part()?.join("objects").read_dir().ok()?;
        let paths = folders.flatten().map(|folder| folder.path()).chain([search.settings.clone()]);
        Some(paths.filter_map(|path| path.metadata().ok()?.modified().ok()).collect())
    }

    fn holdings(&self, protected: &Protected) -> Holdings {
        let secrets = protected.hidden.iter().map(|path| real_path(path));
        let search = Search {
            root: self.root.clone(),
            git_dir: self.git_dir.clone(),
            settings: protected.settings.clone(),
            env_file: protected.project.clone().unwrap_or_default().join(".env"),
            secrets: secrets.filter(|path| *path != protected.settings).collect(),
        };
        let changed = self.last_changes(&search);
        let mut searched = lock(&SEARCHED);
        let last = searched.remove(&self.git_dir);
        let holdings = match &last {
            Some(last) if last.search == search && changed.is_some() && last.changed == changed => {
                last.holdings.clone()
            }
            _ => search.run(),
        };
        let is_reported = last.is_some_and(|last| last.is_reported && last.holdings == holdings);
        searched.insert(
            self.git_dir.clone(),
            Searched { search, changed, holdings: holdings.clone(), is_reported },
        );
        holdings
    }
}
