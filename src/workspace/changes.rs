//! Finding, restoring and discarding what has changed in a checkout.
//!
//! Only git's plumbing is used. `git add` and `git status` would run git inside any repository
//! that a program has made in the folder, with that one's settings.

use std::collections::BTreeSet;

use super::git::{entries_of, list_of};
use super::{Checkout, in_folder};

const MOST_FILES: usize = 10_000;

/// An empty file, as `update-index --index-info` takes it, and a name for it.
pub(super) const EMPTY_FILE: &[u8] = b"100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t";
pub(super) const PLACEHOLDER: &[u8] = b".currier-placeholder";

const IGNORED_IN_INDEX: [&str; 5] =
    ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];

const NEXT_FILE: &[u8] = b"diff --git ";

/// All that differs from the commit.
pub struct Patch {
    pub text: String,
    pub files: Vec<String>,
    /// The files' names and new lines, those of binary files too.
    pub additions: String,
}

impl Checkout<'_> {
    /// Returns git's id for the files as they are now.
    pub async fn scan(&self) -> Result<String, String> {
        self.check_inner_files().await?;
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
        self.follow_ignore_rules().await?;
        self.git_line(&["write-tree"]).await
    }

    /// A new file that is ignored by now counts only if a program has added it to git by force.
    async fn follow_ignore_rules(&self) -> Result<(), String> {
        // A program may have left that index in any state.
        let their_index = self.folder.work().join(".git/index");
        let forced = self.git_on_index(their_index, &IGNORED_IN_INDEX, b"").await;
        let forced = forced.unwrap_or_default();
        let forced: BTreeSet<_> = entries_of(&forced).map(<[u8]>::to_vec).collect();
        let ours = BTreeSet::from_iter(self.git_list(&IGNORED_IN_INDEX).await?);
        let missing = forced.difference(&ours).filter(|path| self.is_file(path)).cloned().collect();
        self.update_index(&["--add", "--replace", "--stdin"], missing).await?;
        if ours.is_subset(&forced) {
            return Ok(());
        }
        let added = ["diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", "HEAD"];
        let mut unwanted = self.git_list(&added).await?;
        unwanted.retain(|path| ours.contains(path) && !forced.contains(path));
        self.update_index(&["--force-remove", "--stdin"], unwanted).await
    }

    async fn update_index(&self, options: &[&str], entries: Vec<Vec<u8>>) -> Result<(), String> {
        if !entries.is_empty() {
            self.git(&[&["update-index", "-z"], options].concat(), &list_of(entries)).await?;
        }
        Ok(())
    }

    /// git looks into a repository inside the checkout once the index has a file there. `scan` finds that one removed.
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
        let mut additions = files.join("\n") + "\n";
        if text.contains("\nGIT binary patch\n") {
            let raw = self.git(&["diff-tree", "--patch", "--text", "HEAD", tree], b"").await?;
            additions.extend(added_lines(&String::from_utf8_lossy(&raw)));
        } else {
            additions.extend(added_lines(&text));
        }
        Ok(Patch { text, files, additions })
    }

    /// To a checkout that has just been made. Returns what `scan` would.
    pub async fn apply(&self, patch: &str) -> Result<String, String> {
        let arguments = ["apply", "--index", "--whitespace=nowarn"];
        if !patch.is_empty() {
            self.git(&arguments, patch.as_bytes()).await?;
            let forced = self.git(&IGNORED_IN_INDEX, b"").await?;
            self.their_git(&["update-index", "--add", "--replace", "-z", "--stdin"], &forced)
                .await?;
        }
        self.git_line(&["write-tree"]).await
    }

    /// Discards what has changed since `scan` returned `tree`. Ignored files stay, and those of `prepare`.
    pub async fn return_to(&self, tree: &str) -> Result<(), String> {
        self.git(&["read-tree", "--reset", "-u", tree], b"").await?;
        let left_out = self.left_out().await;
        for name in self.untracked().await?.into_iter().filter(|name| !left_out.contains_key(name))
        {
            self.remove(&name).await?;
        }
        self.undo_inner_changes().await?;
        if left_out.is_empty() { Ok(()) } else { self.leave_out_new_files().await }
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

fn added_lines(patch: &str) -> impl Iterator<Item = &str> {
    patch.split_inclusive('\n').filter_map(|line| line.strip_prefix('+'))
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
