//! A tool's result as text and files for the model.

use rmcp::model::{CallToolResult, ContentBlock, ErrorData, ServerResult};
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::data::file::NewFile;
use crate::data::inline::decode_base64;
use crate::data::{json, media, text};
use crate::run::Outcome;

const NAME_BYTES: usize = 255;

const LINK_FIELDS: [&str; 6] = ["uri", "name", "title", "description", "mimeType", "size"];

pub fn outcome(result: &CallToolResult) -> Outcome {
    let parts: Vec<Value> = result.content.iter().map(|part| json!(part)).collect();
    let has_failed = result.is_error == Some(true);
    let mut files = Vec::new();
    let mut texts = Vec::new();
    for part in &parts {
        match file_in(part, files.len() + 1).filter(|_| !has_failed) {
            Some(file) => files.push(file),
            None => texts.push(text_of(part)),
        }
    }
    if let Some(data) = &result.structured_content
        && !is_held(data, &parts, &texts)
    {
        texts.push(data.to_string());
    }
    let text = texts.join("\n");
    match (has_failed, files.is_empty()) {
        (true, _) => Outcome::Failed(text),
        (false, true) => Outcome::Done(text),
        (false, false) => Outcome::WithFiles(text, files),
    }
}

/// An image, or a resource of a known type that is not text.
fn file_in(part: &Value, number: usize) -> Option<NewFile> {
    let (holder, encoded) = match part["type"].as_str()? {
        "image" => (part, &part["data"]),
        _ => (&part["resource"], &part["resource"]["blob"]),
    };
    let bytes = decode_base64(encoded.as_str()?.to_owned())?;
    let stated = holder["mimeType"].as_str();
    let name = match holder["uri"].as_str() {
        Some(uri) => text::tail(uri, NAME_BYTES).to_owned(),
        None => format!("image-{number}"),
    };
    let is_known = media::resolve(stated, &name, &bytes, false) != media::UNKNOWN;
    is_known.then(|| NewFile::new(name, stated, bytes))
}

pub fn of_error(error: &ErrorData) -> Outcome {
    Outcome::Failed(match error.data.as_ref().filter(|data| !data.is_null()) {
        Some(data) => format!("{}\n{data}", error.message),
        None => error.message.to_string(),
    })
}

/// rmcp takes a result with one part that it cannot read for no result at all, though the call was
/// carried out. This puts words in the place of such parts.
pub fn mend(result: &mut ServerResult) {
    let ServerResult::CustomResult(custom) = result else { return };
    let Some(parts) = custom.0.get_mut("content").and_then(Value::as_array_mut) else { return };
    for part in parts.iter_mut().filter(|part| ContentBlock::deserialize(&**part).is_err()) {
        *part = json!({"type": "text", "text": text_of(part)});
    }
    if let Ok(mended) = CallToolResult::deserialize(&custom.0) {
        *result = ServerResult::CallToolResult(mended);
    }
}

fn text_of(part: &Value) -> String {
    if let Some(text) = part["text"].as_str().or(part["resource"]["text"].as_str()) {
        return text.to_owned();
    }
    if part["uri"].is_string() {
        let field = |key: &&str| Some(((*key).to_owned(), part.get(key)?.clone()));
        let link: json::Object = LINK_FIELDS.iter().filter_map(field).collect();
        return format!("Link: {}", Value::Object(link));
    }
    match part["resource"]["uri"].as_str() {
        Some(uri) => format!("(The resource {uri} is not text, and is not shown.)"),
        None => format!("(A part of type {} is not shown.)", part["type"]),
    }
}

/// Whether `data` only repeats the parts. Servers wrap what is not an object under one key, as in
/// `{"result": …}`, and may give each member of a list a part of its own.
fn is_held(data: &Value, parts: &[Value], texts: &[String]) -> bool {
    if parts.is_empty() {
        return false;
    }
    let is_shown = |value: &Value| texts.iter().any(|text| shows(text, value));
    let is_spread = |value: &Value| {
        value.as_array().is_some_and(|members| {
            members == parts
                || (members.len() == texts.len()
                    && texts.iter().zip(members).all(|(text, member)| shows(text, member)))
        })
    };
    let is_repeat = |value| is_shown(value) || is_spread(value);
    match data {
        Value::Null => true,
        Value::Object(fields) if fields.len() <= 1 => {
            is_shown(data) || fields.values().all(is_repeat)
        }
        _ => is_repeat(data),
    }
}

/// Whether `text` is `value`, or has it as JSON among other words.
fn shows(text: &str, value: &Value) -> bool {
    let between = |open, close| text.get(text.find(open)?..=text.rfind(close)?);
    let json = match value {
        Value::String(string) if string == text => return true,
        Value::Object(_) => between('{', '}'),
        Value::Array(_) => between('[', ']'),
        _ => Some(text),
    };
    json.is_some_and(|json| {
        json::parse_untrusted::<Value>(json.as_bytes()).is_ok_and(|parsed| parsed == *value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(texts: &[&str], data: &str) -> Outcome {
        let parts: Vec<_> =
            texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        let result = format!(r#"{{"content":{},"structuredContent":{data}}}"#, json!(parts));
        outcome(&serde_json::from_str(&result).unwrap())
    }

    #[test]
    fn data_that_the_text_lacks_follows_it() {
        for (text, data) in [
            ("Found 2 orders.", r#"{"orders":[{"id":7},{"id":25000000000000000001}]}"#),
            ("Found 2 orders.", r#"{"count":2}"#),
            ("Not ok.", r#"{"status":"ok"}"#),
            ("Nothing.", r#"{"orders":[]}"#),
            (r#"{"id":7}"#, r#"{"id":7,"total":12}"#),
            (r#"{"id":25000000000000000000}"#, r#"{"id":25000000000000000001}"#),
            ("} and {", r#"{"a":1,"b":2}"#),
            ("Two.", "[1,2]"),
        ] {
            assert_eq!(shown(&[text], data), Outcome::Done(format!("{text}\n{data}")));
        }
        assert_eq!(shown(&[], r#"{"id":7}"#), Outcome::Done(r#"{"id":7}"#.into()));
    }

    #[test]
    fn data_that_the_text_holds_is_not_repeated() {
        let cases: [(&[&str], &str); 9] = [
            (&["{\n  \"b\": \"é\",\n  \"a\": 1\n}"], r#"{"a":1,"b":"\u00e9"}"#),
            (&["Found it.", r#"{"a":1,"b":2}"#], r#"{"a":1,"b":2}"#),
            (&["Found it:\n```json\n{\"a\": 1}\n```"], r#"{"a":1}"#),
            (&["Call\n\"Ada\"."], r#"{"content":"Call\n\"Ada\"."}"#),
            (&["42"], r#"{"result":42}"#),
            (&[r#"[{"id": 7}]"#], r#"{"entities":[{"id":7}]}"#),
            (&["a", r#"{"id": 7}"#], r#"{"result":["a",{"id":7}]}"#),
            (&["Done."], "{}"),
            (&["Done."], "null"),
        ];
        for (texts, data) in cases {
            assert_eq!(shown(texts, data), Outcome::Done(texts.join("\n")), "{data}");
        }
    }

    #[test]
    fn a_part_that_is_unknown_or_malformed_hides_no_other() {
        let parts = json!([
            {"type": "text", "text": "Sent."},
            {"type": "video", "data": "AAAA"},
            {"type": "image"},
            7,
            {"type": "resource_link", "uri": "file:///a", "name": "a", "description": "The log"},
            {"type": "resource_link", "uri": "file:///b"},
            {"type": "resource", "resource": {"uri": "file:///c", "blob": "AAAA"}},
        ]);
        let shown = [
            "Sent.",
            r#"(A part of type "video" is not shown.)"#,
            r#"(A part of type "image" is not shown.)"#,
            "(A part of type null is not shown.)",
            r#"Link: {"uri":"file:///a","name":"a","description":"The log"}"#,
            r#"Link: {"uri":"file:///b"}"#,
            "(The resource file:///c is not text, and is not shown.)",
        ];
        for sent in [
            json!({"content": parts}),
            json!({"content": parts, "resultType": "complete", "isError": false, "_meta": {}}),
        ] {
            let mut result = serde_json::from_str(&sent.to_string()).unwrap();
            mend(&mut result);
            let ServerResult::CallToolResult(result) = result else { panic!("{result:?}") };
            assert_eq!(outcome(&result), Outcome::Done(shown.join("\n")));
        }
    }

    #[test]
    fn an_error_keeps_its_data_and_an_image_stays_out_of_the_text() {
        let read = |result: Value| outcome(&serde_json::from_value(result).unwrap());
        let refusal = json!([{"type": "text", "text": "Refused."}]);
        let failed = json!({"content": refusal, "structuredContent": {"code": 9}, "isError": true});
        assert_eq!(read(failed), Outcome::Failed("Refused.\n{\"code\":9}".into()));

        let image = json!([{"type": "image", "data": "AAAA", "mimeType": "image/png"}]);
        let pictured = json!({"content": image, "structuredContent": {"content": image}});
        let file = NewFile::new("image-1", Some("image/png"), vec![0; 3]);
        assert_eq!(read(pictured), Outcome::WithFiles(String::new(), vec![file]));

        let pdf = json!({"uri": "file:///a.pdf", "blob": "JVBERi0="});
        let attached = json!({"content": [refusal[0], {"type": "resource", "resource": pdf}]});
        let file = NewFile::new("file:///a.pdf", None, b"%PDF-".to_vec());
        assert_eq!(read(attached), Outcome::WithFiles("Refused.".into(), vec![file]));
    }
}
