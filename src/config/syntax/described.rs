//! How the values of this folder appear in the JSON Schemas of `currier describe`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::values::{Bytes, Span, Within};
use super::yaml::{At, FlagOr, OneOrMany, TextOr};

/// schemars leaves out serde's aliases. Each pair is an alias and its key.
pub fn with_aliases(schema: &mut Schema, aliases: &[(&str, &str)]) {
    let Some(properties) = schema.get_mut("properties") else { return };
    for (alias, key) in aliases {
        properties[alias] = properties[key].clone();
    }
}

macro_rules! described {
    ($([$($generics:tt)*] $type:ty => |$generator:pat_param| $schema:expr;)*) => {
        $(impl<$($generics)*> JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        })*
    };
}

described! {
    [T: JsonSchema] At<T> => |generator| if T::schema_name() == String::schema_name() {
        // YAML's other scalars are read as their text.
        json_schema!({"type": ["string", "number", "boolean"]})
    } else {
        generator.subschema_for::<T>()
    };
    [T: JsonSchema] OneOrMany<T> => |generator| json_schema!({"anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()]});
    [T: JsonSchema] TextOr<T> => |generator| json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]});
    [T: JsonSchema] FlagOr<T> => |generator| json_schema!({"anyOf": [{"type": "boolean"}, generator.subschema_for::<T>()]});
    [const MIN: u32, const MAX: u32] Within<MIN, MAX> => |_| json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX});
    [] Span => |_| json_schema!({"anyOf": [{"type": "string"}, {"const": 0}], "examples": ["250ms", "90s", "1h30m", "7d"]});
    [] Bytes => |_| json_schema!({"type": ["string", "integer"], "examples": [4096, "64KiB", "16MiB"]});
}
