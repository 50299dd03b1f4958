//! What a repository's objects hold of the project's protected files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::reach::is_copy_of;
use super::written_secrets::{line_with_secret, secret_line};

const USUAL_SETTINGS: &str = "currier.yaml";

/// Every launch waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq)]
pub enum Holdings {
    Nothing,
    /// And no version of them has a secret.
    Settings,
    /// Says which.
    Secret(String),
}

/// A key or a token is smaller. A store is known by its name.
const LARGEST_COMPARED: u64 = 1024 * 1024;

/// All paths are real ones.
#[derive(Clone, PartialEq)]
pub struct Search {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    pub settings: PathBuf,
    /// Harmless if no secret is written in it, like the settings.
    pub env_file: PathBuf,
    /// The files and folders that are secret whatever they hold.
    pub secrets: Vec<PathBuf>,
}

impl Search {
    pub fn run(&self) -> Holdings {
        let unknown = |error| Holdings::Secret(format!("git cannot say what it holds: {error}"));
        let look = || match self.secret_with_a_copy()? {
            Some(file) => Ok(Holdings::Secret(format!("git has a copy of {}", file.display()))),
            None => self.look_by_name(),
        };
        look().unwrap_or_else(unknown)
    }

    /// Finds what a file holds today under any name, even if it was only staged.
    fn secret_with_a_copy(&self) -> io::Result<Option<&PathBuf>> {
        let written = [&self.settings, &self.env_file].into_iter();
        let is_small = |file: &&PathBuf| {
            let metadata = File::open(file).and_then(|file| file.metadata());
            metadata.is_ok_and(|file| (1..LARGEST_COMPARED).contains(&file.len()))
        };
        let files = self.secrets.iter().chain(written.filter(|file| secret_line(file).is_some()));
        let files: Vec<_> = files.filter(|file| file.is_file()).filter(is_small).collect();
        let mut hash = self.git();
        hash.args(["hash-object", "--no-filters", "--"]).args(&files);
        let mut check = self.git();
        check.args(["cat-file", "--batch-check"]).stdin(input_of(&output_of(hash)?)?);
        let found = output_of(check)?;
        Ok(found
            .lines()
            .zip(files)
            .find(|(line, _)| !line.ends_with("missing"))
            .map(|(_, file)| file))
    }

    /// Finds earlier versions. The project may have moved, so the settings count in any folder.
    fn look_by_name(&self) -> io::Result<Holdings> {
        let settings = Path::new(self.settings.file_name().unwrap_or_default());
        let inside = |path: &Path| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        let secrets: Vec<_> = self.secrets.iter().filter_map(|path| inside(path)).collect();
        let env_file = inside(&self.env_file).unwrap_or_default();
        let in_place = secrets.iter().chain([&env_file]).map(|path| path.display().to_string());
        let anywhere = [format!("*{}", settings.display()), format!("*{USUAL_SETTINGS}")];
        let patterns: Vec<_> =
            in_place.chain(anywhere).map(|path| format!(":(top){path}*")).collect();
        let mut holdings = Holdings::Nothing;
        let mut versions = String::new();
        for (object, name) in self.versions_of(&patterns)? {
            let path = Path::new(&name);
            let file_name = Path::new(path.file_name().unwrap_or_default());
            if is_copy_of(file_name, settings) || is_copy_of(file_name, USUAL_SETTINGS.as_ref()) {
                holdings = Holdings::Settings;
            } else if secrets
                .iter()
                .any(|secret| path.starts_with(secret) || is_copy_of(path, secret))
            {
                return Ok(Holdings::Secret(format!("git has a version of {name}")));
            } else if !is_copy_of(path, &env_file) {
                continue;
            }
            versions.extend([&object, "\n"]);
        }
        let mut print = self.git();
        print.args(["cat-file", "--batch=%(objecttype)"]).stdin(input_of(&versions)?);
        // The zeros are those of UTF-16.
        if line_with_secret(&output_of(print)?.replace('\0', "")).is_some() {
            let cause = "git has a version of the settings or of .env with a secret written out";
            return Ok(Holdings::Secret(cause.into()));
        }
        Ok(holdings)
    }

    /// The id and the path of each matching file in any commit, and in the index.
    fn versions_of(&self, patterns: &[String]) -> io::Result<BTreeSet<(String, String)>> {
        let mut commits = self.git();
        commits.args(["rev-list", "--all", "--reflog"]);
        let mut committed = self.git();
        committed.args(["diff-tree", "--stdin", "-r", "-m", "--root", "--diff-filter=d", "--"]);
        committed.args(patterns).stdin(input_of(&output_of(commits)?)?);
        let mut staged = self.git();
        staged.args(["ls-files", "--stage", "--"]).args(patterns);
        let version = |line: &str| {
            // In both forms, the id is the last but one of the fields before the path.
            let (fields, path) = line.split_once('\t')?;
            Some((fields.rsplit(' ').nth(1)?.to_owned(), path.to_owned()))
        };
        Ok((output_of(committed)? + &output_of(staged)?).lines().filter_map(version).collect())
    }

    /// A program may have configured the repository, so git gets no reason to start another.
    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_DIR", &self.git_dir);
        git.args([
            "--no-replace-objects",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.quotePath=false",
        ]);
        git.current_dir(&self.root).stdin(Stdio::null()).stderr(Stdio::null());
        git
    }
}

fn input_of(text: &str) -> io::Result<File> {
    let mut input = tempfile::tempfile()?;
    input.write_all(text.as_bytes())?;
    input.rewind()?;
    Ok(input)
}

fn output_of(mut git: Command) -> io::Result<String> {
    let mut output: File = tempfile::tempfile()?;
    let mut child = git.stdout(output.try_clone()?).spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    let status = child.wait()?;
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
