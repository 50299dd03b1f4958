//! Submodules, and repositories that `prepare` has cloned. No patch can carry a change to their
//! files, so an index of its own notes them as `prepare` left them, and any change is an error.

use std::path::PathBuf;

use super::changes::{EMPTY_FILE, PLACEHOLDER};
use super::git::{entries_of, list_of};
use super::{Checkout, in_folder};
use crate::data::text;

const NEW: [&str; 4] = ["ls-files", "-z", "--others", "--exclude-standard"];

impl Checkout<'_> {
    /// Notes their files as they are now. Follows `leave_out_new_files`.
    pub async fn note_inner_files(&self) -> Result<(), String> {
        if self.inner_index().exists() {
            tokio::fs::remove_file(self.inner_index()).await.map_err(in_folder)?;
        }
        let folders = self.inner_folders().await?;
        let mut paths = folders.clone();
        let mut placeholders = Vec::new();
        // git looks into a repository once the index has a file there, and may find others.
        while paths.iter().any(|path| path.ends_with(b"/")) {
            for folder in paths.iter().filter(|path| path.ends_with(b"/")) {
                let placeholder = [folder, PLACEHOLDER].concat();
                if placeholders.contains(&placeholder) {
                    return Err("git cannot look into a repository inside the checkout".into());
                }
                placeholders.push(placeholder);
            }
            let entries = placeholders.iter().map(|path| [EMPTY_FILE, path].concat());
            self.update_inner_index(&["--index-info"], list_of(entries)).await?;
            paths = self.inner_paths(&NEW, &folders).await?;
        }
        self.update_inner_index(&["--add", "--info-only", "--stdin"], list_of(paths)).await
    }

    pub(super) async fn check_inner_files(&self) -> Result<(), String> {
        let folders = self.inner_folders().await?;
        if folders.is_empty() {
            return Ok(());
        }
        let changed = self.inner_paths(&[&NEW[..], &["--modified"]].concat(), &folders).await?;
        let Some(path) = changed.iter().find(|path| !path.ends_with(PLACEHOLDER)) else {
            return Ok(());
        };
        let name = text::line(&String::from_utf8_lossy(path), 200);
        Err(if path.ends_with(b"/") {
            format!("the repository {name} was fetched during the run; fetch it in `prepare`")
        } else {
            format!("{name} has changed, in a submodule or a repository that `prepare` cloned")
        })
    }

    /// Each ends with a slash.
    async fn inner_folders(&self) -> Result<Vec<Vec<u8>>, String> {
        let mut folders: Vec<_> = self.left_out().await.into_keys().collect();
        folders.retain(|path| path.ends_with(b"/") && self.path_of(path).is_dir());
        if self.path_of(b".gitmodules").exists() {
            for entry in self.git_list(&["ls-files", "-z", "--stage"]).await? {
                let Some(fields) = entry.strip_prefix(b"160000 ") else { continue };
                let name = fields.splitn(2, |byte| *byte == b'\t').last().unwrap_or_default();
                folders.push([name, b"/"].concat());
            }
        }
        Ok(folders)
    }

    async fn inner_paths(
        &self,
        listing: &[&str],
        folders: &[Vec<u8>],
    ) -> Result<Vec<Vec<u8>>, String> {
        let paths = self.git_on_index(self.inner_index(), listing, b"").await?;
        let is_inner = |path: &&[u8]| folders.iter().any(|folder| path.starts_with(folder));
        Ok(entries_of(&paths).filter(is_inner).map(<[u8]>::to_vec).collect())
    }

    async fn update_inner_index(&self, options: &[&str], list: Vec<u8>) -> Result<(), String> {
        if !list.is_empty() {
            let arguments = [&["update-index", "-z"], options].concat();
            self.git_on_index(self.inner_index(), &arguments, &list).await?;
        }
        Ok(())
    }

    fn inner_index(&self) -> PathBuf {
        self.folder.repository().join("inner-index")
    }
}
