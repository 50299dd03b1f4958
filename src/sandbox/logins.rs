//! The user's own keys, and the files that the user runs without looking.
//!
//! `git push` needs `~/.ssh`, and `grep` does not. So a login is open only to a command that names
//! it, or names a program that uses it.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use super::Protected;

/// Each path, and its users. `~` is the home folder, and `.` the project's.
const LOGINS: [(&str, &[&str]); 25] = [
    ("~/.ssh", &["ssh", "scp", "sftp", "rsync", "git", "gh", "ansible-playbook", "paramiko"]),
    ("~/.git-credentials", &["git", "gh"]),
    ("~/.netrc", &["git", "gh", "wget", "--netrc"]),
    ("~/.config/gh", &["git", "gh"]),
    ("~/.gnupg", &["gpg", "git", "pass show"]),
    ("~/.password-store", &["pass show"]),
    ("~/.aws", &["aws", "boto3", "terraform", "kubectl", "helm"]),
    ("~/.azure", &["az", "terraform", "kubectl", "helm"]),
    ("~/.config/gcloud", &["gcloud", "gsutil", "bq", "terraform", "kubectl", "helm"]),
    ("~/.kube", &["kubectl", "helm", "kubernetes"]),
    ("~/.vault-token", &["vault"]),
    ("~/.docker", &["docker"]),
    ("/run/docker.sock", &["docker"]),
    ("~/.pgpass", &["psql", "pg_dump", "psycopg", "psycopg2"]),
    ("~/.my.cnf", &["mysql", "mariadb", "mysqldump"]),
    ("~/.npmrc", &["npm", "npx", "pnpm", "yarn"]),
    ("~/.pypirc", &["twine"]),
    ("~/.claude/.credentials.json", &["claude"]),
    ("~/.mozilla", &[]),
    ("~/.config/chromium", &[]),
    ("~/.config/google-chrome", &[]),
    ("~/.bash_history", &[]),
    ("~/.zsh_history", &[]),
    ("./.env", &["dotenv", "dotenv/config"]),
    // Its history holds the settings, and its hooks run as the user.
    ("./.git", &["git", "gh", "mcp-server-git"]),
];

/// Under the home folder.
const START_FILES: [&str; 14] = [
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".config/autostart",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".gitconfig",
    ".local/bin",
    ".profile",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "bin",
];

/// How much of a script is searched.
const SCRIPT_BYTES: u64 = 64 * 1024;

/// The words of a command's definition and script, with a space on both sides of each.
#[derive(Debug, Clone, Default)]
pub struct Mentions(String);

impl Mentions {
    pub fn add(&mut self, text: &str) {
        let is_gap = |letter: char| !letter.is_alphanumeric() && !"-_./".contains(letter);
        for word in text.split(is_gap).filter(|word| !word.is_empty()) {
            let program = word.rsplit_once("bin/").map_or(word, |(_, name)| name);
            self.0.extend([" ", program]);
        }
        self.0.push(' ');
    }

    /// A compiled program adds nothing.
    pub(super) fn add_script(&mut self, path: &Path) {
        let mut start = Vec::new();
        let read = |file: std::fs::File| file.take(SCRIPT_BYTES).read_to_end(&mut start);
        if std::fs::File::open(path).and_then(read).is_ok() && !start.contains(&0) {
            self.add(&String::from_utf8_lossy(&start));
        }
    }

    fn has(&self, words: &str) -> bool {
        self.0.contains(&format!(" {words} "))
    }

    fn has_path(&self, login: &str) -> bool {
        let name = login.split_once('/').map_or(login, |(_, name)| name);
        let ways = [format!("/{name} "), format!("/{name}/")];
        self.has(name) || ways.iter().any(|way| self.0.contains(way))
    }
}

/// The logins that are on this machine, and are not among `mentions`.
pub fn closed_to(mentions: &Mentions, protected: &Protected) -> Vec<PathBuf> {
    let mut closed = Vec::new();
    for (login, users) in LOGINS {
        let is_used = || mentions.has_path(login) || users.iter().any(|user| mentions.has(user));
        if let Some(path) = locate(login, protected)
            && !is_used()
        {
            closed.push(path);
        }
    }
    closed
}

/// Those that exist.
pub fn start_files(protected: &Protected) -> impl Iterator<Item = PathBuf> {
    let under = |home: &PathBuf| START_FILES.map(|name| home.join(name));
    protected.home.iter().flat_map(under).filter(|path| path.exists())
}

fn locate(login: &str, protected: &Protected) -> Option<PathBuf> {
    let path = match login.split_once('/')? {
        ("~", name) => protected.home.as_ref()?.join(name),
        (".", ".git") => {
            let above = protected.project.as_ref()?.ancestors();
            above.map(|folder| folder.join(".git")).find(|path| path.exists())?
        }
        // A folder named `.env` is a virtual environment.
        (".", name) => {
            Some(protected.project.as_ref()?.join(name)).filter(|path| path.is_file())?
        }
        _ => login.into(),
    };
    path.exists().then_some(path)
}
