//! An `output_schema` as structured output.
//!
//! Servers need every object to list all of its properties. Closing an open one would forbid
//! answers that its author allows, so such a schema is not sent. Rules that servers do not share,
//! such as bounds and patterns, are left out, which only allows more.

use serde_json::{Value, json};

use crate::data::json::Object;
use crate::provider::wire::{list, text};

const KEPT: [&str; 5] = ["type", "enum", "const", "description", "title"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Without these a schema would allow less, or its references would lead elsewhere.
const NEEDED: [&str; 4] = ["patternProperties", "prefixItems", "$dynamicRef", "$recursiveRef"];

pub struct Closed {
    pub schema: Value,
    /// No property is optional.
    pub requires_all: bool,
}

pub fn closed(schema: &Value) -> Option<Closed> {
    if schema["type"] != "object" {
        return None;
    }
    let mut requires_all = true;
    let mut root = reduced(schema, &mut requires_all)?;
    for key in DEFINITIONS.into_iter().filter(|key| schema.get(key).is_some()) {
        root[key] = each_reduced(&schema[key], &mut requires_all)?;
    }
    Some(Closed { schema: root, requires_all })
}

fn each_reduced(named: &Value, requires_all: &mut bool) -> Option<Value> {
    let one = |(name, schema): (&String, _)| Some((name.clone(), reduced(schema, requires_all)?));
    named.as_object()?.iter().map(one).collect::<Option<Object>>().map(Value::Object)
}

fn reduced(schema: &Value, requires_all: &mut bool) -> Option<Value> {
    let fields = schema.as_object()?;
    if NEEDED.iter().any(|key| fields.contains_key(*key)) {
        return None;
    }
    if let Some(target) = fields.get("$ref") {
        return is_definition(text(target)).then(|| json!({"$ref": target}));
    }
    let kept = fields.iter().filter(|(key, _)| KEPT.contains(&key.as_str()));
    let mut reduced: Value = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    if !fields.contains_key("type") {
        if let Some(choices) = fields.get("anyOf").or(fields.get("oneOf")) {
            let each = list(choices).iter().map(|choice| self::reduced(choice, requires_all));
            reduced["anyOf"] = each.collect::<Option<_>>()?;
            return Some(reduced);
        }
        reduced["type"] = type_of_values(schema)?;
    }
    let allows =
        |kind: &str| reduced["type"] == kind || list(&reduced["type"]).contains(&kind.into());
    let allows_array = allows("array");
    let allows_object = allows("object");
    if allows_array {
        reduced["items"] = self::reduced(&schema["items"], requires_all)?;
    }
    if allows_object {
        if schema["additionalProperties"] != false {
            return None;
        }
        let required = list(&schema["required"]);
        let mut names = schema["properties"].as_object()?.keys();
        *requires_all &= names.all(|name| required.iter().any(|one| one == name));
        reduced["properties"] = each_reduced(&schema["properties"], requires_all)?;
        reduced["required"] = required.into();
        reduced["additionalProperties"] = false.into();
    }
    Some(reduced)
}

fn is_definition(target: &str) -> bool {
    let segments: Vec<_> = target.split('/').collect();
    matches!(segments[..], ["#"])
        || matches!(segments[..], ["#", key, _] if DEFINITIONS.contains(&key))
}

/// Servers want a `type` even beside an `enum` or a `const`.
fn type_of_values(schema: &Value) -> Option<Value> {
    let mut kinds = Vec::new();
    for value in list(&schema["enum"]).iter().chain(schema.get("const")) {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) | Value::Object(_) => return None,
        };
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    match kinds[..] {
        [] => None,
        [only] => Some(only.into()),
        _ => Some(kinds.into()),
    }
}
