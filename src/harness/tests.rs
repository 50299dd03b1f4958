//! The parsers, on streams that the real programs printed.

use proptest::prelude::*;

use super::reading::{Exit, Progress, Reading};
use crate::config::Runner;
use crate::run::{Fault, LaunchOutcome};

fn sample(runner: Runner, case: &str) -> String {
    let path = format!(
        "{}/tests/harness-samples/{}-{case}.jsonl",
        env!("CARGO_MANIFEST_DIR"),
        runner.as_str()
    );
    std::fs::read_to_string(path).unwrap()
}

fn read(runner: Runner, stream: &str) -> (Reading, Vec<Progress>) {
    let mut reading = Reading::default();
    let progress = stream.lines().flat_map(|line| reading.read(runner, line)).collect();
    (reading, progress)
}

fn fault(outcome: LaunchOutcome) -> Option<Fault> {
    if let LaunchOutcome::Failed(failure) = outcome { Some(failure.reason) } else { None }
}

const BOTH: [Runner; 2] = [Runner::Claude, Runner::Opencode];

#[test]
fn the_answer_is_the_final_message_and_usage_is_counted_once() {
    for (runner, (case, calls)) in
        BOTH.into_iter().flat_map(|runner| [(runner, ("ok", 1)), (runner, ("tool", 2))])
    {
        let (reading, progress) = read(runner, &sample(runner, case));
        assert_eq!(
            reading.outcome(&Exit::Code(0), false),
            LaunchOutcome::Answered("MOCK ANSWER".into())
        );
        let usage = reading.usage;
        assert_eq!(
            [usage.input_tokens, usage.cached_tokens, usage.output_tokens],
            [120 * calls, 20 * calls, 7 * calls]
        );
        assert!(matches!(progress[0], Progress::Conversation(_)));
        assert_eq!(reading.effects.len() as u64, calls - 1);
    }
}

#[test]
fn a_rate_limit_is_told_from_a_wrong_key() {
    for runner in BOTH {
        assert_eq!(
            read(runner, &sample(runner, "ratelimit")).0.outcome(&Exit::Code(1), false),
            LaunchOutcome::RateLimited
        );
        let (reading, progress) = read(runner, &sample(runner, "auth"));
        assert_eq!(fault(reading.outcome(&Exit::Code(1), false)), Some(Fault::Refused));
        assert_eq!(progress.len(), 1, "an error's text is not the model's");
        assert_ne!(reading.model.as_deref(), Some("<synthetic>"));
    }
}

#[test]
fn no_stream_that_was_cut_short_gives_an_answer() {
    for runner in BOTH {
        let whole = sample(runner, "tool");
        for end in
            (0..whole.trim_end().len()).step_by(37).filter(|end| whole.is_char_boundary(*end))
        {
            assert_eq!(
                fault(read(runner, &whole[..end]).0.outcome(&Exit::Code(0), false)),
                Some(Fault::Unparsable)
            );
        }
        assert_eq!(
            fault(read(runner, &whole).0.outcome(&Exit::Code(1), false)),
            Some(Fault::Failed)
        );
    }
}

#[test]
fn a_rate_limit_that_passed_is_none() {
    let retries: Vec<_> =
        sample(Runner::Claude, "ratelimit").lines().take(4).map(String::from).collect();
    let stream = retries.join("\n") + "\n" + &sample(Runner::Claude, "ok");
    assert!(matches!(
        read(Runner::Claude, &stream).0.outcome(&Exit::Code(0), false),
        LaunchOutcome::Answered(_)
    ));
}

proptest! {
    #![proptest_config(crate::system::seeded(64))]

    #[test]
    fn a_failure_never_quotes_the_harness(case in "auth|ratelimit|tool", marked in "[a-z_]{4,8}") {
        for runner in BOTH {
            let stream = sample(runner, &case).replace(&format!(":\"{}", &marked[..1]), ":\"LEAK");
            let outcome = read(runner, &stream).0.outcome(&Exit::Code(1), false);
            let shown = format!("{outcome:?}");
            prop_assert!(!shown.contains("LEAK"));
        }
    }
}
