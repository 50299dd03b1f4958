//! Which calls count as the same, and what a repeat does.

use super::player::*;
use crate::run::*;

const A: &str = r#"{"branch":"fix"}"#;
const B: &str = r#"{"branch":"main"}"#;

fn one_by_one(tool: &str, arguments: &[&str]) -> Vec<Move> {
    arguments.iter().map(|arguments| calls(&[(tool, arguments)])).chain([say("A")]).collect()
}

#[test]
fn an_idempotent_call_runs_again_after_another_write() {
    assert_eq!(Run::with("").play(one_by_one("put", &[A, B, A, A])).dispatched.len(), 3);
    for (between, dispatched) in [("pay", "put pay put"), ("read", "put read")] {
        let run = Run::with("").play([call("put"), call(between), call("put"), say("A")]);
        assert_eq!(run.dispatched.join(" "), dispatched);
    }
}

#[test]
fn an_idempotent_call_runs_again_after_a_write_that_may_have_happened() {
    for outcome in [Outcome::Unknown, Outcome::Failed] {
        let run = Run::with("")
            .tool(move |name| match name {
                "pay" => outcome("HTTP 504".into()),
                _ => Outcome::Done("ok".into()),
            })
            .play([call("put"), call("pay"), call("put"), say("A")]);
        assert_eq!(run.dispatched, ["put", "pay", "put"]);
    }
}

#[test]
fn a_message_frees_an_idempotent_call_but_no_once_call() {
    for (tool, dispatches) in [("put", 2), ("pay", 1)] {
        let moves = [Move::Inject("Again.".into()), call(tool), call(tool), say("A")];
        assert_eq!(Run::with("").play(moves).dispatched.len(), dispatches, "{tool}");
    }
}

#[test]
fn a_once_call_stays_bound_and_the_model_is_told_that_nothing_was_done() {
    let run = Run::with("").play(one_by_one("pay", &[A, B, A]));
    let told = run.last_seen(4);
    assert_eq!(run.dispatched.len(), 2);
    assert!(told.contains("Nothing was done this time") && !told.contains("pay ok"), "{told}");
}

#[test]
fn writes_that_count_on_a_skipped_call_wait_until_the_model_knows() {
    let plan = calls(&[("pay", A), ("pay", B), ("pay", A), ("read", "{}"), ("put", "{}")]);
    let run = Run::with("").play([plan, call("put"), say("A")]);
    assert_eq!(run.dispatched, ["pay", "pay", "read", "put"]);
    assert!(run.last_seen(2).contains("this one may depend on it"));

    let stutter = calls(&[("pay", A), ("pay", A), ("put", "{}")]);
    assert_eq!(Run::with("").play([stutter, say("A")]).dispatched, ["pay", "put"]);
}

#[test]
fn equal_numbers_are_one_call_and_long_ones_are_told_apart() {
    let equal = [r#"{"n":[900]}"#, r#"{"n":[900.0]}"#, r#"{"n":[9e2]}"#];
    assert_eq!(Run::with("").play(one_by_one("pay", &equal)).dispatched.len(), 1);
    let unanswered = Run::with("").tool(|_| Outcome::Unknown("no answer".into()));
    assert_eq!(unanswered.play(one_by_one("pay", &equal)).dispatched.len(), 1);

    let unequal = [r#"{"n":25000000000000000001}"#, r#"{"n":25000000000000000002}"#];
    assert_eq!(Run::with("").play(one_by_one("pay", &unequal)).dispatched.len(), 2);
}

#[test]
fn a_schema_judges_long_numbers_without_a_panic() {
    let run = Run::with("")
        .play(one_by_one("read", &[r#"{"n":25000000000000000001}"#, r#"{"n":1e9999}"#]));
    assert_eq!(run.last_seen(2), "tool: read ok");
    assert!(run.last_seen(3).contains("a number has over 1000 digits"));
}
