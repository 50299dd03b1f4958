//! Everything that currier itself says to a model.

use super::event::Failure;
use crate::data::file::File;
use crate::data::text;
use crate::system::clock::{self, Millis};

pub const PROBE: &str = "Say OK.";
pub const EMPTY_INPUT: &str = "(The input is empty.)";
pub const EMPTY_RESULT: &str = "(The tool returned no output.)";
pub const LOST_RESULT: &str =
    "error: no result was recorded for this call, so its outcome is unknown.";
pub const SNIPPED: &str = "[Earlier messages were left out to fit the context window.]";
pub const ANSWER_NOW: &str = "Your last replies were empty. Give your final answer now, as text.";
pub const GO_ON: &str = "Go on.";
pub const OUT_OF_ROUNDS: &str = "You have no tool rounds left. Give your final answer now, and say plainly what is done and what is not.";
pub const CUT_CALL: &str = "Your tool call was cut off by the token limit, and did not run. Send it again, shorter if you can.";
pub const GOAL_OPEN: &str = "The goal is not met yet. Keep working on it.";
pub const READING_NOTICE: &str = "The input is too long to show at once, so you will read it page by page. For now, only take notes; the task comes after the last page.";
pub const READ_FIRST_PAGE: &str = "Write brief notes on this page, with every fact that the task needs. The page will then leave your view.";
pub const ANSWER_FROM_NOTES: &str = "You have read every page. Now do the task, from your notes.";
/// claude would run a prompt that starts with `/` as one of its own commands.
pub const FIRST_LINE: &str = "Your task follows.";
pub const WITHHELD: &str = "error: this call was not sent, because this is a trial run, which changes nothing. Go on without it.";
pub const NOT_REPEATED: &str = "Nothing was done this time. This call was not sent, because an identical call was made earlier in this run, and this tool never repeats one. Anything that has changed since then stays as it is.";
pub const AFTER_SKIPPED_CALL: &str = "error: this call was not sent, because an earlier call of the same reply was not repeated, and this one may depend on it. Send it again if it is still right.";
pub const CARRY_ON: &str = "Your work on it was cut short. Go on from where you stopped, and do not repeat an action that already took effect.";
pub const NEVER_STARTED: &str =
    "error: this call was not sent, because its run ended first. It has had no effect.";
pub const FRESH_CHECKOUT: &str = "Your working folder is a fresh checkout. Changes from earlier in this conversation are in it only if they have reached the repository since.";
pub const FILE_IS_SHOWN: &str = "(This file is given to you as it is.)";
pub const FILE_IS_IN_FOLDER: &str = "(This file is in your working folder.)";
pub const FILES_OF_RESULTS: &str = "These are the files of the results above.";
pub const FILES_OF_INPUT: &str = "These files came with the input.";

/// `member` is a position in the group, and `parent` the number of the e-mail that held the file.
pub fn file_heading(
    number: usize,
    file: &File,
    member: Option<usize>,
    parent: Option<usize>,
) -> String {
    let source = match (parent, member) {
        (Some(parent), _) => format!(", attached to FILE {parent}"),
        (None, Some(position)) => format!(", of ANALYSIS {}", position + 1),
        (None, None) => String::new(),
    };
    format!("--- FILE {number}{source}: {} ---\n", file.label())
}

pub fn same_file(number: usize) -> String {
    format!("(The same as FILE {number}.)")
}

pub fn file_skipped(cause: &str) -> String {
    format!("(This file could not be read, so you cannot know what it holds: {cause}.)")
}

pub fn pages_without_text(pages: &str) -> String {
    format!("(These pages have no text, and any pictures on them are not shown: {pages}.)")
}

pub fn files_returned(count: usize) -> String {
    format!("(The tool returned {count} file(s).)")
}

pub fn file_again(file: &File) -> String {
    format!("Here is {} again.", file.label())
}

pub fn file_label(file: &File) -> String {
    format!("[File: {}]", file.label())
}

pub fn substitute(file: &File, text: &str) -> String {
    format!("[In place of the file {}:]\n{text}", file.label())
}

pub fn file_left_out(file: &File) -> String {
    format!(
        "[The file {} was left out to fit the context window. To see it, call hide_jump with hide_id={} and page=1.]",
        file.label(),
        file.hide_id
    )
}

pub fn files_in_folder(inputs: &str, files: &[(String, File)]) -> String {
    let line = |(path, file): &(String, File)| format!("\n- {inputs}{path} is {}", file.label());
    format!("The files are in your working folder:{}", files.iter().map(line).collect::<String>())
}

pub const AFTER_MESSAGE: &str = "error: this call was not sent, because a message arrived during the wait before it. Read that, and send the call again if it is still right.";
pub const CHILD_CANCELLED: &str =
    "the agent was cancelled before it had an answer. It may have done part of the work.";

pub fn slept(now: Millis) -> String {
    format!(
        "The wait is over, and no message arrived during it. It is now {:.0}.",
        clock::timestamp(now)
    )
}

pub fn woken_by_message(now: Millis) -> String {
    format!("A message ended the wait early, and follows. It is now {:.0}.", clock::timestamp(now))
}

pub fn no_callback(now: Millis) -> String {
    format!(
        "error: the call was accepted, but no answer came before the deadline. It is now {:.0}.",
        clock::timestamp(now)
    )
}

pub fn child_died(Failure { reason, detail }: &Failure) -> String {
    format!(
        "the agent failed with {}: {detail}. It may have done part of the work.",
        reason.as_str()
    )
}

pub fn input_in_file(file: &str) -> String {
    format!(
        "The input is too long to show here. Read it from the file {file} in your working folder."
    )
}

pub fn read_next_page(page: usize, pages: u64, hide_id: &str) -> String {
    format!(
        "Call hide_next with hide_id={hide_id} and current_page={} to get page {page} of {pages}. \
         Then write brief notes on it, with every fact that the task needs.",
        page - 1
    )
}

pub fn notes(page: usize, notes: &str) -> String {
    format!("Your notes on page {page} of the input:\n{notes}")
}

pub fn continue_after(fragment: &str) -> String {
    format!(
        "Your reply was cut off by the token limit. Continue from exactly where it stopped, and repeat nothing. It ended: {}",
        text::tail(fragment, 80)
    )
}

pub fn required_tool(names: &[&str]) -> String {
    format!("You cannot answer yet. First call one of these tools: {}.", names.join(", "))
}

pub fn invalid_output(violations: &str) -> String {
    format!(
        "Your answer does not fit the required JSON Schema: {violations}. Reply with the corrected JSON alone."
    )
}

pub fn output_contract(schema: &serde_json::Value) -> String {
    format!("Your final answer must be JSON alone, and fit this JSON Schema: {schema}")
}

pub fn unknown_outcome(cause: &str) -> String {
    format!(
        "error: the outcome of this call is unknown: {cause}. It may or may not have taken effect. \
         Do not send it again. Check by other means if you can, and otherwise say that it is unknown."
    )
}

pub fn replayed(result: &str) -> String {
    format!("[Not run again: this is the result of an identical earlier call.]\n{result}")
}

pub fn compacted(bytes: usize, hide_id: &str, page: usize) -> String {
    format!(
        "[{bytes} bytes left out to fit the context window. To read them, call hide_jump with hide_id={hide_id} and page={page}.]"
    )
}

pub fn dropped(hide_id: &str) -> String {
    format!(
        "[Messages were left out to fit the context window. To read all that was said and done, call hide_jump with hide_id={hide_id} and page=1.]"
    )
}

pub fn calls_dropped(calls: usize, hide_id: &str) -> String {
    format!(
        "[Here you made {calls} tool call(s), which have been answered. Do not make them again. To read them and their results, call hide_jump with hide_id={hide_id} and page=1.]"
    )
}

pub fn answer_in_file(file: &std::path::Path) -> String {
    format!(
        "Write your final answer, and nothing else, to the file {} in your working folder.",
        file.display()
    )
}

pub fn earlier_reply(reply: &super::Reply) -> String {
    let calls = reply
        .calls
        .iter()
        .map(|call| format!("\n(You called {} with {}.)", call.name, call.arguments));
    format!(
        "[Your earlier reply]\n{}{}\n[End of your earlier reply]",
        reply.text,
        calls.collect::<String>()
    )
}

pub fn earlier_result(result: &str) -> String {
    format!("[A tool's result]\n{result}\n[End of the result]")
}

pub fn earlier_effects(
    tools: &std::collections::BTreeSet<String>,
    account: Option<&str>,
) -> String {
    let tools = tools.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let known = match account {
        Some(account) => format!("An operator has checked, and says: {account}"),
        None => "Their outcome is unknown.".into(),
    };
    format!(
        "An earlier attempt at this task did not finish. It may already have changed things, with these tools: {tools}. {known} \
         Check before you repeat an action, and say plainly what you cannot know."
    )
}

pub fn denied(reason: Option<&str>, timed_out: bool) -> String {
    let cause = if timed_out { "nobody approved it in time" } else { "a person denied it" };
    let reason = reason.map(|reason| format!(" Their reason: {reason}")).unwrap_or_default();
    format!("error: this call was not sent, because {cause}. Do not send it again.{reason}")
}

pub fn against_policy(reason: &str, was_started: bool) -> String {
    let fate =
        if was_started { "has an unknown outcome, and was not sent again" } else { "was not sent" };
    format!("error: this call {fate}, because a policy rejected it. {reason}").trim_end().to_owned()
}
