//! JSON that is written in YAML, with each number as it was written.
//!
//! The YAML parser gives a fraction as a float, so its digits are taken from the file's text.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};
use serde_saphyr::Spanned;

use super::yaml;
use crate::data::json::Object;

#[derive(Debug, Clone, schemars::JsonSchema)]
#[schemars(transparent)]
pub struct Json(pub Value);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = Spanned::<Node>::deserialize(deserializer)?;
        Ok(Self(match node.value {
            Node::Exact(value) => value,
            Node::Float(float) => as_written(&yaml::text_at(node.defined), float),
        }))
    }
}

/// For a key whose value is a mapping of any names.
pub fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
    match Json::deserialize(deserializer)?.0 {
        Value::Object(fields) => Ok(fields),
        Value::Null => Ok(Object::new()),
        _ => Err(de::Error::custom("must be a mapping, such as {key: value}")),
    }
}

fn as_written(text: &str, float: f64) -> Value {
    match text.parse::<Number>() {
        Ok(number) => number.into(),
        // Digits after a leading zero are a code, such as a postal one.
        Err(_) if text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            text.into()
        }
        Err(_) => float.into(),
    }
}

enum Node {
    Exact(Value),
    Float(f64),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> de::Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Exact(Value::Null))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node, E> {
        Ok(Node::Exact(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node, E> {
        Ok(Node::Exact(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(Node::Exact(number.into()))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Node, E> {
        Ok(Node::Exact(number.into()))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Node, E> {
        Ok(Node::Exact(number.into()))
    }

    fn visit_f64<E>(self, float: f64) -> Result<Node, E> {
        Ok(Node::Float(float))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Exact(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut list = Vec::new();
        while let Some(Json(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(Node::Exact(list.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut fields = Object::new();
        while let Some((name, Json(value))) = entries.next_entry()? {
            fields.insert(name, value);
        }
        Ok(Node::Exact(fields.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_they_were_written() {
        let long = "1234567890".repeat(5);
        let written = format!(
            "é: &price 19.90\nlong: [0.12345678901234567890123, {long}, *price]\nzip: 01234\n7: [.5, ~, '1.0']"
        );

        let Json(read) = yaml::parse("a.yaml".as_ref(), &written).unwrap();

        let expected = format!(
            r#"{{"é":19.90,"long":[0.12345678901234567890123,{long},19.90],"zip":"01234","7":[0.5,null,"1.0"]}}"#
        );
        assert_eq!(read.to_string(), expected);
    }
}
