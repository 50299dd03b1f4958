//! Paging, reflection, and keeping a whole run within its window.

use super::player::*;
use crate::run::*;

const SMALL_WINDOW: &str = "context_window: 4000\nmax_output_tokens: 1000\ntool_rounds: 40";

fn large_results(bytes: usize) -> impl FnMut(&str) -> Outcome {
    let mut number = 0;
    move |_| {
        number += 1;
        Outcome::Done(format!("result {number} {}", "r".repeat(bytes)))
    }
}

fn paged(keys: &str, body: &str) -> Run {
    let mut plan = plan(keys, body);
    plan.page_size_bytes = Some(16);
    Run::new(plan, "the first page..the second page.the third")
}

fn page(tool: &str, hide: &str, number: &str) -> Move {
    calls(&[(tool, &format!(r#"{{"hide_id":"{hide}","page":{number},"current_page":{number}}}"#))])
}

#[test]
fn an_input_that_fits_is_sent_whole_and_one_that_does_not_is_paged() {
    let first_request =
        |bytes| Run::new(plan(SMALL_WINDOW, "S.\n---\nGo."), &"x".repeat(bytes)).play([say("A")]);
    let whole = first_request(8900);
    let too_large = first_request(9100);
    assert!(whole.offered(1).is_empty() && whole.last_seen(1).starts_with("user: xxx"));
    assert!(too_large.last_seen(1).starts_with("user: [HIDE id=input page=1/5 bytes=2250]"));
    assert_eq!(too_large.offered(1), ["hide_next", "hide_jump", "hide_search"]);
}

#[test]
fn a_bad_page_number_is_an_error_result() {
    for (tool, number, expected) in [
        ("hide_next", "1", "the second page."),
        ("hide_jump", "\"3\"", "the third\n[END page 3/3]"),
        ("hide_next", "3", "error: there is no page 4; the pages are 1 to 3"),
        ("hide_jump", "0", "error: there is no page 0"),
        ("hide_jump", "-1", "error: there is no page -1"),
        ("hide_jump", "1.5", "error: `page` must be a whole number"),
    ] {
        let run =
            paged("", "S.\n---\ntools: []\nGo.").play([page(tool, "input", number), say("A")]);
        assert!(run.last_seen(2).contains(expected), "{}", run.last_seen(2));
    }
}

#[test]
fn text_can_be_forced_after_a_page() {
    let both = calls(&[("hide_jump", r#"{"page":2}"#), ("read", "{}")]);
    let run = paged("skills: [kit]\nforce_text_after_hide: true", "S.\n---\nGo.\n---\nMore.")
        .play([both, call("read"), say("1"), say("2")]);
    assert_eq!(
        [1, 2, 3, 4].map(|request| run.offered(request).is_empty()),
        [false, true, true, false]
    );
    assert_eq!(run.dispatched, ["hide_jump+read"]);
}

#[test]
fn reflection_reads_every_page_and_keeps_only_the_notes() {
    let next = || page("hide_next", "wrong", "7");
    let run = paged("", "System.").play([
        say("n1"),
        next(),
        say("n2"),
        say("Skipping."),
        next(),
        say("n3"),
        say("A"),
    ]);
    assert_eq!(
        [1, 2, 3, 7].map(|request| run.offered(request).join(",")),
        ["", "hide_next", "", ""]
    );
    assert!(
        run.last_seen(3).contains("the second page.") && run.last_seen(6).contains("the third")
    );
    let last = run.view(7);
    assert!((1..=3).all(|page| last[0].contains(&format!("page {page} of the input:\nn{page}"))));
    assert!(!last.concat().contains("HIDE") && run.requests[0].system.contains("page by page"));
    assert_eq!((&*run.requests[6].system, run.ending()), ("System.", "completed: A".into()));
}

#[test]
fn reflection_never_succeeds_with_pages_unread() {
    for keys in ["tool_rounds: 2", "tool_rounds: 2\non_max_rounds: finalize"] {
        assert_eq!(
            paged(keys, "S.").play([say("n1"), say("Enough."), say("Really.")]).ending(),
            "required_tool_missing"
        );
    }
}

#[test]
fn a_large_result_of_any_tool_is_paged() {
    let run = Run::with("max_tool_result_chars: 100")
        .tool(large_results(250))
        .play([call("pay"), say("A")]);
    let shown = run.last_seen(2);
    assert!(
        shown.contains("page=1/3 bytes=100]") && run.offered(2).contains(&"hide_next"),
        "{shown}"
    );
    let id = shown.split([' ', '=']).nth(3).unwrap();
    let run = Run::with("max_tool_result_chars: 100").tool(large_results(250)).play([
        call("pay"),
        page("hide_jump", id, "3"),
        say("A"),
    ]);
    assert!(run.last_seen(3).contains("page=3/3 bytes=59]"));
}

#[test]
fn a_long_task_stays_in_its_window_with_the_task_messages_and_newest_result_in_view() {
    let moves = [
        vec![call("read"); 10],
        vec![Move::Inject("Mind this.".into())],
        vec![call("read"); 25],
        vec![say("A")],
    ];
    let run = Run::with(SMALL_WINDOW).tool(large_results(1500)).play(moves.concat());
    assert!(run.requests.iter().all(|request| request.input_tokens <= 3000));
    let last = run.view(36).concat();
    assert!(
        ["The task.", "Mind this.", "result 35 rrr"].iter().all(|kept| last.contains(kept))
            && !last.contains("result 1 rrr")
    );
}

#[test]
fn a_compacted_result_can_be_paged_back() {
    let moves = [vec![call("read"); 6], vec![page("hide_jump", "result-same", "1"), say("A")]];
    let run = Run::with(SMALL_WINDOW).tool(large_results(1500)).play(moves.concat());
    assert!(
        run.view(7)[2].contains("call hide_jump with hide_id=result-same")
            && run.offered(7).contains(&"hide_jump")
    );
    assert!(run.last_seen(8).contains("result 1 rrr"));
}

#[test]
fn the_closing_request_is_governed_too() {
    let keys =
        "context_window: 4000\nmax_output_tokens: 1000\ntool_rounds: 12\non_max_rounds: finalize";
    let run = Run::with(keys)
        .tool(large_results(1500))
        .play([vec![call("read"); 12], vec![say("A")]].concat());
    assert!(run.requests[12].is_final && run.requests[12].input_tokens <= 3000);
}

#[test]
fn an_overflow_shrinks_the_view_and_costs_no_attempt() {
    let run = Run::with("").tool(large_results(6000)).play([
        call("read"),
        call("read"),
        Move::Overflow(None),
        say("A"),
    ]);
    assert!(run.requests[3].input_tokens * 10 <= run.requests[2].input_tokens * 7);
    assert_eq!((run.ending(), run.state().attempts), ("completed: A".into(), 0));
}

#[test]
fn an_overflow_on_the_first_call_pages_the_input_for_the_real_window() {
    let run = Run::new(plan("", "S.\n---\nGo."), &"x".repeat(30_000))
        .play([Move::Overflow(Some(2048)), say("A")]);
    assert!(
        run.last_seen(2).starts_with("user: [HIDE")
            && run.requests[1].input_tokens as u32 + run.requests[1].max_tokens <= 2048
    );
}

#[test]
fn what_cannot_fit_ends_with_a_clear_reason() {
    let endless = Run::new(plan("", "S."), "Short.").play(vec![Move::Overflow(None); 7]);
    let huge_prompt = Run::new(plan(SMALL_WINDOW, &"s".repeat(12_000)), "Short.").play([]);
    assert_eq!([endless.ending(), huge_prompt.ending()], ["too_large", "too_large"]);
    assert!(huge_prompt.summary()["detail"].as_str().unwrap().contains("context_window"));
}

#[test]
fn reflection_fails_rather_than_answer_from_some_of_its_notes() {
    let notes = || say(&"n".repeat(5000));
    let run = paged(SMALL_WINDOW, "S.").play([notes(), page("hide_next", "input", "1"), notes()]);
    assert_eq!(run.ending(), "too_large");
}

/// The `hide_id` and page that the last note in `text` points to.
fn noted(text: &str) -> (String, String) {
    let (_, pointer) = text.rsplit_once("hide_id=").unwrap();
    let (hide_id, rest) = pointer.split_once(" and page=").unwrap();
    (hide_id.into(), rest.split('.').next().unwrap().into())
}

#[test]
fn long_arguments_of_a_call_that_has_run_give_way_to_the_input_and_can_be_paged_back() {
    let input = format!("{} The end.", "i".repeat(56_000));
    let pay = calls(&[("pay", &format!(r#"{{"memo":"{}"}}"#, "m".repeat(18_000)))]);
    let start = || Run::new(plan("skills: [kit]", "S."), &input);

    let run = start().play([pay.clone(), say("A")]);

    assert_eq!((run.ending(), &*run.last_seen(2)), ("completed: A".into(), "tool: pay ok"));
    assert_eq!(run.view(2)[0], format!("user: {input}"));
    let Message::Assistant(reply) = &run.requests[1].messages[1] else { panic!("no reply") };
    assert!(reply.calls[0].parsed_arguments().is_ok());
    let (hide_id, number) = noted(&reply.calls[0].arguments);
    let run = start().play([pay, page("hide_jump", &hide_id, &number), say("A")]);
    assert!(run.last_seen(3).contains(&format!(r#"{{"memo":"{}"}}"#, "m".repeat(18_000))));
}

#[test]
fn old_follow_ups_give_way_to_the_newest_and_can_be_paged_back() {
    let message = |number| format!("start {number} {} end {number}", "m".repeat(2000));
    let follow_ups = (1..=6).flat_map(|number| [Move::Inject(message(number)), call("read")]);
    let moves = || follow_ups.clone();

    let run = Run::with(SMALL_WINDOW).play(moves().chain([say("A")]));

    let last = run.view(7).concat();
    assert!(run.requests.iter().all(|request| request.input_tokens <= 3000));
    assert!(last.contains("The task.") && last.contains(&message(6)) && !last.contains("end 1"));
    let (hide_id, number) = noted(&run.view(7)[0][..300]);
    let run = Run::with(SMALL_WINDOW)
        .play(moves().chain([page("hide_jump", &hide_id, &number), say("A")]));
    assert!(run.last_seen(8).contains(&message(1)), "{}", run.last_seen(8));
}

#[test]
fn the_input_gives_way_to_a_page_and_its_note_points_to_where_it_was_cut() {
    let input = format!("{} The end.", "i".repeat(5800));
    let start = || {
        let keys = format!("skills: [kit]\n{SMALL_WINDOW}");
        Run::new(plan(&keys, "S."), &input).tool(large_results(2200))
    };
    let to_the_page = [call("read"), page("hide_jump", "result-same", "1")];

    let run = start().play(to_the_page.clone().into_iter().chain([say("A")]));

    assert!(run.last_seen(3).ends_with("r\n[END page 1/1]"), "{}", run.last_seen(3));
    let (hide_id, number) = noted(&run.view(3)[0]);
    let run = start()
        .play(to_the_page.into_iter().chain([page("hide_jump", &hide_id, &number), say("A")]));
    assert!(run.last_seen(4).contains("The end."), "{}", run.last_seen(4));
}

#[test]
fn very_many_short_follow_ups_can_be_read_in_the_transcript() {
    let follow_ups =
        (1..=200).map(|number| Move::Inject(format!("Follow-up {number} {}.", "f".repeat(40))));
    let reading = [call("pay"), page("hide_jump", "transcript", "1"), say("A")];

    let run = Run::with(SMALL_WINDOW).play(follow_ups.chain(reading));

    let view = run.view(2).concat();
    assert!(
        ["The task.", "hide_id=transcript", "pay ok", "Follow-up 200 "]
            .iter()
            .all(|kept| view.contains(kept))
    );
    assert!(!view.contains("Follow-up 1 ") && run.last_seen(3).contains("Follow-up 1 "));
}

#[test]
fn long_reasoning_gives_way_to_the_task_and_to_the_call_that_was_made() {
    for system_bytes in [10, 6000] {
        let Move::Reply(pay) = call("pay") else { panic!("no reply") };
        let pay = Move::Reply(Reply { reasoning: "t".repeat(9000), ..pay });
        let plan = plan(&format!("skills: [kit]\n{SMALL_WINDOW}"), &"s".repeat(system_bytes));

        let run = Run::new(plan, "The task.").play([pay, say("A")]);

        assert_eq!(run.view(2), ["user: The task.", "model: <pay>", "tool: pay ok"]);
    }
}

#[test]
fn a_run_whose_first_request_fitted_goes_on_however_little_its_system_prompt_leaves() {
    let pay = calls(&[("pay", &format!(r#"{{"memo":"{}"}}"#, "m".repeat(1500)))]);
    for system_bytes in [7000, 7500, 7700] {
        let plan = plan(&format!("skills: [kit]\n{SMALL_WINDOW}"), &"s".repeat(system_bytes));

        let run = Run::new(plan, "The task.").play([pay.clone(), say("A")]);

        assert_eq!(run.view(2), ["user: The task.", "model: <pay>", "tool: pay ok"]);
        assert!(run.requests[1].input_tokens + run.requests[1].max_tokens as usize <= 4000);
    }
}
