//! A route's `when`: a Jinja expression over the answer.

use std::sync::LazyLock;

use minijinja::{Environment, UndefinedBehavior};
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::schema::Schema;
use super::template::{FUEL, cause};
use super::template_values;
use super::yaml::At;
use crate::json::Object;
use crate::text;

/// What a route's `when` and templates can name.
pub const ROUTE_VARIABLES: [&str; 14] = [
    "answer",
    "text",
    "payload",
    "stop_reason",
    "reason",
    "detail",
    "item_id",
    "run_id",
    "correlation_id",
    "hide_id",
    "queue",
    "curing",
    "agent",
    "date",
];

/// A field that the answer lacks is false, not an error.
static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_fuel(Some(FUEL));
    environment
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Condition(String);

impl Condition {
    /// A misspelt name would be false for ever, so each is checked as far as it can be.
    pub(super) fn read(written: &At<String>, answer: Option<&Schema>) -> Result<Self, Problem> {
        let source = written.trim();
        let source =
            source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(source);
        let problem = |message: String| written.place.problem_with("when", message);
        let expression = ENVIRONMENT
            .compile_expression(source)
            .map_err(|error| problem(format!("the expression is not valid: {}", cause(&error))))?;
        let fields: Vec<_> = answer.iter().flat_map(|schema| schema.properties()).collect();
        for name in expression.undeclared_variables(true) {
            let mut path = name.split('.');
            match (path.next().unwrap_or_default(), path.next()) {
                ("answer", Some(field)) if !fields.is_empty() && !fields.contains(&field) => {
                    let hint = text::suggestion(field, fields);
                    return Err(problem(format!("`output_schema` has no field `{field}`{hint}")));
                }
                (root, _) if !ROUTE_VARIABLES.contains(&root) => {
                    return Err(problem(format!(
                        "`{root}` is not defined; write `answer.{root}` for a field of the answer, `payload.{root}` for the item's, or \"{root}\" for the word"
                    )));
                }
                _ => {}
            }
        }
        Ok(Self(source.to_owned()))
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn holds(&self, variables: &Object) -> Result<bool, String> {
        let value = ENVIRONMENT
            .compile_expression(&self.0)
            .and_then(|expression| expression.eval(template_values::context(variables, [])));
        value
            .map(|value| value.is_true())
            .map_err(|error| format!("`when` failed: {}", cause(&error)))
    }
}
