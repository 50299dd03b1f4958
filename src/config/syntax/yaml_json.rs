//! JSON that is written in YAML, with each number as it was written.

use serde::{Deserialize, Deserializer, de};
use serde_json::{Number, Value};

use super::tree::{Node, Shape};
use super::typed::{Misfit, finite};
use crate::data::json::Object;

/// How serde names `Json` when it asks for one.
pub(super) const NAME: &str = "Json";

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[schemars(transparent)]
pub struct Json(pub Value);

pub(super) fn of(node: &Node) -> Result<Value, Misfit> {
    let field = |(key, value): &(Node, Node)| {
        let name = key.as_text().map_err(|misfit| misfit.at(key))?;
        Ok((name.to_owned(), of(value).map_err(|misfit| misfit.under(key))?))
    };
    Ok(match &node.shape {
        Shape::Null => Value::Null,
        Shape::Flag(flag) => (*flag).into(),
        Shape::Whole(number) => (*number).into(),
        Shape::Float(float) => as_written(&node.spelling, finite(*float)?),
        Shape::Text(text) => text.as_str().into(),
        Shape::List(items) => items.iter().map(of).collect::<Result<_, _>>()?,
        Shape::Mapping(entries) => entries.iter().map(field).collect::<Result<_, Misfit>>()?,
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::syntax::yaml;

    #[test]
    fn a_number_that_json_lacks_is_refused_unless_text_is_wanted() {
        for written in ["12e3456", ".inf"] {
            assert!(yaml::parse::<Json>("a.yaml".as_ref(), written).is_err());
            assert!(yaml::parse::<Value>("a.yaml".as_ref(), written).is_err());
            assert_eq!(yaml::parse::<String>("a.yaml".as_ref(), written).unwrap(), written);
        }
    }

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
