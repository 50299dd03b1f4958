//! The Debian package of the binary under test, unpacked into a scratch root.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use super::{BINARY, finish, need};

pub struct Package {
    root: TempDir,
}

impl Package {
    /// The control files are in `/DEBIAN`.
    pub async fn unpack() -> Self {
        need("dpkg-dev");
        let out = tempfile::tempdir().unwrap();
        let root = tempfile::tempdir().unwrap();
        let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
        build.args(["--binary", BINARY, "--compression", "none", "--out"]).arg(out.path());
        let file = finish(&mut build, b"").await.success();
        let mut extract = Command::new("dpkg-deb");
        finish(extract.args(["--raw-extract", &file]).arg(root.path()), b"").await.success();
        Self { root }
    }

    /// Where the scratch root has what would be installed at `absolute`.
    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.path().join(absolute.trim_start_matches('/'))
    }

    pub fn read(&self, absolute: &str) -> String {
        std::fs::read_to_string(self.path(absolute))
            .unwrap_or_else(|error| panic!("{absolute}: {error}"))
    }

    /// The packaged binary, with none of the caller's environment.
    pub fn command(&self, folder: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("/usr/bin/currier"));
        command.args(arguments).current_dir(folder);
        command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}
