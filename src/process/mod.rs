//! Child processes: an argument vector, an allow-listed environment, bounded output, and no
//! descendant left behind.
//!
//! Each program runs under a supervisor, which is this binary again. It outlives the daemon just
//! long enough to kill the program's whole tree. It also puts the program in its sandbox.

mod child;
mod handover;
pub mod supervisor;

use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Pid;

pub use self::child::{Child, last_words};
use crate::config::{self, Command, Secrets};
use crate::data::json::Object;
use crate::sandbox::{Environment, Own, Policy, Sandbox, Sandboxes, real_path};
use crate::system::in_flight::Share;
use crate::system::steady;

const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// A command with its templates and secrets filled in.
pub struct Invocation {
    program: PathBuf,
    args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
    policy: Option<Policy>,
}

pub struct Output {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// Only the end of what it printed there.
    pub stderr: String,
    /// Counts `stdout` against the limit on bytes in flight.
    pub share: Share,
}

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("the program did not start: {0}")]
    NotStarted(String),
    #[error("the program was stopped after {0:?}")]
    Timeout(Duration),
    #[error("the program was stopped for printing over {0} bytes (limits.tool_result_bytes)")]
    TooMuchOutput(usize),
    #[error("the program was lost: {0}")]
    Lost(#[from] io::Error),
}

impl Invocation {
    /// The program is not confined until `confined` is called.
    pub fn new(
        command: &Command,
        arguments: &Object,
        work_dir: &Path,
        secrets: &mut Secrets,
    ) -> Result<Self, ProcessError> {
        let mut fill = || {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(work_dir)
                .map_err(|error| format!("work_dir: {error}"))?;
            let program = config::find_program(&command.program)
                .ok_or_else(|| format!("there is no {}", command.program.display()))?;
            if real_path(&program).starts_with(real_path(work_dir)) {
                return Err(format!(
                    "{} is inside work_dir, which runs can write to",
                    program.display()
                ));
            }
            let args = command.args.iter().map(|arg| arg.render(arguments, secrets));
            let args = args.collect::<Result<_, _>>()?;
            let env = command
                .env
                .iter()
                .map(|(name, value)| Ok((name.clone(), value.reveal(secrets)?)))
                .collect::<Result<_, String>>()?;
            let cwd = command.cwd.clone().unwrap_or_else(|| work_dir.to_owned());
            Ok(Self::of(program, args, env, cwd))
        };
        fill().map_err(ProcessError::NotStarted)
    }

    pub fn of(
        program: PathBuf,
        args: Vec<String>,
        env: Vec<(String, String)>,
        cwd: PathBuf,
    ) -> Self {
        Self { program, args, env, cwd, policy: None }
    }

    /// The program and the folder that it starts in are added to `own`.
    pub fn confined(
        self,
        sandboxes: &Sandboxes,
        sandbox: &Sandbox,
        mut own: Own,
    ) -> Result<Self, ProcessError> {
        own.program.clone_from(&self.program);
        own.cwd.clone_from(&self.cwd);
        let policy = sandboxes.policy(sandbox, own).map_err(ProcessError::NotStarted)?;
        Ok(Self { policy, ..self })
    }

    /// Starts the program with all three standard streams piped.
    pub fn spawn(&self) -> Result<Child, ProcessError> {
        self.start().map(Child).map_err(|error| ProcessError::NotStarted(error.to_string()))
    }

    fn start(&self) -> io::Result<tokio::process::Child> {
        let environment = self.environment();
        let Some(policy) = self.policy.clone() else {
            return self.supervised(supervisor::FREE, &environment).stdin(Stdio::piped()).spawn();
        };
        let (our_socket, its_socket) = handover::sockets()?;
        let (its_input, our_input) = io::pipe()?;
        let our_input = tokio::process::ChildStdin::from_std(OwnedFd::from(our_input).into())?;
        let mut command = self.supervised(supervisor::CONFINED, &environment);
        policy.prepare(environment, move |restrictions| {
            // If this fails, the supervisor says that nothing arrived.
            handover::send(&our_socket, its_input.as_fd(), &restrictions).ok();
        });
        let mut child = command.stdin(its_socket).spawn()?;
        child.stdin = Some(our_input);
        Ok(child)
    }

    fn environment(&self) -> Environment {
        let inherited = |name: &str| Some((name.into(), std::env::var_os(name)?));
        let mut environment: Environment = INHERITED.into_iter().filter_map(inherited).collect();
        environment.extend(absolute_path().map(|path| ("PATH".into(), path)));
        environment.extend(self.env.iter().map(|(name, value)| (name.into(), value.into())));
        environment
    }

    fn supervised(&self, manner: &str, environment: &Environment) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command
            .arg0("currier")
            .args([supervisor::VERB, &std::process::id().to_string(), manner])
            .arg(&self.program)
            .args(&self.args)
            .env_clear()
            .envs(environment)
            .current_dir(&self.cwd)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Keeps a terminal's Ctrl-C away, so that the daemon can drain.
            .process_group(0);
        command
    }

    /// Runs the program to its end. When this returns, none of its descendants is alive.
    pub async fn run(
        &self,
        input: &[u8],
        timeout: Duration,
        output_limit: usize,
    ) -> Result<Output, ProcessError> {
        let mut child = self.spawn()?;
        let outcome = steady::timeout(timeout, child.communicate(input, output_limit)).await;
        child.end_within(Duration::ZERO).await;
        let (code, stdout, stderr) = outcome.unwrap_or(Err(ProcessError::Timeout(timeout)))?;
        let (stdout, share) = stdout.load().await?;
        Ok(Output { code, stdout, stderr, share })
    }
}

/// The daemon's `PATH` without its relative entries, by which `#!/usr/bin/env node` could find a
/// program that a run wrote.
fn absolute_path() -> Option<std::ffi::OsString> {
    let path = std::env::var_os("PATH")?;
    let absolute = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    // An empty PATH means the working folder too.
    std::env::join_paths(absolute)
        .ok()
        .map(|path| if path.is_empty() { "/usr/bin:/bin".into() } else { path })
}

/// Of every process that `/proc` shows.
pub fn all_ids() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// The processes whose `file` in `/proc` passes the test.
pub fn find_by(file: &str, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Pid> {
    let read = |id: &Pid| std::fs::read(format!("/proc/{id}/{file}"));
    all_ids().filter(|id| read(id).is_ok_and(|contents| is_wanted(&contents))).collect()
}
