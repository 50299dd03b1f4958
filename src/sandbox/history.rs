//! Whether a repository's objects hold any of the project's protected files.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::reach::is_copy_of;
use crate::data::text;

const USUAL_SETTINGS: &str = "currier.yaml";

const EMPTY_FILE: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";

/// Every launch waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(20);

/// A key or a token is smaller. A store is known by its name.
const LARGEST_COMPARED: u64 = 1024 * 1024;

/// What one search leaves to the next.
#[derive(Default)]
pub struct Memory {
    clean_commits: HashSet<String>,
    /// A commit, and the protected path that it has.
    culprit: Option<(String, String)>,
}

/// All paths are real ones.
#[derive(Clone, PartialEq)]
pub struct Search {
    pub root: PathBuf,
    /// What all its worktrees have in common.
    pub git_dir: PathBuf,
    pub settings: PathBuf,
    /// Files and folders, the settings among them.
    pub secrets: Vec<PathBuf>,
}

impl Search {
    /// Why the repository must be closed, if it must.
    pub fn run(&self, memory: &mut Memory) -> Option<String> {
        self.look(memory).unwrap_or_else(unknown)
    }

    /// The same for a repository elsewhere. Files' names count only if it is related to the project:
    /// it shares a commit with one of `own`, or has one of the definitions.
    pub fn run_elsewhere(&self, own: &[Self], definitions: &BTreeSet<PathBuf>) -> Option<String> {
        let look = || {
            for search in own {
                let mut commits = search.git();
                commits.args(["rev-list", "--all"]);
                // A `.git` that git cannot read has no commit to share.
                let commits = output_of(commits).unwrap_or_default();
                if self.has_each(&commits)?.contains(&true) {
                    let git_dir = self.git_dir.clone();
                    return Self { git_dir, ..search.clone() }.look(&mut Memory::default());
                }
            }
            match self.first_copied(definitions.iter().filter(|file| file.is_file()))? {
                Some(_) => self.look(&mut Memory::default()),
                None => self.exact_copy(),
            }
        };
        look().unwrap_or_else(unknown)
    }

    fn look(&self, memory: &mut Memory) -> io::Result<Option<String>> {
        let mut objects = self.git();
        objects.args(["cat-file", "--batch-all-objects", "--unordered", "--buffer"]);
        objects.arg("--batch-check=%(objecttype) %(objectname)");
        let objects = output_of(objects)?;
        if let Some((commit, path)) = self.committed_secret(&objects, memory)? {
            return Ok(Some(format!("the commit {commit} has {path}")));
        }
        if let Some(path) = self.staged_secret()? {
            return Ok(Some(format!("{path} is staged")));
        }
        if let Some(cause) = self.exact_copy()? {
            return Ok(Some(cause));
        }
        Ok(self.nameless_file(&objects)?.map(|id| {
            format!("the file {id} was staged and has no name now; `git gc --prune=now` removes it")
        }))
    }

    pub fn small_secrets(&self) -> impl Iterator<Item = &PathBuf> {
        let is_small = |file: &&PathBuf| {
            let metadata = File::open(file).and_then(|file| file.metadata());
            metadata.is_ok_and(|file| (1..LARGEST_COMPARED).contains(&file.len()))
        };
        self.secrets.iter().filter(|file| file.is_file()).filter(is_small)
    }

    /// Finds what a file holds today under any name.
    fn exact_copy(&self) -> io::Result<Option<String>> {
        let copied = self.first_copied(self.small_secrets())?.map(|file| file.display());
        Ok(copied.map(|file| format!("git has an exact copy of {file}, under some name")))
    }

    fn first_copied<'a>(
        &self,
        files: impl Iterator<Item = &'a PathBuf>,
    ) -> io::Result<Option<&'a PathBuf>> {
        let files: Vec<_> = files.collect();
        let mut hash = self.git();
        hash.args(["hash-object", "--no-filters", "--"]).args(&files);
        let mut answers = self.has_each(&output_of(hash)?)?.into_iter().zip(files);
        Ok(answers.find(|(is_there, _)| *is_there).map(|(_, file)| file))
    }

    /// Takes an object's id on each line.
    fn has_each(&self, ids: &str) -> io::Result<Vec<bool>> {
        let mut check = self.git();
        check.args(["cat-file", "--batch-check", "--buffer"]).stdin(input_of(ids)?);
        Ok(output_of(check)?.lines().map(|line| !line.ends_with("missing")).collect())
    }

    /// One that no commit or index has. It may be an earlier version of any file, and `git fsck` names it.
    fn nameless_file<'a>(&self, objects: &'a str) -> io::Result<Option<&'a str>> {
        let mut named = self.git();
        named.args(["rev-list", "--objects", "--no-object-names", "--missing=allow-any"]);
        named.args(["--indexed-objects", "--stdin"]).stdin(input_for(of_type("commit ", objects))?);
        let named = output_of(named)?;
        let named: HashSet<_> = named.lines().chain([EMPTY_FILE]).collect();
        Ok(of_type("blob ", objects).find(|id| !named.contains(id)))
    }

    /// Every commit counts, even one that no branch leads to, since `git fsck` names those.
    fn committed_secret(
        &self,
        objects: &str,
        memory: &mut Memory,
    ) -> io::Result<Option<(String, String)>> {
        let commits = of_type("commit ", objects);
        let new: HashSet<_> = commits.filter(|id| !memory.clean_commits.contains(*id)).collect();
        memory.culprit.take_if(|(commit, _)| !new.contains(commit.as_str()));
        if memory.culprit.is_some() {
            return Ok(memory.culprit.clone());
        }
        let mut changes = self.git();
        changes.args(["diff-tree", "--stdin", "-r", "-m", "--root", "--diff-filter=d"]);
        changes.args(["--name-only", "-z", "--"]).args(self.patterns());
        changes.stdin(input_for(new.iter().copied())?);
        let mut commit = "";
        for entry in output_of(changes)?.split('\0') {
            if new.contains(entry) {
                commit = entry;
            } else if self.is_secret(entry.as_ref()) {
                memory.culprit = Some((commit.to_owned(), entry.to_owned()));
                return Ok(memory.culprit.clone());
            }
        }
        memory.clean_commits.extend(new.into_iter().map(str::to_owned));
        Ok(None)
    }

    /// In any worktree.
    fn staged_secret(&self) -> io::Result<Option<String>> {
        for index in self.indexes() {
            let mut staged = self.git();
            staged
                .env("GIT_INDEX_FILE", index)
                .args(["ls-files", "-z", "--"])
                .args(self.patterns());
            if let Some(path) =
                output_of(staged)?.split('\0').find(|path| self.is_secret(path.as_ref()))
            {
                return Ok(Some(path.to_owned()));
            }
        }
        Ok(None)
    }

    pub fn indexes(&self) -> impl Iterator<Item = PathBuf> {
        let worktrees = self.git_dir.join("worktrees").read_dir().into_iter().flatten().flatten();
        let folders = worktrees.map(|worktree| worktree.path()).chain([self.git_dir.clone()]);
        folders.map(|folder| folder.join("index"))
    }

    /// From the repository's top.
    fn secrets_inside(&self) -> impl Iterator<Item = &Path> {
        self.secrets.iter().filter_map(|path| path.strip_prefix(&self.root).ok())
    }

    fn settings_names(&self) -> [&OsStr; 2] {
        [self.settings.file_name().unwrap_or_default(), USUAL_SETTINGS.as_ref()]
    }

    /// The project may have moved, so a name counts in any folder.
    fn is_secret(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_version_of = |secret: &Path| {
            secret.file_name() == Some(name) || path.starts_with(secret) || is_copy_of(path, secret)
        };
        self.secrets_inside().any(is_version_of)
            || self.settings_names().iter().any(|own| is_copy_of(name.as_ref(), own.as_ref()))
    }

    /// They match all that `is_secret` does, and more. A letter that git might read otherwise matches any.
    fn patterns(&self) -> Vec<String> {
        let names = self.secrets_inside().filter_map(Path::file_name).chain(self.settings_names());
        let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
        names.map(|name| format!("*{}*", name.to_string_lossy().replace(is_odd, "*"))).collect()
    }

    /// A program may have configured the repository, so git gets no reason to start another.
    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_DIR", &self.git_dir);
        git.env("GIT_WORK_TREE", &self.root);
        git.args(["--no-replace-objects", "-c", "core.fsmonitor=false"]);
        git.current_dir(&self.root).stdin(Stdio::null());
        git
    }
}

fn unknown(error: io::Error) -> Option<String> {
    Some(format!("git cannot say what it holds: {error}"))
}

/// The ids, from lines that each have an object's type and id.
fn of_type<'a>(kind: &'static str, objects: &'a str) -> impl Iterator<Item = &'a str> {
    objects.lines().filter_map(move |line| line.strip_prefix(kind))
}

fn input_for<'a>(ids: impl Iterator<Item = &'a str>) -> io::Result<File> {
    input_of(&ids.flat_map(|id| [id, "\n"]).collect::<String>())
}

fn input_of(text: &str) -> io::Result<File> {
    let mut input = tempfile::tempfile()?;
    input.write_all(text.as_bytes())?;
    input.rewind()?;
    Ok(input)
}

fn output_of(mut git: Command) -> io::Result<String> {
    let output: File = tempfile::tempfile()?;
    let complaints: File = tempfile::tempfile()?;
    let mut child = git.stdout(output.try_clone()?).stderr(complaints.try_clone()?).spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    let status = child.wait()?;
    if !status.success() {
        return Err(io::Error::other(format!(
            "{status}: {}",
            text::line(&text_of(complaints)?, 300)
        )));
    }
    text_of(output)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
