//! What this machine's kernel can enforce.

use std::sync::LazyLock;

use strum::{IntoStaticStr, VariantArray};

use super::{Sandbox, filter, rules};

/// The versions of Landlock that brought something that we use.
const FILES: u8 = 1;
const MOVES: u8 = 2;
const TRUNCATION: u8 = 3;
pub(super) const SIGNALS: u8 = 6;
const SOCKETS: u8 = 9;

#[derive(Debug, Clone, Copy)]
pub struct Kernel {
    /// The version of Landlock that works, or 0.
    pub(super) landlock: u8,
    pub(super) has_seccomp: bool,
}

/// One thing that a sandbox does.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    Files,
    Memory,
    Truncation,
    Signals,
    Sockets,
    Network,
}

impl Part {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// What a program can do without it, and what it takes.
    pub fn lack(self) -> &'static str {
        match self {
            Self::Files => {
                "programs can read and change the store, settings, secrets and definitions (needs Landlock: Linux 5.13, and its system calls allowed)"
            }
            Self::Memory => {
                "programs can read the daemon's memory and environment (needs Landlock: Linux 5.13, and its system calls allowed)"
            }
            Self::Truncation => {
                "programs can empty files that they may not write (needs Landlock, with Linux 6.2 or seccomp)"
            }
            Self::Signals => "programs can signal the daemon (needs Landlock on Linux 6.12)",
            Self::Sockets => {
                "programs can connect to Unix sockets at paths that are closed to them (needs Landlock on Linux 7.1)"
            }
            Self::Network => "`network: false` cannot be used (needs the system call seccomp)",
        }
    }
}

impl Kernel {
    pub fn here() -> Self {
        static HERE: LazyLock<Kernel> = LazyLock::new(Kernel::probe);
        *HERE
    }

    /// Tries each part, since a filter on system calls or a vendor's backport can belie the version.
    fn probe() -> Self {
        let works = |version: &u8| {
            *version <= highest_version_to_try()
                && in_own_thread(|| rules::is_fully_enforced(*version))
        };
        let landlock = [SOCKETS, SIGNALS, TRUNCATION, MOVES, FILES].into_iter().find(works);
        Self {
            landlock: landlock.unwrap_or_default(),
            has_seccomp: in_own_thread(|| filter::forbid_network().is_ok()),
        }
    }

    pub fn enforces(self, part: Part) -> bool {
        match part {
            Part::Files | Part::Memory => self.landlock >= FILES,
            Part::Truncation => self.landlock >= TRUNCATION || self.filters_truncation(),
            Part::Signals => self.landlock >= SIGNALS,
            Part::Sockets => self.landlock >= SOCKETS,
            Part::Network => self.has_seccomp,
        }
    }

    pub fn unenforced(self) -> impl Iterator<Item = Part> {
        Part::ALL.into_iter().filter(move |part| !self.enforces(*part))
    }

    pub(super) fn filters_truncation(self) -> bool {
        self.has_seccomp && (FILES..TRUNCATION).contains(&self.landlock)
    }

    /// Fails if an explicit `sandbox` asks for a part that is lacking.
    pub fn check(self, sandbox: &Sandbox) -> Result<(), String> {
        let is_needed = |part: &Part| match part {
            Part::Files => sandbox.terms().is_some(),
            Part::Truncation => sandbox.paths().is_some(),
            Part::Network => !sandbox.has_network(),
            Part::Memory | Part::Signals | Part::Sockets => false,
        };
        match self.unenforced().find(is_needed) {
            Some(part) => Err(format!("cannot be enforced on this machine: {}", part.lack())),
            None => Ok(()),
        }
    }
}

/// `CURRIER_TEST_LANDLOCK` lets a test stand on an older kernel. Release builds ignore it.
fn highest_version_to_try() -> u8 {
    match std::env::var("CURRIER_TEST_LANDLOCK") {
        Ok(version) if cfg!(debug_assertions) => version.parse().unwrap_or_default(),
        _ => u8::MAX,
    }
}

/// A restriction binds only the thread that takes it on.
fn in_own_thread(trial: impl FnOnce() -> bool + Send) -> bool {
    std::thread::scope(|scope| scope.spawn(trial).join().unwrap_or(false))
}
