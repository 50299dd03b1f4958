//! Binding a program to its policy. This runs in the program's supervisor.

use std::io;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::RulesetCreated;
use rustix::thread::{self, CapabilitySet};

use super::reach::{Level, Reach, real_path};
use super::{Part, Policy, filter, mark, rules};

/// Each variable, and the folder under `HOME` that programs use while it is unset.
const CACHES: [(&str, &str); 3] =
    [("XDG_CACHE_HOME", ".cache"), ("XDG_DATA_HOME", ".local/share"), ("npm_config_cache", ".npm")];

/// What the programs of a daemon that runs as root keep. Others would see past Landlock, or lift
/// the mark.
const HARMLESS_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// Makes `command` start confined. The caller stays outside, where the program cannot harm it.
///
/// The caller must have only one thread.
#[expect(unsafe_code, reason = "only `pre_exec` can confine a child and not its parent")]
pub fn confine(command: &mut Command, policy: &Policy) -> io::Result<()> {
    mark::mark_this_process()?;
    let reach = Reach::of(policy);
    if policy.kernel.enforces(Part::Files) {
        command.envs(spare_folders(&reach, &policy.own.scratch));
    }
    let mut restrictions = Some(Restrictions::new(policy, &reach)?);
    let apply = move || restrictions.take().map_or(Ok(()), Restrictions::apply);
    // SAFETY: with one thread, no lock is held across the fork, so the closure may even allocate.
    unsafe { command.pre_exec(apply) };
    Ok(())
}

pub(super) struct Restrictions {
    ruleset: Option<RulesetCreated>,
    filters_truncation: bool,
    has_network: bool,
}

impl Restrictions {
    pub(super) fn new(policy: &Policy, reach: &Reach) -> io::Result<Self> {
        let Policy { kernel, sandbox, .. } = policy;
        let build = || rules::build(reach, kernel.landlock, sandbox.paths().is_some());
        Ok(Self {
            ruleset: kernel.enforces(Part::Files).then(build).transpose()?,
            filters_truncation: kernel.filters_truncation(),
            has_network: sandbox.has_network(),
        })
    }

    /// To the calling thread, and all that it starts.
    pub(super) fn apply(self) -> io::Result<()> {
        thread::set_no_new_privs(true)?;
        drop_capabilities()?;
        if let Some(ruleset) = self.ruleset {
            ruleset.restrict_self().map_err(io::Error::other)?;
        }
        if self.filters_truncation {
            filter::forbid_truncation().map_err(io::Error::other)?;
        }
        if !self.has_network {
            filter::forbid_network().map_err(io::Error::other)?;
        }
        Ok(())
    }
}

fn drop_capabilities() -> io::Result<()> {
    let mut sets = thread::capabilities(None)?;
    if !sets.permitted.is_empty() {
        sets.effective &= HARMLESS_CAPABILITIES;
        sets.permitted &= HARMLESS_CAPABILITIES;
        sets.inheritable &= HARMLESS_CAPABILITIES;
        thread::set_capabilities(None, sets)?;
    }
    Ok(())
}

/// Variables that move temporary files and caches to `scratch`, where their own places are closed.
fn spare_folders(reach: &Reach, scratch: &Path) -> Vec<(&'static str, PathBuf)> {
    let given = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let mut variables = Vec::new();
    if !reach.can_fill(&std::env::temp_dir()) {
        let spare = scratch.join(".tmp");
        // Programs make their caches, but expect this folder to be there.
        std::fs::create_dir(&spare).ok();
        variables.push(("TMPDIR", spare));
    }
    for (name, under_home) in CACHES {
        let usual = given(name).or_else(|| Some(given("HOME")?.join(under_home)));
        if usual.is_some_and(|folder| !reach.can_fill(&folder)) {
            variables.push((name, scratch.join(under_home)));
        }
    }
    // git gives up if it may not read its settings.
    if given("HOME")
        .is_some_and(|home| reach.level(&real_path(&home.join(".gitconfig"))) == Level::None)
    {
        variables.push(("GIT_CONFIG_GLOBAL", "/dev/null".into()));
    }
    variables
}
