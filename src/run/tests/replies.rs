//! Poor replies: blank, cut off, refused, or with calls that must not run.

use super::player::*;
use crate::run::*;

#[test]
fn each_sequence_of_replies_has_its_ending() {
    let with_call = |finish, text| reply(finish, text, &[("pay", "{}")]);
    let malformed = || reply(Finish::Malformed, "", &[]);
    let table = [
        (
            "a malformed generation is retried",
            vec![malformed(), malformed(), say("A")],
            "completed: A",
            0,
        ),
        ("but only twice", vec![malformed(); 3], "error", 0),
        ("calls under a refusal with text", vec![with_call(Finish::Refused, "No.")], "refused", 0),
        ("a blank refusal is not retried", vec![reply(Finish::Refused, "", &[])], "refused", 0),
        ("calls under an error", vec![with_call(Finish::Error, "")], "error", 0),
        (
            "calls under an unknown reason",
            vec![with_call(Finish::Other("eos".into()), "Done.")],
            "error",
            0,
        ),
        (
            "text under an unknown reason",
            vec![reply(Finish::Other("eos".into()), "Done.", &[])],
            "completed: Done.",
            0,
        ),
        ("two blanks, then an answer", vec![say(""), say(" \n"), say("A")], "completed: A", 0),
        ("three blanks", vec![say(""), say(""), say("")], "empty_final_response", 0),
        (
            "calls in a finalization are ignored",
            vec![say(""), say(""), with_call(Finish::Stop, "A")],
            "completed: A",
            0,
        ),
        (
            "a blank in the middle of tool work",
            vec![call("read"), say(""), call("pay"), say("A")],
            "completed: A",
            2,
        ),
        (
            "a tool round clears the blanks",
            vec![say(""), call("read"), say(""), say(""), say("A")],
            "completed: A",
            1,
        ),
        (
            "fragments join with their edges",
            vec![cut("a "), cut("b\n"), say(" c")],
            "completed: a b\n c",
            0,
        ),
        (
            "still cut after three continuations",
            vec![cut("a"), cut("b"), cut("c"), cut("d")],
            "truncated",
            0,
        ),
        ("a blank cut reply is retried", vec![cut(""), say("A")], "completed: A", 0),
        ("but only once", vec![cut(""), cut("")], "truncated", 0),
        (
            "a tool round abandons a fragment",
            vec![cut("a"), call("read"), say("B")],
            "completed: B",
            1,
        ),
        (
            "a cut call does not run",
            vec![with_call(Finish::Length, ""), say("A")],
            "completed: A",
            0,
        ),
        (
            "only nameless calls count as a blank",
            vec![call(""), call(""), say("A")],
            "completed: A",
            0,
        ),
        (
            "named calls run beside nameless ones",
            vec![calls(&[("", "{}"), ("pay", "{}")]), say("A")],
            "completed: A",
            1,
        ),
    ];
    for (case, moves, ending, dispatches) in table {
        let replies = moves.len() as u64;
        let run = Run::with("").play(moves);
        assert_eq!((&*run.ending(), run.dispatched.len()), (ending, dispatches), "{case}");
        assert_eq!(run.state().usage.input_tokens, 10 * replies, "every reply is counted: {case}");
    }
}

#[test]
fn a_blank_is_asked_again_unchanged_and_then_without_tools() {
    let run = Run::with("").play([say(""), say(""), say("A")]);
    assert_eq!((run.view(1), run.offered(1)), (run.view(2), run.offered(2)));
    assert!(run.offered(3).is_empty() && run.last_seen(3).contains("final answer"));
}

#[test]
fn a_continuation_keeps_each_fragment_and_quotes_the_last() {
    let run = Run::with("").play([cut("one"), cut("two"), say("three")]);
    let view = run.view(3);
    assert_eq!([&view[1], &view[3]], ["model: one", "model: two"]);
    assert!(view[4].ends_with("It ended: two"));
}

#[test]
fn a_blank_cut_reply_gets_twice_the_tokens_up_to_the_window() {
    let allowances = |keys| {
        let run = Run::new(plan(keys, ""), &"x".repeat(300)).play([cut(""), say("A")]);
        (run.requests[0].max_tokens, run.requests[1].max_tokens)
    };
    assert_eq!(allowances("max_output_tokens: 100"), (100, 200));
    // The server counts the prompt as 10 tokens.
    assert_eq!(allowances("max_output_tokens: 700\ncontext_window: 1000"), (700, 990));
}

#[test]
fn a_cut_call_is_asked_for_again_not_continued_as_prose() {
    let run = Run::with("").play([
        reply(Finish::Length, "", &[("pay", "{\"to\":")]),
        call("pay"),
        say("A"),
    ]);
    assert!(run.last_seen(2).contains("tool call was cut off"));
    assert_eq!(run.requests[1].max_tokens, 2 * run.requests[0].max_tokens);
}

#[test]
fn nameless_calls_never_reach_the_history() {
    let run = Run::with("").play([calls(&[("", "{}"), ("pay", "{}")]), say("A")]);
    assert_eq!(run.view(2)[1..], ["model: <pay>", "tool: pay ok"]);
}

#[test]
fn a_call_that_reached_the_token_limit_is_not_run_even_if_it_parses() {
    let cut_call =
        Call { name: "pay".into(), arguments: "{}".into(), is_cut: true, ..Call::default() };
    let run = Run::with("")
        .play([Move::Reply(Reply { calls: vec![cut_call], ..Reply::default() }), say("A")]);
    assert!(run.dispatched.is_empty() && run.last_seen(2).contains("the token limit cut them off"));
    assert_eq!(run.requests[1].max_tokens, 2 * run.requests[0].max_tokens);
}

#[test]
fn an_unavailable_provider_costs_neither_an_attempt_nor_time() {
    let run = Run::with("timeout: 10s").play([Move::Delay(600_000), Move::Unavailable, say("A")]);
    assert_eq!((run.ending(), run.state().attempts), ("completed: A".into(), 0));
}

#[test]
fn a_provider_error_is_shown_to_people_and_never_to_the_model() {
    let mut run = Run::with("");
    run.plan.max_attempts = 2;
    let run = run.play([call("pay"), Move::Fail, Move::Fail]);
    assert_eq!((run.view(2), &run.dispatched), (run.view(3), &vec!["pay".to_owned()]));
    let record = run.summary();
    assert_eq!(
        (&record["detail"], &record["attempts"]),
        (&"the provider said no".into(), &2.into())
    );
    assert_eq!(
        (&record["tools_used"][0], &record["usage"]["input_tokens"]),
        (&"pay".into(), &10.into())
    );
}

#[test]
fn a_refused_reply_is_in_the_record_and_a_redrive_asks_again() {
    let run = Run::with("").play([reply(Finish::Refused, "I cannot.", &[])]);
    assert_eq!(
        (&run.summary()["final_text"], &run.summary()["output"]),
        (&"I cannot.".into(), &serde_json::Value::Null)
    );
    let run = run.redrive().play([say("A")]);
    assert_eq!((run.ending(), run.view(2)), ("completed: A".into(), run.view(1)));
}

#[test]
fn a_retry_with_more_tokens_takes_its_room_from_the_prompt_as_the_server_counted_it() {
    let keys = "context_window: 32768\nmax_output_tokens: 8000";
    let blank = |input_tokens: u64, estimated: bool| {
        let usage = Usage { input_tokens, estimated, ..Usage::default() };
        Move::Reply(Reply { finish: Finish::Length, usage, ..Reply::default() })
    };
    let asked_after = |blank: Move| Run::with(keys).play([blank, say("A")]).requests[1].max_tokens;

    assert_eq!(asked_after(blank(20_000, false)), 12_768);
    assert_eq!(asked_after(blank(20_000, true)), 16_000);
    let full = Run::with(keys).play([blank(24_768, false)]);
    assert_eq!(full.state().failure.unwrap().reason, Reason::Truncated);
}

#[test]
fn only_a_whole_answer_is_held_to_the_schema() {
    let keys = "skills: [kit]\noutput_schema: {type: array}";
    let turns = "System.\n---\nFirst.\n---\nrequire_tool: [read]\nSecond.";
    let run = Run::new(plan(keys, turns), "The task.").play([
        say("Done."),
        call("read"),
        cut("[1,"),
        say("2"),
        reply(Finish::Malformed, "", &[]),
        say("[1,2]"),
    ]);

    let held: Vec<_> = run.requests.iter().map(|request| request.output_schema.is_some()).collect();
    assert_eq!(held, [false, false, true, false, true, false]);
    assert!(run.requests[4].is_correction && !run.requests[2].is_correction);
}

#[test]
fn an_empty_reply_is_asked_for_again_without_the_schema() {
    let keys = "output_schema: {type: array}";
    for empty in [say(" "), cut("\n\n"), reply(Finish::Error, "", &[])] {
        let run = Run::with(keys).play([empty, say("[1]")]);

        assert_eq!(run.ending(), "completed: [1]");
        assert!(run.requests[0].output_schema.is_some() && run.requests[1].output_schema.is_none());
    }

    let closing = Run::with(&format!("{keys}\ntool_rounds: 1\non_max_rounds: finalize"));
    let run = closing.play([call("read"), say(""), say("[1]")]);
    assert!(run.requests[1].is_final && run.requests[2].output_schema.is_none());
    assert!(run.ending().ends_with("[1]"), "{}", run.ending());
}
