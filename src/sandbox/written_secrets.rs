//! Finding a secret that is written out in a settings file, comments included. It errs towards yes.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::data::text;

/// A reference is no secret, and this stands in for it.
const REFERENCE: &str = "\u{1}";

static REFERENCES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{[^{}\n]*\}\}").expect("the pattern is valid"));

/// What only looks like one: other kinds of key, the broker's well-known login, and placeholders.
static INNOCENT: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"(?:routing|group|idempotency|project)[_-]key|(?:bearer|basic|token) +\x01";
    let values = r"//guest:guest@|:password@|: *(?:null|none|true|false)\b";
    Regex::new(&format!("(?i){names}|{values}")).expect("the pattern is valid")
});

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?:keys?|token|secret\w*|passw(?:or)?d\w*|passphrase|pass|pwd?|auth|authorization|cookie|credentials?)";
    // It may be on the next line, and unless it is quoted it is one word, so prose does not count.
    let gap = r"[ \t]*(?:(?:[|>][-+]?[ \t]*)?(?:#[^\n]*)?\n[ \t]+)?";
    let value = r##"\[?(?:["'][^"'\x01\n]|(?:(?:basic|token) )?[^\s"'\x01{\[|>,}\#](?:[^\s,}]*[^\s,}:])?[ \t]*(?:[,}\]\#"'\r\n]|$))"##;
    let in_url = r"://[^\s/:]*:[^\s/@\x01][^\s/@]*@";
    let in_option = r#"(?:["':] ?bearer|--password|--token|--api-key)["', ]+[^\s"',\x01]|(?:-u|--user)["', ]+[^\s:]+:[^\s\x01]"#;
    let pattern = format!(r#"(?i){name}["']?[ \t]*[:=]{gap}{value}|{in_url}|{in_option}"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

static LONG_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)[a-z0-9]{15,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
        .expect("the pattern is valid")
});

/// In the file as it is now, which may not be as it was loaded.
pub fn secret_line(settings: &Path) -> Option<usize> {
    let bytes = std::fs::read(settings).unwrap_or_default();
    text::decode(&bytes).map_or(Some(1), |text| line_with_secret(&text))
}

/// The number of a line that seems to hold one.
pub fn line_with_secret(text: &str) -> Option<usize> {
    let text = REFERENCES.replace_all(text, REFERENCE);
    let text = INNOCENT.replace_all(&text, REFERENCE);
    let is_random = |word: &regex::Match| {
        let count = |is_kind: fn(&u8) -> bool| word.as_str().bytes().filter(is_kind).count();
        let has_mixed_case = count(u8::is_ascii_uppercase) > 4 && count(u8::is_ascii_lowercase) > 4;
        has_mixed_case || count(u8::is_ascii_digit) > 0 && count(u8::is_ascii_alphabetic) > 0
    };
    let found = SECRET.find(&text).or_else(|| LONG_WORD.find_iter(&text).find(is_random))?;
    Some(text[..found.start()].matches('\n').count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_it_is_written() {
        for line in [
            "api_key: sk-1",
            "# api_key: old",
            "api_key: |\n    sk-1",
            "api_key:\n    sk-1",
            "api_key:\n    sk-1  # prod",
            "api_key: >- # prod\n    sk-1",
            "api: {token: '#x'}",
            "api_keys: [x1, x2]",
            "SECRET_KEY_BASE=x",
            "url: postgres://me@srv:x@host/db",
            r#"{"apiKey":"x"}"#,
            "headers: {x-api-key: x}",
            "headers: {Authorization: Bearer x}",
            "env: {GITHUB_TOKEN: x}",
            "url: amqp://app:x@host",
            "url: postgres://host/db?password=x",
            "args: [-u, 'me:x']",
            "url: https://eo1a2b3c4d5e6f7.example",
            "url: https://hooks.example/services/T0/B0/aBcDeFgHiJkLmNoPqRsTuVwX",
            "url: https://ping.example/0b7f3a52-1c9d-4e6a-8b21-5d3c9e7f1a04",
        ] {
            assert_eq!(line_with_secret(&format!("a: b\n{line}\n")), Some(2), "{line}");
        }
    }

    #[test]
    fn references_and_ordinary_settings_are_none() {
        let text = r##"
            api_key: "{{env:OPENAI_KEY}}"
            url: "amqp://app:{{file:pw}}@host:5672"
            url: amqp://guest:guest@127.0.0.1:5672
            base_url: https://api.example/openai/v1
            headers: {Authorization: "Bearer {{env:K}}", X-Title: Support desk, anthropic-version: "2023-06-01"}
            model: Qwen2.5-Coder-32B-Instruct
            model: claude-sonnet-4-5-20250929
            notify: {slack: {channel: "#support", chat_id: "-1001234567890"}}
            max_output_tokens: 4096
            api_key: null
            # Get a key: see the wiki, since the API takes a bearer token
            url: "{{credential:db}}"    # postgres://currier:PASSWORD@db.example/currier
            keys:
              inner: value
            tokens_per_minute: 1000
            routing_key: tickets.new
        "##;
        assert_eq!(line_with_secret(text), None);
        assert_eq!(line_with_secret(include_str!("../../config/debian/etc/currier.yaml")), None);
    }
}
