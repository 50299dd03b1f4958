//! The search of `definitions` for files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::settings::Settings;
use crate::sandbox::real_path;

/// What a search found. But for `files`, its paths have no links in them.
#[derive(Default)]
pub struct Search {
    pub files: BTreeSet<PathBuf>,
    /// The entries of `definitions`.
    pub roots: BTreeSet<PathBuf>,
    /// The folders that links led to.
    pub linked: BTreeSet<PathBuf>,
    /// The folders that it did not enter.
    pub skipped: BTreeSet<PathBuf>,
}

/// The two parts of `folder/*ending`. Any other entry of `definitions` is all root.
pub fn split_ending(entry: &Path) -> (&Path, Option<&str>) {
    let ending = entry.file_name().and_then(|name| name.to_str()?.strip_prefix('*'));
    (ending.and(entry.parent()).unwrap_or(entry), ending)
}

impl Search {
    /// Leaves out hidden entries, and the folders that runs write to. `folder/*ending` takes the
    /// files with that ending, and no sub-folder.
    pub fn add(&mut self, entry: &Path, settings: &Settings) -> Result<(), String> {
        let (root, ending) = split_ending(entry);
        let root = root
            .canonicalize()
            .map_err(|error| format!("cannot read {}: {error}", root.display()))?;
        let work_dir = real_path(&settings.work_dir);
        let runs_dir = real_path(&settings.runs_dir);
        for (key, folder) in [("work_dir", &work_dir), ("runs_dir", &runs_dir)] {
            if root.starts_with(folder) {
                return Err(format!(
                    "{} is inside `{key}`, which runs can write to",
                    root.display()
                ));
            }
        }
        let state_dir = real_path(settings.store_path.parent().unwrap_or(Path::new("/")));
        let written_to = [work_dir, runs_dir, state_dir];
        self.roots.insert(root.clone());

        let walk = WalkDir::new(&root).max_depth(ending.map_or(usize::MAX, |_| 1));
        let mut walk = walk.follow_links(true).into_iter();
        while let Some(found) = walk.next() {
            match found {
                Ok(found) if found.file_type().is_dir() => {
                    if found.depth() > 0 && !self.enters(&found, ending, &written_to) {
                        walk.skip_current_dir();
                    }
                }
                Ok(found) => {
                    let is_wanted = found.depth() == 0 || has_wanted_name(&found, ending);
                    if is_wanted && found.file_type().is_file() {
                        self.files.insert(found.into_path());
                    }
                }
                // A dangling link is only a fault when it is named like a definition; reading it says so.
                Err(error) if error.path().is_some_and(Path::is_symlink) => {
                    self.files.extend(error.path().map(Path::to_owned));
                }
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(())
    }

    fn enters(&mut self, folder: &DirEntry, ending: Option<&str>, written_to: &[PathBuf]) -> bool {
        let real = real_path(folder.path());
        let is_entered =
            ending.is_none() && has_wanted_name(folder, None) && !written_to.contains(&real);
        match (is_entered, folder.path_is_symlink()) {
            (true, true) => self.linked.insert(real),
            (false, false) => self.skipped.insert(real),
            _ => false,
        };
        is_entered
    }
}

fn has_wanted_name(entry: &DirEntry, ending: Option<&str>) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with('.') && name != "node_modules" && name.ends_with(ending.unwrap_or_default())
}
