//! Submodules, and repositories that `prepare` has cloned. No patch can carry a change to their
//! files, so an index of its own notes them as `prepare` left them, and any change is an error.

use std::path::PathBuf;

use super::changes::{EMPTY_FILE, PLACEHOLDER};
use super::git::{entries_of, list_of};
use super::{Checkout, in_folder};
use crate::data::text;

const NEW: [&str; 4] = ["ls-files", "-z", "--others", "--exclude-standard"];
const CHANGED: [&str; 3] = ["ls-files", "-z", "--modified"];

/// From the checkout's top. Those of folders end with a slash.
type Paths = Vec<Vec<u8>>;

impl Checkout<'_> {
    /// Notes their files as they are now. Follows `leave_out_new_files`.
    pub async fn note_inner_files(&self) -> Result<(), String> {
        if self.inner_index().exists() {
            tokio::fs::remove_file(self.inner_index()).await.map_err(in_folder)?;
        }
        let folders = self.inner_folders().await?;
        let mut entered = Vec::new();
        let mut tracked = Vec::new();
        loop {
            let (repositories, files): (Paths, Paths) = self
                .inner_paths(&NEW, &folders)
                .await?
                .into_iter()
                .partition(|path| is_folder(path));
            if repositories.is_empty() {
                let files = list_of(files.into_iter().chain(tracked));
                return self.with_inner_index(&["update-index", "--add"], files).await;
            }
            for folder in repositories {
                if entered.contains(&folder) {
                    return Err("git cannot look into a repository inside the checkout".into());
                }
                // git looks into a repository once the index has a file there, and may find others.
                let entry = list_of([[EMPTY_FILE, &folder, PLACEHOLDER].concat()]);
                let arguments = ["update-index", "-z", "--index-info"];
                self.git_on_index(self.inner_index(), &arguments, &entry).await?;
                tracked.extend(self.tracked_in(&folder).await?);
                entered.push(folder);
            }
        }
    }

    pub(super) async fn check_inner_files(&self) -> Result<(), String> {
        let folders = self.inner_folders().await?;
        let name = |path: &[u8]| text::line(&String::from_utf8_lossy(path), 200);
        if let Some(gone) = folders.iter().find(|folder| !self.path_of(folder).is_dir()) {
            return Err(format!("the submodule {} is gone", name(gone)));
        }
        let mut paths = self.inner_paths(&NEW, &folders).await?;
        paths.extend(self.inner_paths(&CHANGED, &folders).await?);
        let Some(path) = paths.first() else { return Ok(()) };
        let path_name = name(path);
        Err(if is_folder(path) {
            format!("the repository {path_name} was fetched during the run; fetch it in `prepare`")
        } else {
            format!("{path_name} has changed, in a submodule or a repository that `prepare` cloned")
        })
    }

    pub(super) async fn undo_inner_changes(&self) -> Result<(), String> {
        let folders = self.inner_folders().await?;
        for path in self.inner_paths(&NEW, &folders).await? {
            self.remove(&path).await?;
        }
        for folder in &folders {
            tokio::fs::create_dir_all(self.path_of(folder)).await.map_err(in_folder)?;
        }
        let changed = self.inner_paths(&CHANGED, &folders).await?;
        self.with_inner_index(&["checkout-index", "--force"], list_of(changed)).await
    }

    async fn inner_folders(&self) -> Result<Paths, String> {
        let mut folders: Paths = self.left_out().await.into_keys().collect();
        folders.retain(|path| is_folder(path) && self.path_of(path).is_dir());
        for entry in self.git_list(&["ls-files", "-z", "--stage"]).await? {
            let Some(fields) = entry.strip_prefix(b"160000 ") else { continue };
            let name = fields.splitn(2, |byte| *byte == b'\t').last().unwrap_or_default();
            folders.push([name, b"/"].concat());
        }
        Ok(folders)
    }

    /// These count even if the checkout's own `.gitignore` matches them.
    async fn tracked_in(&self, folder: &[u8]) -> Result<Paths, String> {
        let name = format!("./{}", String::from_utf8_lossy(folder));
        let listing = ["-C", &name, "ls-files", "-z", "--recurse-submodules"];
        let names = self.confined_git(&listing, &[], b"").await?;
        let paths = entries_of(&names).map(|name| [folder, name].concat());
        Ok(paths.filter(|path| self.is_file(path)).collect())
    }

    async fn inner_paths(&self, listing: &[&str], folders: &Paths) -> Result<Paths, String> {
        if folders.is_empty() {
            return Ok(Vec::new());
        }
        let paths = self.git_on_index(self.inner_index(), listing, b"").await?;
        let is_inner = |path: &&[u8]| {
            folders.iter().any(|folder| path.starts_with(folder)) && !path.ends_with(PLACEHOLDER)
        };
        Ok(entries_of(&paths).filter(is_inner).map(<[u8]>::to_vec).collect())
    }

    async fn with_inner_index(&self, command: &[&str], paths: Vec<u8>) -> Result<(), String> {
        if !paths.is_empty() {
            let arguments = [command, &["-z", "--stdin"]].concat();
            self.git_on_index(self.inner_index(), &arguments, &paths).await?;
        }
        Ok(())
    }

    fn inner_index(&self) -> PathBuf {
        self.folder.repository().join("inner-index")
    }
}

fn is_folder(path: &[u8]) -> bool {
    path.ends_with(b"/")
}
