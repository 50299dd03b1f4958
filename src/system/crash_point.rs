//! Named instants at which the crash sweep kills the process. Release builds have none.
//!
//! `CURRIER_CRASH_TRACE=FILE` lists each point passed as `name#occurrence`, and
//! `CURRIER_CRASH_AT=name#occurrence` raises SIGKILL there. `CURRIER_PANIC_AT=name` panics at every
//! passing.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write as _;
use std::sync::{LazyLock, Mutex};

use futures_util::{FutureExt as _, future};

use crate::system::lock::lock;

struct Sweep {
    kill_at: Option<String>,
    panic_at: Option<String>,
    trace: Option<File>,
    passed: HashMap<String, u32>,
}

static SWEEP: LazyLock<Option<Mutex<Sweep>>> = LazyLock::new(|| {
    let kill_at = std::env::var("CURRIER_CRASH_AT").ok();
    let panic_at = std::env::var("CURRIER_PANIC_AT").ok();
    let trace = std::env::var_os("CURRIER_CRASH_TRACE")
        .and_then(|path| File::options().create(true).append(true).open(path).ok());
    (kill_at.is_some() || panic_at.is_some() || trace.is_some())
        .then(|| Mutex::new(Sweep { kill_at, panic_at, trace, passed: HashMap::new() }))
});

fn sweep() -> Option<&'static Mutex<Sweep>> {
    if cfg!(debug_assertions) { SWEEP.as_ref() } else { None }
}

/// Marks the end of a step of work that blocks.
pub fn after(name: &str) {
    if let Some(sweep) = sweep() {
        pass(sweep, format!("after:{name}"));
    }
}

/// Runs a commit or an outside effect between its two crash points.
///
/// An `async fn` would hold `effect` twice. `join` polls in order, so `before` comes first.
pub fn around<T>(
    name: impl FnOnce() -> String,
    effect: impl Future<Output = T>,
) -> impl Future<Output = T> {
    let before = future::lazy(|_| {
        let sweep = sweep()?;
        let name = name();
        pass(sweep, format!("before:{name}"));
        Some(name)
    });
    future::join(before, effect).map(|(name, outcome)| {
        if let Some(name) = name {
            after(&name);
        }
        outcome
    })
}

fn pass(sweep: &Mutex<Sweep>, name: String) {
    let mut sweep = lock(sweep);
    let occurrence = sweep.passed.entry(name.clone()).or_default();
    *occurrence += 1;
    let point = format!("{name}#{occurrence}");
    if let Some(trace) = &mut sweep.trace {
        let _ = trace.write_all(format!("{point}\n").as_bytes());
    }
    if sweep.kill_at.as_ref() == Some(&point) {
        let _ = signal_hook::low_level::raise(signal_hook::consts::SIGKILL);
    }
    assert!(sweep.panic_at.as_ref() != Some(&name), "CURRIER_PANIC_AT is {name}");
}
