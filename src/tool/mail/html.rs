//! Making an HTML body readable.

use mail_parser::decoders::html::html_to_text;
use regex::Captures;

use crate::data::text::pattern;

/// The library breaks lines only at `<br>` and `</p>`, and would run a table's 1 and 20 together.
/// It drops what attributes say, and takes any `<` for the start of a tag.
const REWRITES: [(&str, &str); 5] = [
    (r"<([^a-zA-Z/!?])", "&lt;$1"),
    (r#"(?i)<img\b[^<>]*?\salt\s*=\s*"([^"<>]+)"[^<>]*>"#, " [image: $1] "),
    (r#"(?is)<a\b[^<>]*?\shref\s*=\s*["']?(https?:[^"'<>\s]+)[^<>]*>(.*?)</a>"#, "$2 ($1)"),
    (r"(?i)</?(?:br|p|div|tr|li|h[1-6]|hr|table|blockquote|pre|dt|dd)\b[^<>]*>", "<br>"),
    (r"(?i)<t[dh]\b[^<>]*>", " | "),
];

pub fn as_text(html: &str) -> String {
    let with_breaks = |found: &Captures| found[0].replace('\n', "<br>");
    let mut html =
        pattern(r"(?is)<pre\b[^<>]*>.*?</pre>").replace_all(html, with_breaks).into_owned();
    for (written, with) in REWRITES {
        html = pattern(written).replace_all(&html, with).into_owned();
    }
    let text = html_to_text(&html);
    let says_something = |line: &&str| !line.trim_matches([' ', '|', '\u{a0}']).is_empty();
    text.lines().filter(says_something).map(str::trim).collect::<Vec<_>>().join("\n")
}

#[test]
fn no_word_link_or_line_is_lost() {
    let html = "<p>Qty < 5, so <a class=b href=\"https://pay.example/1?a&amp;b\">pay</a> <img alt=\"99\" src=x><pre>a 1\nb 2</pre>";
    assert_eq!(as_text(html), "Qty < 5, so pay (https://pay.example/1?a&b) [image: 99]\na 1\nb 2");
}
