//! Whether a repository's objects hold any of the project's protected files.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::reach::is_copy_of;

const USUAL_SETTINGS: &str = "currier.yaml";

/// Every launch waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(20);

/// A key or a token is smaller. A store is known by its name.
const LARGEST_COMPARED: u64 = 1024 * 1024;

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// The next search can leave out these commits and their ancestors.
    Clean {
        tips: Vec<String>,
    },
    Closed {
        cause: String,
    },
}

/// All paths are real ones.
#[derive(Clone, PartialEq)]
pub struct Search {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    pub settings: PathBuf,
    /// Files and folders, the settings among them.
    pub secrets: Vec<PathBuf>,
}

impl Search {
    pub fn run(&self, clean_tips: &[String]) -> Verdict {
        self.look(clean_tips).unwrap_or_else(|error| Verdict::Closed {
            cause: format!("git cannot say what it holds: {error}"),
        })
    }

    fn look(&self, clean_tips: &[String]) -> io::Result<Verdict> {
        let mut list_tips = self.git();
        list_tips.args(["rev-list", "--no-walk", "--all", "--reflog"]);
        let tips: Vec<_> = output_of(list_tips)?.lines().map(str::to_owned).collect();
        if let Some(name) = self.secret_by_name(&tips, clean_tips)? {
            return Ok(Verdict::Closed { cause: format!("git has a version of {name}") });
        }
        if let Some(file) = self.secret_by_content()? {
            return Ok(Verdict::Closed { cause: format!("git has a copy of {}", file.display()) });
        }
        Ok(Verdict::Clean { tips })
    }

    /// Finds what a file holds today under any name, even if it was only staged.
    fn secret_by_content(&self) -> io::Result<Option<&PathBuf>> {
        let is_small = |file: &&PathBuf| {
            let metadata = File::open(file).and_then(|file| file.metadata());
            metadata.is_ok_and(|file| (1..LARGEST_COMPARED).contains(&file.len()))
        };
        let files = self.secrets.iter().filter(|file| file.is_file());
        let files: Vec<_> = files.filter(is_small).collect();
        let mut hash = self.git();
        hash.args(["hash-object", "--no-filters", "--"]).args(&files);
        let mut check = self.git();
        check.args(["cat-file", "--batch-check"]).stdin(input_of(&output_of(hash)?)?);
        let found = output_of(check)?;
        let mut answers = found.lines().zip(files);
        Ok(answers.find(|(line, _)| !line.ends_with("missing")).map(|(_, file)| file))
    }

    /// Finds earlier versions. The project may have moved, so the settings count in any folder.
    fn secret_by_name(&self, tips: &[String], clean_tips: &[String]) -> io::Result<Option<String>> {
        let settings = [self.settings.file_name().unwrap_or_default(), USUAL_SETTINGS.as_ref()];
        let inside = self.secrets.iter().filter_map(|path| path.strip_prefix(&self.root).ok());
        let secrets: Vec<_> = inside.collect();
        let in_place = secrets.iter().map(|path| format!(":(top){}*", path.display()));
        let anywhere = settings.iter().map(|name| format!(":(top)*{}*", name.display()));
        let patterns: Vec<_> = in_place.chain(anywhere).collect();
        let is_secret = |path: &&str| {
            let path = Path::new(path);
            let name = Path::new(path.file_name().unwrap_or_default());
            settings.iter().any(|settings| is_copy_of(name, settings.as_ref()))
                || secrets.iter().any(|secret| path.starts_with(secret) || is_copy_of(path, secret))
        };
        let names = self.committed(tips, clean_tips, &patterns)? + &self.staged(&patterns)?;
        Ok(names.split('\0').find(is_secret).map(str::to_owned))
    }

    /// The matching paths, each ended by a zero.
    fn committed(
        &self,
        tips: &[String],
        clean_tips: &[String],
        patterns: &[String],
    ) -> io::Result<String> {
        let wanted = tips.iter().map(|tip| format!("{tip}\n"));
        let range: String =
            wanted.chain(clean_tips.iter().map(|tip| format!("^{tip}\n"))).collect();
        let mut commits = self.git();
        commits.args(["rev-list", "--ignore-missing", "--stdin"]).stdin(input_of(&range)?);
        let mut paths = self.git();
        paths.args(["diff-tree", "--stdin", "-r", "-m", "--root", "--diff-filter=d"]);
        paths.args(["--no-commit-id", "--name-only", "-z", "--"]).args(patterns);
        paths.stdin(input_of(&output_of(commits)?)?);
        output_of(paths)
    }

    fn staged(&self, patterns: &[String]) -> io::Result<String> {
        let mut paths = self.git();
        paths.args(["ls-files", "-z", "--"]).args(patterns);
        output_of(paths)
    }

    /// A program may have configured the repository, so git gets no reason to start another.
    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_DIR", &self.git_dir);
        git.args(["--no-replace-objects", "-c", "core.fsmonitor=false"]);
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
