//! Reasoning that a model writes into its text, ahead of the answer.
//!
//! Such reasoning stands between two tags, or only before the closing one, when the server's chat
//! template has written the opening one. An answer can also be about such tags, and must then stay whole.

use crate::run::{Finish, Reply};

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
];

/// Bounds the work on a reply that is nothing but tags.
const TAGS_EXAMINED: usize = 16;

/// Moves any reasoning out of the reply's text.
pub fn set_apart(mut reply: Reply) -> Reply {
    let mut thoughts = Vec::new();
    let mut answer = reply.text.as_str();
    let was_cut = reply.finish == Finish::Length;
    if enclosed(answer, was_cut).is_none()
        && let Some((thought, rest)) = only_closed(answer)
    {
        reply.closes_thought = true;
        thoughts.push(thought.trim());
        answer = rest.trim_start();
    }
    while let Some((thought, rest)) = enclosed(answer, was_cut)
        && thoughts.len() < TAGS_EXAMINED
    {
        thoughts.push(thought.trim());
        answer = rest.trim_start();
    }
    if thoughts.is_empty() {
        return reply;
    }
    if reply.reasoning == reply.commentary {
        thoughts.extend((!reply.commentary.is_empty()).then_some(reply.commentary.as_str()));
        reply.reasoning = thoughts.join("\n");
    }
    reply.text = answer.to_owned();
    reply
}

/// The reasoning and the rest, of a text that starts with a tag. An unclosed tag is all reasoning.
fn enclosed(text: &str, was_cut: bool) -> Option<(&str, &str)> {
    let (inside, closing) = TAGS.iter().find_map(|(opening, closing)| {
        Some((text.trim_start().strip_prefix(opening)?, *closing))
    })?;
    let plainly_closed =
        splits(inside, closing).find(|(before, after)| ends_thought(before, after));
    let unquoted = || splits(inside, closing).find(|(before, after)| !is_quoted(before, after));
    match plainly_closed.or_else(unquoted).or_else(|| inside.split_once(closing)) {
        Some((thought, rest)) => {
            let is_one_sentence = names_the_tag(thought) && continues_sentence(rest);
            (!is_one_sentence).then_some((thought, rest))
        }
        None => (was_cut || !continues_sentence(inside)).then_some((inside, "")),
    }
}

/// Whether the words after an opening tag speak of the tag itself.
fn names_the_tag(after: &str) -> bool {
    const NEXT_WORDS: [&str; 10] =
        ["", "and", "or", "...", "…", "is", "tag", "tags", "block", "blocks"];
    NEXT_WORDS.contains(&after.trim_start_matches(' ').split(' ').next().unwrap_or_default())
}

/// The reasoning and the rest, of a text that has a closing tag and no opening one.
fn only_closed(text: &str) -> Option<(&str, &str)> {
    let split = |(opening, closing): &(&str, &str)| {
        let (thought, rest) =
            splits(text, closing).find(|(before, after)| ends_thought(before, after))?;
        let opens = |(before, after)| !is_quoted(before, after) && !continues_sentence(after);
        (!splits(thought, opening).any(opens)).then_some((thought, rest))
    };
    TAGS.iter().filter_map(split).min_by_key(|(thought, _)| thought.len())
}

/// The text before and after each occurrence of `tag`.
fn splits<'a>(text: &'a str, tag: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let found = text.match_indices(tag).take(TAGS_EXAMINED);
    found.map(move |(at, tag)| (&text[..at], &text[at + tag.len()..]))
}

/// Whether a closing tag between these does its job, and is not a word in a sentence.
fn ends_thought(before: &str, after: &str) -> bool {
    let follows_sentence = before.trim_end().ends_with(['.', '!', '?', '。']);
    let is_amid_words =
        before.ends_with(' ') && !last_line(before).trim().is_empty() && !follows_sentence;
    // Chat templates write it just so, whatever the reasoning's last word.
    let is_as_in_template =
        before.ends_with('\n') && !before.ends_with("\n\n") && after.starts_with("\n\n");
    let is_introduced = before.trim_end().ends_with([':', '(']) && !is_as_in_template;
    let is_glued_to_sentence = follows_sentence && !before.ends_with(char::is_whitespace);
    let is_subject = continues_sentence(after) && !is_glued_to_sentence;
    let starts_answer = |first: char| {
        first.is_whitespace()
            || first.is_uppercase()
            || first.is_ascii_digit()
            || "{[".contains(first)
    };
    // As between the marks of a pattern or a table, or in a language without spaces.
    let is_wedged = !last_line(before).is_empty()
        && !before.ends_with(char::is_whitespace)
        && !follows_sentence
        && after.starts_with(|first| !starts_answer(first));
    !(is_quoted(before, after) || is_amid_words || is_introduced || is_subject || is_wedged)
}

/// Whether what lies between these is in quotes, a JSON string, a code span or a block of code.
fn is_quoted(before: &str, after: &str) -> bool {
    let line_before = last_line(before);
    let line_after = after.lines().next().unwrap_or_default();
    let is_open = |text: &str, mark: &str| {
        let escaped = text.matches(&format!("\\{mark}")).count();
        text.matches(mark).count().saturating_sub(escaped) % 2 == 1
    };
    let is_within = |mark: &&str| is_open(line_before, mark) && is_open(line_after, mark);
    let touches =
        |(left, right): &(char, char)| before.ends_with(*left) && after.starts_with(*right);
    let is_fenced = |fence: &&str| is_open(before, fence) && is_open(after, fence);
    ["```", "~~~"].iter().any(is_fenced)
        || line_before.starts_with("    ") && line_before.trim().is_empty()
        || ["\"", "`"].iter().any(is_within)
        || [('`', '`'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('*', '*')].iter().any(touches)
}

/// Whether the text after a tag reads as more of the same sentence.
fn continues_sentence(after: &str) -> bool {
    let line = after.lines().next().unwrap_or_default();
    let has_more_words = line.strip_prefix(' ').is_some_and(|words| {
        words.starts_with(char::is_lowercase) && words.trim_end().contains(' ')
    });
    has_more_words
        || line.starts_with([',', ';', ':', ')'])
        || line.starts_with(". ")
        || line == "."
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}
