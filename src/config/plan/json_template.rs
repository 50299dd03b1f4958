//! A template for JSON of any shape. The definition alone gives the shape, and values only fill it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secret::Secrets;
use super::template::Field;
use crate::config::syntax::{At, Findings, Place, Problem};
use crate::data::json::Object;

/// Part of the store's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JsonTemplate {
    /// A number, a boolean or null.
    Literal(Value),
    Text(Field),
    /// Exactly one `{{ … }}`, whose value keeps its type.
    Typed(Field),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl JsonTemplate {
    pub(in crate::config) fn read(
        key: &str,
        written: &Value,
        place: &Place,
        findings: &mut Findings,
    ) -> Result<Self, Problem> {
        Ok(match written {
            Value::String(source) => {
                let source = At { value: source.clone(), place: place.clone() };
                let field = Field::read(key, &source, findings)?;
                if field.is_one_expression() { Self::Typed(field) } else { Self::Text(field) }
            }
            Value::Array(list) => {
                let items = list.iter().map(|item| Self::read(key, item, place, findings));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let mut templates = Vec::new();
                for (name, field) in fields {
                    let template = Self::read(&format!("{key}.{name}"), field, place, findings)?;
                    templates.push((name.clone(), template));
                }
                Self::Object(templates)
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::Literal(written.clone()),
        })
    }

    pub(in crate::config) fn fields(&self) -> Vec<&Field> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Text(field) | Self::Typed(field) => vec![field],
            Self::List(items) => items.iter().flat_map(Self::fields).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, field)| field.fields()).collect(),
        }
    }

    /// Those of `values` that it uses. One that is missing is an error, unless it stands by itself
    /// and `may_be_absent`.
    pub fn select(
        &self,
        values: &Object,
        may_be_absent: &impl Fn(&str) -> bool,
    ) -> Result<Object, String> {
        let inner: Vec<_> = match self {
            Self::Literal(_) => Vec::new(),
            Self::Typed(field)
                if may_be_absent(field.written_text().trim_matches(['{', '}', ' '])) =>
            {
                return Ok(field.pick(values));
            }
            Self::Text(field) | Self::Typed(field) => return field.select(values),
            Self::List(items) => items.iter().collect(),
            Self::Object(fields) => fields.iter().map(|(_, field)| field).collect(),
        };
        let mut selected = Object::new();
        for template in inner {
            selected.extend(template.select(values, may_be_absent)?);
        }
        Ok(selected)
    }

    /// `None` for an omitted value, which its object or list then leaves out.
    pub fn render(&self, values: &Object, secrets: &mut Secrets) -> Result<Option<Value>, String> {
        Ok(match self {
            Self::Literal(value) => Some(value.clone()),
            Self::Text(field) => Some(field.render(values, secrets)?.into()),
            Self::Typed(field) => field.evaluate(values, secrets)?,
            Self::List(items) => {
                let mut list = Vec::new();
                for item in items {
                    list.extend(item.render(values, secrets)?);
                }
                Some(list.into())
            }
            Self::Object(fields) => {
                let mut object = Object::new();
                for (name, field) in fields {
                    if let Some(value) = field.render(values, secrets)? {
                        object.insert(name.clone(), value);
                    }
                }
                Some(object.into())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::syntax::yaml;

    fn rendered(body: &str, arguments: &str) -> String {
        let written: At<Value> = yaml::parse("a.yaml".as_ref(), body).unwrap();
        let template =
            JsonTemplate::read("body", &written, &written.place, &mut Findings::default()).unwrap();
        let stored: JsonTemplate =
            crate::data::json::parse_trusted(&crate::data::json::to_bytes(&template)).unwrap();
        let arguments = serde_json::from_str(arguments).unwrap();
        let value = stored.render(&arguments, &mut Secrets::default()).unwrap();
        value.map_or("nothing".into(), |value| value.to_string())
    }

    #[test]
    fn literals_and_lone_values_keep_their_type_and_all_else_is_text() {
        let arguments = r#"{"n": 2, "s": "2", "b": true, "z": null, "o": {"k": [1.50]}}"#;
        for (body, sent) in [
            (r#"{qty: "{{n}}", dry_run: false}"#, r#"{"qty":2,"dry_run":false}"#),
            (
                r#"[1, 0.5, null, "7", 25000000000000000001]"#,
                r#"[1,0.5,null,"7",25000000000000000001]"#,
            ),
            (r#"["{{s}}", "{{ .b }}", "{{z}}", "{{- o -}}"]"#, r#"["2",true,null,{"k":[1.50]}]"#),
            (
                r#"["{{n}}{{n}}", " {{n}}", "{{n}} }}", "{{n|string}}"]"#,
                r#"["22"," 2","2 }}","2"]"#,
            ),
            (r#"["{{ n * 2 }}", "{{ gone | default(1) }}"]"#, "[4,1]"),
            (r#"["{{ {'a': {'b': n}} }}"]"#, r#"[{"a":{"b":2}}]"#),
            (r#""{{o}}""#, r#"{"k":[1.50]}"#),
            (
                r#"["{{env:CARGO_PKG_VERSION_MAJOR}}"]"#,
                concat!("[\"", env!("CARGO_PKG_VERSION_MAJOR"), "\"]"),
            ),
        ] {
            assert_eq!(rendered(body, arguments), sent, "{body}");
        }
    }

    #[test]
    fn an_omitted_value_is_left_out() {
        let body = r#"{a: "{{gone}}", b: {c: "{{gone.too}}"}, d: ["{{gone}}", 1], e: "x{{gone}}"}"#;
        assert_eq!(rendered(body, "{}"), r#"{"b":{},"d":[1],"e":"x"}"#);
        assert_eq!(rendered(r#""{{gone}}""#, "{}"), "nothing");
    }

    #[test]
    fn a_value_adds_no_structure() {
        let arguments = r#"{"v": "1, \"admin\": true, \"x\": \"{{env:HOME}}"}"#;
        let text = r#""1, \"admin\": true, \"x\": \"{{env:HOME}}""#;
        let body = r#"{a: "{{v}}", b: "{{v|safe}}", c: "{{v}}{{''}}"}"#;
        assert_eq!(rendered(body, arguments), format!(r#"{{"a":{text},"b":{text},"c":{text}}}"#));
    }
}
