//! Finding, restoring and discarding what has changed in a checkout.
//!
//! Only git's plumbing is used. `git add` and `git status` would run git inside any repository
//! that a program has made in the folder, with that one's settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::PathBuf;

use super::git::{entries_of, list_of};
use super::{Checkout, in_folder};

const MOST_FILES: usize = 10_000;

/// An empty file, as `update-index --index-info` takes it, and a name for it.
const EMPTY_FILE: &[u8] = b"100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t";
const PLACEHOLDER: &[u8] = b".currier-placeholder";

const NEXT_FILE: &[u8] = b"diff --git ";

/// All that differs from the commit.
pub struct Patch {
    pub text: String,
    pub files: Vec<String>,
}

impl Patch {
    pub fn added_lines(&self) -> String {
        self.text.split_inclusive('\n').filter_map(|line| line.strip_prefix('+')).collect()
    }
}

impl Checkout<'_> {
    /// Returns git's id for the files as they are now.
    pub async fn scan(&self) -> Result<String, String> {
        let mut written = self.new_files().await?;
        self.check_sizes(&written).await?;
        let listing = ["diff-files", "--name-status", "-z", "--ignore-submodules=all"];
        let listing = self.git(&listing, b"").await?;
        let fields: Vec<_> = entries_of(&listing).collect();
        let mut removed = Vec::new();
        for [status, path] in fields.as_chunks().0 {
            if *status == b"D" { &mut removed } else { &mut written }.push(path.to_vec());
        }
        self.update_index(&["--force-remove", "--stdin"], removed).await?;
        self.update_index(&["--add", "--replace", "--stdin"], written).await?;
        self.git_line(&["write-tree"]).await
    }

    async fn update_index(&self, options: &[&str], entries: Vec<Vec<u8>>) -> Result<(), String> {
        if !entries.is_empty() {
            self.git(&[&["update-index", "-z"], options].concat(), &list_of(entries)).await?;
        }
        Ok(())
    }

    /// Neither tracked, ignored nor left out. A repository inside the checkout is listed as `name/`.
    pub(super) async fn new_paths(&self) -> Result<Vec<Vec<u8>>, String> {
        let listing = self.git(&["ls-files", "-z", "--others", "--exclude-standard"], b"").await?;
        let left_out = self.left_out().await;
        let paths = entries_of(&listing).filter(|path| !left_out.contains(*path));
        Ok(paths.map(<[u8]>::to_vec).collect())
    }

    /// git looks into such a repository once the index has a file there. `scan` finds that one removed.
    async fn new_files(&self) -> Result<Vec<Vec<u8>>, String> {
        let mut last_repositories = Vec::new();
        loop {
            let (repositories, files): (Vec<_>, _) =
                self.new_paths().await?.into_iter().partition(|path| path.ends_with(b"/"));
            if repositories.is_empty() {
                return Ok(files);
            }
            if repositories == last_repositories {
                return Err("git cannot look into a repository inside the checkout".into());
            }
            let entry = |folder: &Vec<u8>| [EMPTY_FILE, folder, PLACEHOLDER].concat();
            self.update_index(&["--index-info"], repositories.iter().map(entry).collect()).await?;
            last_repositories = repositories;
        }
    }

    /// Spares git the work on a build's output that nothing ignores.
    async fn check_sizes(&self, new_files: &[Vec<u8>]) -> Result<(), String> {
        check_count(new_files.len())?;
        let mut bytes = 0_u64;
        for name in new_files {
            let file = tokio::fs::symlink_metadata(self.path_of(name)).await.map_err(in_folder)?;
            bytes = bytes.saturating_add(file.len());
        }
        if bytes > self.patch_bytes as u64 { Err(self.too_large()) } else { Ok(()) }
    }

    fn path_of(&self, name: &[u8]) -> PathBuf {
        self.folder.work().join(OsStr::from_bytes(name))
    }

    /// From the commit to what `scan` returned. `git apply` takes it.
    pub async fn patch_to(&self, tree: &str) -> Result<Patch, String> {
        let names = self.git(&["diff-tree", "-r", "-z", "--name-only", "HEAD", tree], b"").await?;
        let files: Vec<_> =
            entries_of(&names).map(String::from_utf8_lossy).map(Into::into).collect();
        check_count(files.len())?;
        let diff = ["diff-tree", "--patch", "--binary", "HEAD", tree];
        let text = match String::from_utf8(self.git(&diff, b"").await?) {
            Ok(text) => text,
            Err(error) => {
                let as_binary = [&["-c", "diff.currier.binary=true"], &diff[..]].concat();
                as_text(error.as_bytes(), &self.git(&as_binary, b"").await?)?
            }
        };
        Ok(Patch { text, files })
    }

    /// To a checkout that has just been made. Returns what `scan` would.
    pub async fn apply(&self, patch: &str) -> Result<String, String> {
        let arguments = ["apply", "--index", "--whitespace=nowarn"];
        if !patch.is_empty() {
            self.git(&arguments, patch.as_bytes()).await?;
        }
        self.git_line(&["write-tree"]).await
    }

    /// Discards what has changed since `scan` returned `tree`. Ignored files stay.
    pub async fn return_to(&self, tree: &str) -> Result<(), String> {
        self.git(&["read-tree", "--reset", "-u", tree], b"").await?;
        for name in self.new_paths().await? {
            let path = self.path_of(&name);
            let removed = if name.ends_with(b"/") {
                tokio::fs::remove_dir_all(path).await
            } else {
                tokio::fs::remove_file(path).await
            };
            removed.map_err(in_folder)?;
        }
        Ok(())
    }

    /// Puts back the files at or under these paths that have gone since the last `scan`.
    pub async fn put_back(&self, paths: &[&str]) -> Result<(), String> {
        let gone = self.git(&[&["ls-files", "-z", "--deleted", "--"], paths].concat(), b"").await?;
        if !gone.is_empty() {
            self.git(&["checkout-index", "-z", "--stdin"], &gone).await?;
        }
        Ok(())
    }
}

fn check_count(files: usize) -> Result<(), String> {
    if files > MOST_FILES {
        return Err(format!("over {MOST_FILES} files have changed; does .gitignore lack a line?"));
    }
    Ok(())
}

/// Routes send text, so a file that is not UTF-8 gets its part of the patch in git's binary form.
fn as_text(patch: &[u8], binary_patch: &[u8]) -> Result<String, String> {
    let readable = |(usual, binary): (Vec<u8>, Vec<u8>)| {
        String::from_utf8(usual).or_else(|_| String::from_utf8(binary))
    };
    let parts = by_file(patch).into_iter().zip(by_file(binary_patch)).map(readable);
    parts.collect::<Result<_, _>>().map_err(|_| "a link's target is not UTF-8".into())
}

fn by_file(patch: &[u8]) -> Vec<Vec<u8>> {
    let mut parts: Vec<Vec<u8>> = Vec::new();
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        match parts.last_mut() {
            Some(part) if !line.starts_with(NEXT_FILE) => part.extend(line),
            _ => parts.push(line.to_vec()),
        }
    }
    parts
}
