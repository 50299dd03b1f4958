//! Folders that are mounted in two places. A Landlock rule is on the folder, whatever the path to
//! it, so what is closed under one path has to be closed under the other.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

/// Two paths of one folder or file.
pub type Twins = (PathBuf, PathBuf);

struct Mount {
    /// What is mounted, as a path in its file system.
    source: PathBuf,
    point: PathBuf,
}

/// Each pair comes in both orders.
pub fn twins() -> Vec<Twins> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for line in table.split(|byte| *byte == b'\n') {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        if let [_, _, device, source, point, ..] = fields[..] {
            let mount = Mount { source: unescape(source), point: unescape(point) };
            by_device.entry(device).or_default().push(mount);
        }
    }
    let mut twins = Vec::new();
    for mounts in by_device.values() {
        for (outer, inner) in
            mounts.iter().flat_map(|outer| mounts.iter().map(move |inner| (outer, inner)))
        {
            let Ok(rest) = inner.source.strip_prefix(&outer.source) else { continue };
            let path: PathBuf = outer.point.components().chain(rest.components()).collect();
            // Either may have been covered by a later mount.
            if path != inner.point && is_same_file(&path, &inner.point) {
                twins.extend([(path.clone(), inner.point.clone()), (inner.point.clone(), path)]);
            }
        }
    }
    twins
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// The kernel writes a space, for one, as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(
            str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        );
        bytes.extend_from_slice(rest);
    }
    OsStr::from_bytes(&bytes).into()
}
