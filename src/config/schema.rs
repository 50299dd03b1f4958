//! JSON Schemas for tool arguments, goals and answers.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::problem::Problem;
use super::yaml::At;
use crate::{number, text};

const VIOLATIONS_SHOWN: usize = 8;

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

    pub(super) fn read(key: &str, written: &At<Value>) -> Result<Self, Problem> {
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

    /// Its size as JSON.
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
        let compile = || jsonschema::validator_for(&in_floats(&self.json).ok()?).ok();
        let validator = self.derived.validator.get_or_init(compile);
        let value = &in_floats(value)?;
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

/// jsonschema judges numbers as 64-bit integers and floats, and panics on one past their range.
fn in_floats(value: &Value) -> Result<Value, String> {
    let mut copy = value.clone();
    let mut is_in_range = true;
    number::respell(&mut copy, &mut |exact| {
        number::rounded(exact).unwrap_or_else(|| {
            is_in_range = false;
            exact.clone()
        })
    });
    if is_in_range { Ok(copy) } else { Err("a number is over 1e308; send it as a string".into()) }
}
