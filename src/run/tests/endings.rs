//! What ends a run: rounds, goals, the output schema, budgets and time.

use super::player::*;
use crate::data::payload::Payload;
use crate::run::*;

#[test]
fn the_round_limit_fails_after_five_and_a_redrive_grants_more() {
    let run = Run::with("").play(vec![call("read"); 5]);
    assert_eq!((run.ending(), run.dispatched.len()), ("max_iterations".into(), 5));
    let run = run.redrive().play([call("read"), say("A")]);
    assert_eq!((run.ending(), run.view(6).len()), ("completed: A".into(), 11));
}

#[test]
fn finalizing_asks_once_without_tools_and_says_that_the_rounds_ran_out() {
    for (closing, ending) in [
        (vec![say("So far.")], "max_iterations: So far."),
        (vec![cut("So "), say("far.")], "max_iterations: So far."),
        (vec![call("read")], "max_iterations"),
        (vec![reply(Finish::Refused, "No.", &[])], "refused"),
    ] {
        let run = Run::with("tool_rounds: 2\non_max_rounds: finalize")
            .play([call("read"), call("read")].into_iter().chain(closing));
        assert_eq!((&*run.ending(), run.offered(3).len(), run.dispatched.len()), (ending, 0, 2));
    }
}

#[test]
fn a_fragment_in_the_last_round_is_still_continued() {
    assert_eq!(
        Run::with("tool_rounds: 2").play([call("read"), cut("a"), say("b")]).ending(),
        "completed: ab"
    );
}

#[test]
fn an_open_goal_keeps_the_run_going_within_its_rounds() {
    let schema = "tool_rounds: 3\ngoal: {schema: {required: [done]}, message: Go on.}";
    let run = Run::with(schema).play([say("{}"), say(r#"{"done":1}"#)]);
    assert_eq!(
        (run.ending(), run.last_seen(2)),
        (r#"completed: {"done":1}"#.into(), "user: Go on.\n\"done\" is a required property".into())
    );
    assert_eq!(Run::with(schema).play(vec![say("{}"); 3]).ending(), "max_iterations");
    assert_eq!(Run::with(schema).play([say("{}"), Move::Fail]).ending(), "error");

    let mut run = Run::with("goal: {command: 'true'}");
    run.goal_verdicts = [Err("2 tests fail".into()), Ok(())].into();
    let run = run.play([say("A"), say("B")]);
    assert!(run.last_seen(2).ends_with("2 tests fail") && run.ending() == "completed: B");
}

#[test]
fn an_answer_gets_three_tries_to_fit_the_output_schema() {
    let keys = "output_schema: {type: object, properties: {n: {type: integer}}}";
    let run =
        Run::with(keys).play([say("Sure!"), say(r#"{"n":"x"}"#), say("```json\n{\"n\": 1}\n```")]);
    assert!(
        run.requests[0].system.contains("JSON Schema")
            && run.last_seen(2).contains("not JSON")
            && run.last_seen(3).contains("/n:")
    );
    assert_eq!(run.ending(), r#"completed: {"n": 1}"#);
    assert_eq!(
        Run::with(keys).play([say("a"), call("read"), say("b"), say("c")]).ending(),
        "invalid_output"
    );
}

#[test]
fn a_spent_budget_stops_the_run_before_it_spends_more() {
    for keys in ["budget: {tokens: 20}", "budget: {usd: 0.02}"] {
        let run = Run::with(keys).play([call("read"), call("pay")]);
        assert_eq!((run.ending(), run.dispatched.len()), ("budget_exceeded".into(), 1));
        let run = run.redrive().play([say("A")]);
        assert_eq!(
            (run.ending(), run.dispatched.len(), run.state().usage.tokens()),
            ("completed: A".into(), 2, 33)
        );
        assert_eq!(Run::with(keys).play([call("read"), say("A")]).ending(), "completed: A");
    }
}

#[test]
fn only_working_time_counts_toward_the_timeout() {
    let slow_call = [Move::Delay(6_000), call("read")];
    assert_eq!(
        Run::with("timeout: 10s").play([slow_call.clone(), slow_call.clone()].concat()).ending(),
        "timeout"
    );

    let mut retried = Run::with("timeout: 10s");
    retried.plan.max_attempts = 2;
    assert_eq!(
        retried.play([&slow_call[..], &slow_call, &[say("A")]].concat()).ending(),
        "completed: A"
    );

    let mut parked = Run::with("timeout: 10s")
        .tool(|_| Outcome::Unknown("lost".into()))
        .play([call("pay_or_park")]);
    parked.now += 86_400_000;
    parked.inject("Any news?");
    parked.record(Event::Resolved { index: 0 });
    assert_eq!(
        parked.tool(|_| Outcome::Done("ok".into())).play([say("A")]).ending(),
        "completed: A"
    );

    let mut crashed = Run::with("timeout: 10s");
    crashed.record(Event::Started { owner: "w".into(), alone: false });
    crashed.now += 86_400_000;
    assert_eq!(crashed.play([say("A")]).ending(), "completed: A");
}

#[test]
fn the_cache_key_changes_with_all_that_shapes_the_answer_and_nothing_else() {
    let key = |keys: &str, body: &str, hide: &str, customer: &str| {
        let mut state = Run::with("").state();
        let fields = [("customer".to_owned(), customer.into())].into_iter().collect();
        state.item.payload = Payload::Parsed(fields);
        cache_key(&plan(keys, body), &state, Some(hide), &[], "provider")
    };
    let usual = key("", "Hi.", "h", "Ada");
    assert_eq!(usual, key("", "Hi.", "h", "Bob"));
    for other in [
        key("temperature: 1", "Hi.", "h", "Ada"),
        key("skills: [kit]", "Hi.", "h", "Ada"),
        key("", "Ho.", "h", "Ada"),
        key("", "Hi.", "g", "Ada"),
    ] {
        assert_ne!(usual, other);
    }
    assert_ne!(key("", "{{customer}}", "h", "Ada"), key("", "{{customer}}", "h", "Bob"));
}

#[test]
fn max_attempts_bounds_failures_in_a_row() {
    let mut run = Run::with("tool_rounds: 9");
    run.plan.max_attempts = 2;
    let strays = [Move::Fail, call("read"), Move::Fail, call("read"), Move::Fail, say("A")];
    let run = run.play(strays);
    assert_eq!((run.ending(), run.state().attempts), ("completed: A".into(), 3));

    for failure in [Move::Fail, reply(Finish::Error, "Half", &[])] {
        let mut run = Run::with("");
        run.plan.max_attempts = 2;
        assert_eq!(run.play([call("read"), failure.clone(), failure]).ending(), "error");
    }
}

#[test]
fn one_fenced_block_counts_as_the_json_of_an_answer() {
    let json = r#"{"code":"```a```"}"#;
    for answer in [
        json.to_owned(),
        format!("```json\n{json}\n```"),
        format!("Here it is:\r\n\r\n```JSON\r\n{json}\r\n```\r\nAnything else?"),
        format!("```jsonc\n{json}\n```"),
        format!("Sure: ````\n{json}\n````"),
    ] {
        let run = Run::with("output_schema: {type: object}").play([say(&answer)]);
        assert_eq!(run.ending(), format!("completed: {json}"));
    }
    let two = say("Either\n```json\n{}\n```\nor\n```json\n{}\n```");
    assert_eq!(
        Run::with("output_schema: {type: object}").play(vec![two; 3]).ending(),
        "invalid_output"
    );
}
