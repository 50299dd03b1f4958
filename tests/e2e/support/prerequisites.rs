//! Programs that only some tests use, so that a filtered run installs no more than it needs.

use std::process::Command;
use std::sync::Mutex;

static PRESENT: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// Returns once the prerequisite is here. `scripts/need` has their names.
pub fn need(name: &'static str) {
    if PRESENT.lock().unwrap().contains(&name) {
        return;
    }
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/need"));
    let output = script.arg(name).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    PRESENT.lock().unwrap().push(name);
}
