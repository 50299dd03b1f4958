//! The functions that libFuzzer calls. `scripts/fuzz` links them to it, and sets the variables.
#![expect(unsafe_code, reason = "libFuzzer's interface is C")]

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::LazyLock;

use super::mutation::Mutator;
use super::{Dice, TARGETS, Target};

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, room: usize) -> usize;
}

struct Campaign {
    target: Target,
    mutator: Mutator,
    /// Has the input being tried, since a stack overflow leaves no chance to save it.
    current: File,
}

static CAMPAIGN: LazyLock<Campaign> = LazyLock::new(|| {
    let variable = |name| std::env::var(name).expect("scripts/fuzz sets it");
    let name = variable("FUZZ_TARGET");
    let folder = PathBuf::from(variable("FUZZ_FOLDER"));
    let (_, target) = TARGETS.into_iter().find(|(known, _)| *known == name).expect("a target");
    let current = File::create(folder.join("current")).expect("the folder can be written to");
    keep_panics_in(folder);
    Campaign { target, mutator: Mutator::of(&name), current }
});

/// Keeps the first input to panic at each place, so that one shallow fault hides no other.
fn keep_panics_in(folder: PathBuf) {
    std::panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let name =
            format!("findings/panic-{}", crate::data::text::tail(&place, 80).replace('/', "-"));
        if !folder.join(&name).exists() {
            eprintln!("{name}: {}", crate::data::text::head(&panic.to_string(), 2000));
            drop(std::fs::copy(folder.join("current"), folder.join(name)));
        }
    }));
}

/// # Safety
/// `data` points to `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    let Campaign { target, current, .. } = &*CAMPAIGN;
    let saved = current.write_all_at(input, 0).and_then(|()| current.set_len(size as u64));
    saved.expect("the input can be saved");
    drop(std::panic::catch_unwind(|| target(input)));
    0
}

/// # Safety
/// `data` points to `size` bytes, and has room for `room`.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    size: usize,
    room: usize,
    seed: u32,
) -> usize {
    let mut dice = Dice::new(&seed.to_le_bytes());
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    let changed = (dice.below(3) > 0).then(|| CAMPAIGN.mutator.change(input, &mut dice));
    match changed.flatten().filter(|changed| changed.len() <= room) {
        Some(changed) => {
            unsafe { data.copy_from_nonoverlapping(changed.as_ptr(), changed.len()) };
            changed.len()
        }
        None => unsafe { LLVMFuzzerMutate(data, size, room) },
    }
}
