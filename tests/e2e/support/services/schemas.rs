//! The services' rules for tools and for structured output.

use serde_json::Value;

use super::{Verdict, list, refuse_if, string};

pub fn check_tool(name: &Value, schema: &Value) -> Verdict {
    let name = string(name);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_valid = (1..=64).contains(&name.len()) && name.bytes().all(is_allowed);
    refuse_if(!is_valid, "Invalid tool name: it does not match the pattern.")?;
    let refused = ["oneOf", "anyOf", "allOf", "enum", "not", "$ref"];
    refuse_if(
        schema["type"] != "object" || refused.iter().any(|key| schema.get(key).is_some()),
        format!(
            "Invalid schema for function '{name}': schema must have type 'object' and not have \
             'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
        ),
    )?;
    let dangles = |part: &&Value| {
        part["$ref"].as_str().is_some_and(|target| schema.pointer(&target[1..]).is_none())
    };
    refuse_if(parts(schema).iter().any(dangles), format!("Invalid reference in '{name}'."))
}

/// `schema` and every schema inside it.
pub fn parts(schema: &Value) -> Vec<&Value> {
    let named = ["properties", "$defs"].map(|key| schema[key].as_object());
    let inner = named.into_iter().flatten().flat_map(|all| all.values());
    let inner = inner.chain(list(&schema["anyOf"])).chain(schema.get("items"));
    [schema].into_iter().chain(inner.flat_map(parts)).collect()
}

/// What both makers ask of a schema that they enforce.
pub fn check_closed(schema: &Value, field: &str) -> Verdict {
    for part in parts(schema) {
        let is_typed = ["type", "anyOf", "$ref"].iter().any(|key| part.get(key).is_some());
        refuse_if(!is_typed, format!("{field}: schema must have a 'type' key."))?;
        let is_open = part["type"] == "object" && part["additionalProperties"] != false;
        refuse_if(is_open, format!("{field}: 'additionalProperties' must be false."))?;
    }
    Ok(())
}

/// OpenAI's rules, for a format with `schema` and `strict`.
pub fn check_strict(format: &Value, field: &str) -> Verdict {
    if format["strict"] != true {
        return Ok(());
    }
    let schema = &format["schema"];
    check_closed(schema, field)?;
    let has_optional = |part: &&Value| {
        part["properties"].as_object().map_or(0, |all| all.len()) != list(&part["required"]).len()
    };
    refuse_if(
        schema["type"] != "object" || parts(schema).iter().any(has_optional),
        format!("{field}: 'required' must include every key in properties."),
    )
}
