//! Files in a request's body.
//!
//! A body is built with a marker in place of each file's bytes, so that it stays small however often
//! it is built, compared or shown. The bytes become base64 only as the socket takes them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream;
use regex::bytes::Regex;
use serde_json::{Value, json};

use crate::data::file::File;
use crate::data::json;
use crate::run::wording;

/// No JSON from outside can have this key, and within a string its quotes would be escaped.
const MARKER: &str = "$serde_json::private::File";

/// A multiple of three, so that the pieces' base64 joins without padding.
const PIECE_BYTES: usize = 48 * 1024;

static MARKED: LazyLock<Regex> = LazyLock::new(|| {
    let marker = regex::escape(MARKER);
    let pattern = format!(r#"(?-u)\{{"{marker}":\["([^"]*)",("(?:[^"\\]|\\.)*")\]\}}"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

pub type Loaded = BTreeMap<String, Arc<Vec<u8>>>;

/// Stands for the file in bare base64.
pub fn base64(file: &File) -> Value {
    json!({MARKER: ["", file.hide_id]})
}

pub fn data_uri(file: &File) -> Value {
    json!({MARKER: [format!("data:{};base64,", file.media_type), file.hide_id]})
}

/// Each file after its label, and then the text. `text_type` is the protocol's name for a text part.
pub fn parts(text: &str, files: &[File], text_type: &str, part: fn(&File) -> Value) -> Vec<Value> {
    let said = |text: &str| json!({"type": text_type, "text": text});
    let labelled = files.iter().flat_map(|file| [said(&wording::file_label(file)), part(file)]);
    labelled.chain([said(text)]).collect()
}

/// The same, or the bare text where there are no files.
pub fn content(text: &str, files: &[File], text_type: &str, part: fn(&File) -> Value) -> Value {
    if files.is_empty() { text.into() } else { parts(text, files, text_type, part).into() }
}

/// The body with words in place of each marker, for a person to read.
pub fn described(body: &Value) -> Value {
    let describe = |found: &regex::bytes::Captures| {
        let start = String::from_utf8_lossy(&found[1]);
        json::to_bytes(&format!("{start}(the hide {}, in base64)", hide_in(found)))
    };
    json::parse_trusted(&MARKED.replace_all(&json::to_bytes(body), describe)).unwrap_or_default()
}

fn hide_in(marker: &regex::bytes::Captures) -> String {
    serde_json::from_slice(&marker[2]).unwrap_or_default()
}

/// The body with its files in place, and its length.
pub fn filled(body: &[u8], loaded: &Loaded) -> (reqwest::Body, usize) {
    let (pieces, length) = pieces(body, loaded);
    (reqwest::Body::wrap_stream(stream::iter(pieces.map(Ok::<_, Infallible>))), length)
}

fn pieces(body: &[u8], loaded: &Loaded) -> (impl Iterator<Item = Vec<u8>> + Send + use<>, usize) {
    // Each is some JSON, and the file that follows it.
    let mut stretches: Vec<(Vec<u8>, Arc<Vec<u8>>)> = Vec::new();
    let mut from = 0;
    let mut closing_quote = &b""[..];
    for found in MARKED.captures_iter(body) {
        let marker = found.get_match();
        let json = [closing_quote, &body[from..marker.start()], b"\"", &found[1]].concat();
        stretches.push((json, loaded.get(&hide_in(&found)).cloned().unwrap_or_default()));
        from = marker.end();
        closing_quote = b"\"";
    }
    stretches.push(([closing_quote, &body[from..]].concat(), Arc::default()));
    let length = stretches.iter().map(|(json, file)| json.len() + 4 * file.len().div_ceil(3)).sum();
    let pieces = stretches.into_iter().flat_map(|(json, file)| {
        let starts = (0..file.len()).step_by(PIECE_BYTES);
        let encode = move |start: usize| {
            BASE64_STANDARD.encode(&file[start..file.len().min(start + PIECE_BYTES)]).into_bytes()
        };
        std::iter::once(json).chain(starts.map(encode))
    });
    (pieces, length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marker_becomes_its_file_and_text_that_looks_like_one_stays_text() {
        for size in [1, PIECE_BYTES, 2 * PIECE_BYTES + 2] {
            let bytes: Vec<u8> = (0..=250).cycle().take(size).collect();
            let hide_id = "an \"odd\" id\\é".to_owned();
            let file = File { hide_id, media_type: "image/png".into(), ..File::default() };
            let lookalike = base64(&file).to_string();
            let body = json!([data_uri(&file), lookalike, {"data": base64(&file)}]);
            let loaded = Loaded::from([(file.hide_id.clone(), Arc::new(bytes.clone()))]);

            let (pieces, length) = pieces(&json::to_bytes(&body), &loaded);

            let sent: Vec<u8> = pieces.flatten().collect();
            let encoded = BASE64_STANDARD.encode(&bytes);
            let expected =
                json!([format!("data:image/png;base64,{encoded}"), lookalike, {"data": encoded}]);
            assert_eq!(sent.len(), length);
            assert!(sent == json::to_bytes(&expected));
            assert_eq!(described(&body)[2]["data"], "(the hide an \"odd\" id\\é, in base64)");
        }
    }
}
