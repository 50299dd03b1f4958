//! The fuzz target for what a harness prints.

use super::{Dice, stored};
use crate::config::Runner;
use crate::harness::Progress;
use crate::harness::internals::{Exit, Reading, read_opencode_ending};
use crate::run::{LaunchOutcome, LaunchReport};

pub fn events(bytes: &[u8]) {
    let printed = String::from_utf8_lossy(bytes);
    let mut dice = Dice::new(bytes);
    for runner in [Runner::Claude, Runner::Opencode] {
        let mut reading = Reading::default();
        let progress: Vec<_> =
            printed.lines().flat_map(|line| reading.read(runner, line)).collect();
        check_progress(&reading, &progress);
        let lines = printed.lines().filter(|line| !line.trim().is_empty()).count();
        assert_eq!(reading.events + reading.stray_lines, lines, "a line went uncounted");
        if runner == Runner::Opencode {
            read_opencode_ending(&mut reading, &printed, dice.below(2) == 0, dice.below(2) == 0);
        }
        for exit in [Exit::Code(0), Exit::Code(1), Exit::Stopped("it was stopped".into())] {
            let outcome = reading.outcome(&exit, dice.below(2) == 0);
            match &outcome {
                LaunchOutcome::Answered(_) => assert!(matches!(exit, Exit::Code(0))),
                LaunchOutcome::Failed(failure) => {
                    assert!(
                        failure.detail.starts_with(['a', 'i', 't']) && failure.detail.len() < 60
                    )
                }
                _ => {}
            }
            let model = reading.model.clone();
            let effects = reading.effects.clone();
            let usage = reading.usage;
            assert!(usage.cost_usd >= 0.0 && usage.cached_tokens <= usage.input_tokens);
            stored(&LaunchReport { runner, outcome, model, usage, effects, transcript: None });
        }
    }
}

/// A conversation's id reaches a command line, and a tool's name a prompt and the logs.
fn check_progress(reading: &Reading, progress: &[Progress]) {
    let is_tame = |name: &str| {
        (1..=128).contains(&name.len()) && !name.contains(|c: char| c.is_control() || c == '/')
    };
    let mut conversations = Vec::new();
    for progress in progress {
        match progress {
            Progress::Conversation(id) => conversations.push(id),
            Progress::Tool { name, changes_things, .. } => {
                assert!(is_tame(name) && reading.effects.contains(name) == *changes_things)
            }
            Progress::Text(_) => {}
        }
    }
    assert_eq!(conversations, Vec::from_iter(&reading.conversation));
    assert!(conversations.iter().all(|id| is_tame(id) && !id.contains(' ')));
}
