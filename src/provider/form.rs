//! The form of a request, as the journal may hold it.

use serde_json::Value;

use crate::config::Secrets;
use crate::data::json::Object;

const HIDDEN: &str = "[secret]";

/// How the name of a field that holds a credential ends, in lower case and without its separators.
const SECRET_ENDINGS: [&str; 14] = [
    "apikey",
    "accesskey",
    "privatekey",
    "secretkey",
    "secret",
    "password",
    "authorization",
    "credential",
    "credentials",
    "accesstoken",
    "apitoken",
    "authtoken",
    "bearertoken",
    "sessiontoken",
];

/// `fields` without `secrets`, and without the text of any field that is named like a credential.
pub fn without_secrets(fields: &Object, secrets: &Secrets) -> Object {
    scrub_fields(fields, false, secrets)
}

fn scrub_fields(fields: &Object, are_secret: bool, secrets: &Secrets) -> Object {
    let field = |(name, value): (&String, &Value)| {
        (name.clone(), scrub(value, are_secret || names_secret(name), secrets))
    };
    fields.iter().map(field).collect()
}

fn scrub(value: &Value, is_secret: bool, secrets: &Secrets) -> Value {
    match value {
        Value::String(_) if is_secret => HIDDEN.into(),
        Value::String(text) => secrets.scrub(text.clone()).into(),
        Value::Array(items) => items.iter().map(|item| scrub(item, is_secret, secrets)).collect(),
        Value::Object(fields) => scrub_fields(fields, is_secret, secrets).into(),
        other => other.clone(),
    }
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    name == "key" || name == "token" || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
