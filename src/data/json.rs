//! JSON with our own nesting limit.
//!
//! serde_json's fixed limit would accept a value from outside and then refuse the journal event
//! that wraps it. So depth is checked once, on the way in, and stored JSON is read without a limit.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

pub type Object = serde_json::Map<String, serde_json::Value>;

/// serde_json takes an object whose first key starts like this for a number or a `RawValue`, and
/// parses the string under it. That gets past any limit on depth, and such an object, once stored,
/// cannot be read.
pub const RESERVED_KEY: &str = "$serde_json::private::";

/// How deep JSON text is after the bytes read so far.
#[derive(Default)]
pub struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    pub fn read(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' if self.in_string => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    pub fn is_closed(&self) -> bool {
        self.depth == 0 && !self.in_string
    }
}

/// Whether arrays and objects nest at most `limit` deep.
pub fn depth_within(json: &[u8], limit: usize) -> bool {
    // Counting brackets is much quicker than telling which are in strings.
    if memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_none() {
        return true;
    }
    let mut nesting = Nesting::default();
    json.iter().all(|&byte| {
        nesting.read(byte);
        nesting.depth <= limit
    })
}

/// Looks for `RESERVED_KEY` in any position, since dropping the keys before it would make it the first.
pub fn has_reserved_key(json: &[u8]) -> bool {
    static ANY_SPELLING: LazyLock<Regex> = LazyLock::new(|| {
        let letter = |byte| format!(r"(?:\x{byte:02x}|\\u00(?i:{byte:02x}))");
        let key: String = RESERVED_KEY.bytes().map(letter).collect();
        Regex::new(&format!(r#"(?-u)"{key}(?:\w|\\u)*"\s*:"#)).expect("the pattern is valid")
    });
    ANY_SPELLING.is_match(json)
}

/// Parses JSON from outside, within serde_json's own limit on depth.
pub fn parse_untrusted<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    if has_reserved_key(json) {
        let cause = format!("the key `{RESERVED_KEY}` is reserved");
        return Err(serde_json::Error::io(std::io::Error::other(cause)));
    }
    serde_json::from_slice(json)
}

/// Parses JSON that we wrote, or that was checked for its depth and for the reserved key.
pub fn parse_trusted<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    deserializer.disable_recursion_limit();
    let value = T::deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(value)
}

pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    write(&mut bytes, value);
    bytes
}

pub fn write(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(bytes, value)
        .expect("our types have string keys, so they always serialize");
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_counts_brackets_outside_strings_only() {
        assert!(depth_within(br#"{"a":["[[[\"[[["]}"#, 2));
        assert!(!depth_within(br#"{"a\\":[[]]}"#, 2));
        assert!(depth_within(b"[{}]", 2) && !depth_within(b"[{}]", 1));
    }

    #[test]
    fn the_reserved_key_is_refused_in_any_spelling_but_only_as_a_key() {
        let parse = |text: String| parse_untrusted::<serde_json::Value>(text.as_bytes());
        let raw_value = format!("{RESERVED_KEY}RawValue");
        let number = format!("{RESERVED_KEY}Number");
        let escaped =
            number.replace('$', r"\u0024").replace('j', r"\u006A").replace('N', r"\u004e");
        for key in [&raw_value, &number, &escaped] {
            for text in [format!(r#"{{"{key}":"1"}}"#), format!("[{{\"a\":0,\"{key}\"\n:1}}]")] {
                assert!(parse(text).unwrap_err().to_string().contains("is reserved"));
            }
            assert!(parse(format!(r#"["{key}"]"#)).unwrap()[0].is_string());
            assert!(parse(format!(r#"{{"a{key}":"{{\"{key}\":1}}"}}"#)).is_ok());
        }
    }
}
