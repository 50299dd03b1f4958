//! JSON Schemas for tool arguments, goals and answers.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::syntax::{At, Problem};
use crate::data::text;

const VIOLATIONS_SHOWN: usize = 8;

/// Numbers are judged exactly, which for a very long or very large one could take hours.
const MOST_DIGITS: usize = 1000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    json: Arc<Value>,
    #[serde(skip)]
    derived: Arc<Derived>,
}

#[derive(Debug, Default)]
struct Derived {
    validator: OnceLock<Option<jsonschema::Validator>>,
    bytes: OnceLock<usize>,
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Schema {
    /// Takes a schema that is not ours to correct. If it does not compile, it accepts anything.
    pub fn unchecked(json: Value) -> Self {
        Self { json: Arc::new(json), derived: Arc::default() }
    }

    pub(in crate::config) fn read(key: &str, written: &At<Value>) -> Result<Self, Problem> {
        let validator = jsonschema::validator_for(written).map_err(|error| {
            written.place.problem_with(key, format!("not a valid JSON Schema: {error}"))
        })?;
        Ok(Self {
            json: Arc::new(written.value.clone()),
            derived: Arc::new(Derived { validator: Some(validator).into(), ..Derived::default() }),
        })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The schema's size as JSON.
    pub fn bytes(&self) -> usize {
        *self.derived.bytes.get_or_init(|| self.json.to_string().len())
    }

    pub fn properties(&self) -> impl Iterator<Item = &str> {
        self.json["properties"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys().map(String::as_str))
    }

    /// The first few violations. They name the place, and do not repeat the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if has_huge_number(value) {
            return Err(format!("a number has over {MOST_DIGITS} digits; send it as a string"));
        }
        let validator = self.derived.validator.get_or_init(|| {
            if has_huge_number(&self.json) {
                return None;
            }
            jsonschema::validator_for(&self.json).ok()
        });
        let violations: Vec<_> = validator
            .iter()
            .flat_map(|validator| validator.iter_errors(value))
            .take(VIOLATIONS_SHOWN)
            .map(|error| {
                let violation = match error.instance_path().to_string() {
                    path if path.is_empty() => error.masked().to_string(),
                    path => format!("{path}: {}", error.masked()),
                };
                text::line(&violation, 300)
            })
            .collect();
        if violations.is_empty() { Ok(()) } else { Err(violations.join("; ")) }
    }
}

/// An exponent counts as the zeros that it stands for.
fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            let (digits, exponent) =
                number.as_str().split_once('e').unwrap_or((number.as_str(), "0"));
            let zeros = exponent.parse().map_or(usize::MAX, isize::unsigned_abs);
            digits.len().saturating_add(zeros) > MOST_DIGITS
        }
        Value::Array(list) => list.iter().any(has_huge_number),
        Value::Object(fields) => fields.values().any(has_huge_number),
        Value::Null | Value::Bool(_) | Value::String(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_judged_by_all_their_digits() {
        for (schema, fitting, unfitting) in [
            (r#"{"enum": [25000000000000000001]}"#, "25000000000000000001", "25000000000000000002"),
            (r#"{"maximum": 25000000000000000000}"#, "2.5e19", "25000000000000000001"),
            (r#"{"maximum": 1000}"#, "1000.00", "1000.00000000000000000001"),
            (r#"{"type": "integer"}"#, "900.0", "1.00000000000000000001"),
            (r#"{"multipleOf": 0.01}"#, "19.99", "19.999"),
            (
                r#"{"uniqueItems": true}"#,
                "[25000000000000000001, 25000000000000000002]",
                "[9, 9.0]",
            ),
            (r#"{"minimum": 0}"#, "1e350", "1e-999999999"),
        ] {
            let check = |value: &str| {
                Schema::unchecked(schema.parse().unwrap()).check(&value.parse().unwrap())
            };
            assert_eq!(check(fitting), Ok(()), "{schema}");
            assert!(check(unfitting).is_err(), "{schema}");
        }
    }
}
