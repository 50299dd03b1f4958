//! A program's reach, as Landlock rules.
//!
//! A rule allows a path and all beneath it, and none can deny. So a folder that holds something
//! protected gets only the rights that all its contents share, and each other entry gets a rule of
//! its own. Nothing can be created directly in such a folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr as _, RulesetCreated,
    RulesetCreatedAttr as _, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, openat};

use super::kernel::SIGNALS;
use super::reach::{Level, Reach};
use super::sighting::{Sighting, is_out_of_sight};

pub struct Rules {
    pub ruleset: OwnedFd,
    /// What the rules were made from.
    sightings: Vec<Sighting>,
}

impl Rules {
    /// Whether the same reach would give the same rules now.
    pub fn still_hold(&self) -> bool {
        self.sightings.iter().all(Sighting::still_holds)
    }
}

/// Binds the calling thread to no rights at all, and says whether the kernel did all of that.
pub fn is_fully_enforced(version: u8) -> bool {
    let status = empty(version, true).and_then(RulesetCreated::restrict_self);
    status.is_ok_and(|status| status.ruleset == RulesetStatus::FullyEnforced)
}

/// Abstract sockets have no path, so a program with a list of paths gets none but its own.
pub fn build(reach: &Reach, version: u8) -> io::Result<Rules> {
    let mut builder = Builder {
        reach,
        ruleset: empty(version, reach.has_list).map_err(io::Error::other)?,
        abi: ABI::from(i32::from(version)),
        sightings: Vec::new(),
    };
    let root = Path::new("/");
    builder.visit(&open(CWD, root.as_os_str())?, root, Level::None)?;
    let ruleset = Option::from(builder.ruleset).ok_or(io::ErrorKind::Unsupported)?;
    Ok(Rules { ruleset, sightings: builder.sightings })
}

fn empty(version: u8, scopes_sockets: bool) -> Result<RulesetCreated, RulesetError> {
    let abi = ABI::from(i32::from(version));
    let mut ruleset = Ruleset::default().handle_access(every_right(abi))?;
    if version >= SIGNALS {
        ruleset = ruleset.scope(Scope::Signal)?;
        if scopes_sockets {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
        }
    }
    ruleset.create()
}

/// A device that may be opened may also be controlled.
fn every_right(abi: ABI) -> BitFlags<AccessFs> {
    AccessFs::from_all(abi) & !AccessFs::IoctlDev
}

struct Builder<'a> {
    reach: &'a Reach,
    ruleset: RulesetCreated,
    abi: ABI,
    sightings: Vec<Sighting>,
}

impl Builder<'_> {
    /// `inherited` is what the rules of the folders above already allow.
    fn visit(&mut self, handle: &File, path: &Path, inherited: Level) -> io::Result<()> {
        let level = self.reach.level(path);
        let floor = self.reach.floor(path);
        if floor > inherited {
            self.allow(handle, self.rights(floor))?;
        }
        let special: BTreeSet<_> = self.reach.special_names(path).collect();
        if level > floor {
            self.sightings.push(Sighting::of_listing(path, handle)?);
            // Interpreters list a script's folder, so names are not hidden.
            self.allow(handle, AccessFs::ReadDir.into())?;
            self.allow_entries(handle, path, level, &special);
        } else {
            self.sightings.push(Sighting::of_file(path, handle)?);
        }
        for name in special {
            let path = path.join(name);
            match open(handle, name) {
                Ok(entry) => self.visit(&entry, &path, floor.max(inherited))?,
                Err(error) => self.sightings.push(Sighting::of_failure(&path, &error)),
            }
        }
        Ok(())
    }

    /// What cannot be listed or opened stays closed.
    fn allow_entries(
        &mut self,
        handle: &File,
        path: &Path,
        level: Level,
        special: &BTreeSet<&OsStr>,
    ) {
        let listing = openat(handle, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let entries = match listing.and_then(Dir::new) {
            Ok(entries) => entries,
            Err(error) => return self.note_failure(path, &error.into()),
        };
        for entry in entries.map_while(Result::ok) {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_left_out = match entry.file_type() {
                // Landlock judges a link by where it leads.
                FileType::Symlink => true,
                FileType::Directory => name == "." || name == "..",
                _ => name == "." || name == ".." || self.reach.is_hidden_file(&path.join(name)),
            };
            if is_left_out || special.contains(name) {
                continue;
            }
            match open(handle, name) {
                // Some mounts, such as those of namespaces, take no rule and need none.
                Ok(entry) => self.allow(&entry, self.rights(level)).unwrap_or_default(),
                Err(error) => self.note_failure(path, &error),
            }
        }
    }

    /// Rules that a passing failure has cut short serve one launch only.
    fn note_failure(&mut self, folder: &Path, error: &io::Error) {
        if !is_out_of_sight(error) {
            self.sightings.push(Sighting::of_failure(folder, error));
        }
    }

    fn rights(&self, level: Level) -> BitFlags<AccessFs> {
        match level {
            Level::None => BitFlags::EMPTY,
            Level::Read => AccessFs::from_read(self.abi),
            Level::Write => every_right(self.abi),
        }
    }

    fn allow(&mut self, handle: &File, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let added = (&mut self.ruleset).add_rule(PathBeneath::new(handle, rights));
        added.map(drop).map_err(io::Error::other)
    }
}

/// Follows no link, so an entry that was swapped for one gives nothing away.
fn open(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}
