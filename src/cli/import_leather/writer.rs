//! Block-style YAML, without the keys that have nothing to say.

use serde_json::Value;

const HEADING: &str =
    "# Written by `currier import-leather`. Yours to edit: only --force replaces it.\n";

pub fn document(content: &Value) -> String {
    lines(content).iter().fold(HEADING.to_owned(), |text, line| text + line + "\n")
}

/// None for null, and for a list or mapping that holds nothing else.
fn lines(value: &Value) -> Vec<String> {
    let indented = |line: String| format!("  {line}");
    let mut all = Vec::new();
    match value {
        Value::Null => {}
        Value::Object(keys) => {
            for (key, value) in keys {
                match (value, lines(value)) {
                    (_, below) if below.is_empty() => {}
                    (Value::Object(_) | Value::Array(_), below) => {
                        all.push(format!("{}:", scalar(key)));
                        all.extend(below.into_iter().map(indented));
                    }
                    (_, beside) => all.push(format!("{}: {}", scalar(key), beside.concat())),
                }
            }
        }
        Value::Array(items) => {
            for mut item in items.iter().map(|item| lines(item).into_iter()) {
                all.extend(item.next().map(|first| format!("- {first}")));
                all.extend(item.map(indented));
            }
        }
        Value::String(text) => all.push(scalar(text)),
        other => all.push(other.to_string()),
    }
    all
}

fn scalar(text: &str) -> String {
    const TYPED: [&str; 11] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "nan"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./*".contains(c))
        && !TYPED.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    // JSON's strings are YAML's, but for a few characters that YAML takes only as escapes.
    let escape = |c: char| {
        if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    Value::from(text).to_string().chars().map(escape).collect()
}
