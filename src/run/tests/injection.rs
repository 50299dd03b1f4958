//! Messages that arrive while a run is going.

use super::player::*;
use crate::run::*;

fn message(text: &str) -> Move {
    Move::Inject(text.into())
}

#[test]
fn a_message_waits_for_the_batch_to_finish() {
    let run = Run::with("").play([
        message("Also this."),
        calls(&[("read", "{}"), ("pay", "{}")]),
        say("A"),
    ]);
    assert_eq!(
        run.view(2)[1..],
        ["model: <read><pay>", "tool: read ok", "tool: pay ok", "user: Also this."]
    );
    assert_eq!(run.summary()["had_injections"], true);
}

#[test]
fn a_message_during_the_answer_gets_an_answer_of_its_own() {
    let run = Run::with("").play([message("And?"), say("A"), say("B")]);
    assert_eq!(
        (&run.view(2)[1..], run.ending()),
        (&["model: A".to_owned(), "user: And?".to_owned()][..], "completed: B".into())
    );
}

#[test]
fn waiting_messages_merge_in_order_with_the_user_message_before_them() {
    let mut run = Run::with("");
    for number in 1..=5 {
        run.inject(&number.to_string());
    }
    assert_eq!(run.play([say("A")]).view(1), ["user: The task.\n\n1\n\n2\n\n3\n\n4\n\n5"]);
}

#[test]
fn no_number_of_follow_ups_loses_one_or_uses_up_the_rounds() {
    let moves = (0..12).flat_map(|number| [message(&format!("Q{number}")), say("A")]);
    let run = Run::with("tool_rounds: 1").play(moves.chain([say("Last")]));
    assert_eq!(
        (run.view(13).iter().filter(|line| line.starts_with("user: Q")).count(), run.ending()),
        (12, "completed: Last".into())
    );
}

#[test]
fn a_message_does_not_split_an_answer_that_is_being_continued() {
    let run = Run::with("").play([message("And?"), cut("a"), say("b"), say("C")]);
    assert!(!run.last_seen(2).contains("And?"));
    assert_eq!((run.last_seen(3), run.ending()), ("user: And?".into(), "completed: C".into()));
}

#[test]
fn a_message_hides_no_failure_and_is_still_there_after_a_redrive() {
    let failing_tool =
        || Run::with("fail_on_tool_error: true").tool(|_| Outcome::Failed("no".into()));
    for (run, failure, ending) in
        [(Run::with(""), Move::Fail, "error"), (failing_tool(), call("read"), "tool_error")]
    {
        let run = run.play([message("Hello?"), failure]);
        assert_eq!(run.ending(), ending);
        let run = run.tool(|_| Outcome::Done("ok".into())).redrive().play([say("A")]);
        assert_eq!(
            (run.view(2).concat().matches("Hello?").count(), run.ending()),
            (1, "completed: A".into())
        );
    }
}

#[test]
fn a_message_at_a_blank_reply_is_answered() {
    let run = Run::with("").play([say(""), message("Hello?"), say(""), say("A")]);
    assert!(run.last_seen(3).ends_with("Hello?") && !run.offered(3).is_empty());
}

#[test]
fn a_message_outlives_clear() {
    let run = Run::new(plan("", "S.\n---\nOne.\n---\nclear: true\nTwo."), "In.").play([
        message("Mind this."),
        call("read"),
        say("1"),
        say("2"),
    ]);
    assert_eq!(run.view(3), ["user: Mind this.\n\nTwo."]);
}

#[test]
fn a_later_run_continues_the_transcript_even_of_one_that_died_in_a_batch() {
    let earlier = Run::with("").tool(|name| {
        if name == "read" { Outcome::Done("found".into()) } else { Outcome::Unknown("lost".into()) }
    });
    let earlier = earlier.play([calls(&[("read", "{}"), ("pay_or_fail", "{}"), ("put", "{}")])]);
    let mut later = Run::with("");
    later.record(Event::InputRead(paging::Passage::whole("What happened?")));
    later.record(Event::TurnOpened(Opening::default()));
    let mut state = later.state();
    state.remember(earlier.state());
    later.requests.push(request(&later.plan, &state).unwrap());
    let view = later.view(1);
    assert_eq!(
        [&view[0], &view[2], &view[5]],
        ["user: The task.", "tool: found", "user: What happened?"]
    );
    assert!(view[3].contains("outcome is unknown"));
    assert!(view[4].contains("was not sent"));
}

#[test]
fn a_blank_message_still_gives_the_model_the_word() {
    let run = Run::with("").play([message(" "), say("A"), say("B")]);
    assert_eq!(run.last_seen(2), "user: (The input is empty.)");
}
