//! Runs each target on its seeds, on what fuzzing has found, and on some changes of both.

use std::path::{Path, PathBuf};

use super::mutation::Mutator;
use super::{Dice, TARGETS};

const CHANGES: usize = 8;

/// The files that `scripts/fuzz` starts from.
fn inputs(target: &str) -> Vec<PathBuf> {
    let files = |folder: &Path, ending: &'static str| {
        let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
        let paths = entries.map(walkdir::DirEntry::into_path);
        paths.filter(move |path| path.is_file() && path.to_string_lossy().ends_with(ending))
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut inputs: Vec<_> = files(&super::data(target), "").collect();
    match target {
        "agents" => inputs.extend(files(&root.join("config"), ".agent.md")),
        "harnesses" => inputs.extend(files(&root.join("tests/harness-samples"), "")),
        _ => {}
    }
    inputs
}

#[test]
fn each_target_passes_on_its_seeds_and_its_kept_findings() {
    for (name, target) in TARGETS {
        let inputs = inputs(name);
        let mutator = Mutator::of(name);
        let mut changed = 0;
        for path in &inputs {
            println!("{}", path.display());
            let input = std::fs::read(path).unwrap();
            target(&input);
            let mut dice = Dice::new(&input);
            let changes = (0..CHANGES).filter_map(|_| mutator.change(&input, &mut dice));
            for change in changes {
                target(&change);
                changed += 1;
            }
        }
        assert!(changed > 0, "{name} has no seed that the mutator can change");
    }
}
