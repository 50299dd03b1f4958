//! Small helpers for text that people and models read.

/// Decodes UTF-8, or UTF-16 with a byte order mark. `None` when the bytes are not text.
pub fn decode(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// The longest start of `text` that has at most `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The longest end of `text` that has at most `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// One bounded line, safe for a header, a log or a terminal.
pub fn line(text: &str, bytes: usize) -> String {
    let kept = head(text, bytes);
    let line = kept.replace(char::is_control, " ");
    if kept.len() < text.len() { line + "…" } else { line }
}

/// The candidate that `name` is most likely a misspelling of.
fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = head(name, 128).to_lowercase();
    candidates.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&name, candidate))
}

/// The nearest candidate, if no more than `edits` slips away.
pub fn near_miss<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    edits: usize,
) -> Option<&'a str> {
    nearest(name, candidates)
        .filter(|near| strsim::damerau_levenshtein(&head(name, 128).to_lowercase(), near) <= edits)
}

/// "; did you mean `x`?", or nothing when there is no candidate.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |near| format!("; did you mean `{near}`?"))
}
