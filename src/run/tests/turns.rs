//! Turns: scope, required tools, variables, `clear` and the three switches.

use super::player::*;
use crate::run::*;

fn turns(keys: &str, body: &str) -> Run {
    Run::new(plan(&format!("skills: [kit]\n{keys}"), body), "The input.")
}

#[test]
fn a_turns_scope_replaces_the_agents_for_that_turn_alone() {
    let body =
        "System.\n---\nskills: [mail]\ntools: [read]\nOne.\n---\ntools: []\nTwo.\n---\nThree.";
    let run = turns("", body).play([call("pay"), say("1"), say("2"), call("send"), say("3")]);
    assert_eq!(
        (run.offered(1), run.offered(3).len(), run.offered(4).len()),
        (vec!["send", "read"], 0, 7)
    );
    let systems = [0, 2, 3].map(|request| &*run.requests[request].system);
    assert_eq!(systems, ["System.\n\nMind your manners.", "System.", "System.\n\nUse the kit."]);
    assert_eq!(
        (run.view(1), run.dispatched.len(), run.ending()),
        (vec!["user: The input.\n\nOne.".to_owned()], 0, "completed: 3".into())
    );
}

#[test]
fn text_is_refused_until_a_required_tool_is_dispatched() {
    let required = |keys| turns(keys, "System.\n---\nrequire_tool: [pay, send]\nGo.");
    let run = required("").tool(|_| Outcome::Failed("no".into())).play([
        say("A"),
        call("send"),
        say("B"),
        call("pay"),
        say("C"),
    ]);
    assert!(run.last_seen(2).ends_with("First call one of these tools: pay."));
    assert_eq!(
        (run.ending(), &run.requests[3].required_tools, run.requests[4].required_tools.len()),
        ("completed: C".into(), &vec!["pay".to_owned()], 0)
    );
    for keys in ["tool_rounds: 2", "tool_rounds: 2\non_max_rounds: finalize"] {
        assert_eq!(required(keys).play([say("A"), call("read")]).ending(), "required_tool_missing");
    }
}

#[test]
fn a_required_paging_tool_with_nothing_to_page_fails_before_any_model_call() {
    let run = turns("", "System.\n---\nrequire_tool: [hide_search]\nGo.").play([]);
    assert_eq!(run.ending(), "required_tool_missing");
}

#[test]
fn extracted_variables_outlive_clear_and_values_are_never_expanded() {
    let body = "{{agent_name}} {{tags}} {{schedule}} {{now}}\n---\nFind {{customer}}.\n---\nclear: true\nFile {{.account}}.";
    let run = turns("tags: [x, y]\nschedule: once", body)
        .tool(|_| Outcome::Done("name: Ada\r\naccount: a7\r\n".into()))
        .play([call("read"), say("1"), say("2")]);
    assert!(run.requests[2].system.starts_with("a x,y once 2023-11-14 22:13:20"));
    assert_eq!(
        [run.view(1), run.view(3)],
        [["user: The input.\n\nFind {{tags}}."], ["user: File a7."]]
    );
}

#[test]
fn an_undefined_variable_is_a_template_error_that_a_redrive_can_mend() {
    let mut run = turns("", "Old.\n---\nOne.\n---\n{{account}}").play([say("1")]);
    assert!(
        run.ending() == "template_error"
            && run.summary()["detail"]
                .as_str()
                .unwrap()
                .contains("turn 2 of the agent a, `account` is not defined")
    );
    run.plan = plan("", "New.\n---\nOne.\n---\nTwo.");
    let run = run.redrive().play([say("2")]);
    assert_eq!(
        (&*run.requests[1].system, run.view(2).len(), run.last_seen(2)),
        ("New.", 3, "user: Two.".into())
    );
}

#[test]
fn the_first_and_last_turns_can_be_left_without_tools() {
    let offered = |keys| {
        let run = turns(keys, "S.\n---\nOne.\n---\nTwo.\n---\nThree.").play([
            call("pay"),
            say("1"),
            say("2"),
            say("3"),
        ]);
        ([2, 3, 4].map(|request| !run.offered(request).is_empty()), run.dispatched.len())
    };
    assert_eq!(offered("no_tools_for_first_turn: true"), ([false, true, true], 0));
    assert_eq!(offered("no_tools_for_last_turn: true"), ([true, true, false], 1));
}

#[test]
fn each_turn_has_its_own_rounds() {
    let run = turns("tool_rounds: 2", "S.\n---\nOne.\n---\nTwo.").play([
        call("read"),
        say("1"),
        call("read"),
        say("2"),
    ]);
    assert_eq!(run.ending(), "completed: 2");
}

#[test]
fn a_variable_that_a_later_turn_lacks_is_found_before_any_model_call() {
    assert_eq!(turns("", "S.\n---\nOne.\n---\n{{who}}").play([]).ending(), "template_error");
}
