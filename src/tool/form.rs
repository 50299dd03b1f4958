//! JSON as a form-encoded body, in the spelling that Stripe, Rails and PHP share.

use serde_json::Value;

pub const CONTENT_TYPE: &str = "application/x-www-form-urlencoded";

pub fn encode(form: &Value) -> Result<String, String> {
    let fields = form.as_object().ok_or("a form must be an object")?;
    let mut pairs = Vec::new();
    for (name, value) in fields {
        add(&mut pairs, name, value);
    }
    Ok(form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

fn add(pairs: &mut Vec<(String, String)>, name: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::String(text) => pairs.push((name.to_owned(), text.clone())),
        Value::Bool(_) | Value::Number(_) => pairs.push((name.to_owned(), value.to_string())),
        Value::Object(fields) => {
            for (key, field) in fields {
                add(pairs, &format!("{name}[{key}]"), field);
            }
        }
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                let is_nested = item.is_object() || item.is_array();
                add(
                    pairs,
                    &if is_nested { format!("{name}[{position}]") } else { name.into() },
                    item,
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nesting_gets_brackets_a_list_repeats_its_name_and_a_value_adds_no_field() {
        let form = json!({"a": "x&b=1 é", "n": 2, "none": null, "to": ["p", "q"], "items": [{"id": true}]});

        assert_eq!(
            encode(&form).unwrap(),
            "a=x%26b%3D1+%C3%A9&n=2&to=p&to=q&items%5B0%5D%5Bid%5D=true"
        );
        assert!(encode(&json!("a=b")).is_err());
    }
}
