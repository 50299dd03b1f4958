//! Reading the types of keys from a file's tree, and saying in plain words what does not fit.

use std::cell::Cell;
use std::fmt::Display;
use std::slice;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer as _, Visitor};

use super::tree::{Node, Shape};
use super::yaml_json;
use crate::data::text;

thread_local! {
    /// The line of the value that is about to be read. Serde has no way to hand it to `At`.
    pub static LINE: Cell<u64> = const { Cell::new(0) };
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Misfit(pub Box<Details>);

#[derive(Debug, Default)]
pub struct Details {
    pub message: String,
    pub line: Option<u64>,
    /// The keys that lead to the value, the innermost first.
    pub keys: Vec<String>,
    /// The message names a key, and needs no path to it.
    pub is_whole: bool,
}

impl Misfit {
    fn new(message: &str) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    pub(super) fn at(mut self, node: &Node) -> Self {
        self.0.line.get_or_insert(node.line);
        self
    }

    pub(super) fn under(mut self, key: &Node) -> Self {
        self.0.keys.extend(key.text().map(str::to_owned));
        self
    }
}

impl de::Error for Misfit {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(&message.to_string())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let hint = text::suggestion(field, expected.iter().copied());
        let mut misfit = Self::new(&format!("unknown key `{field}`{hint}"));
        misfit.0.is_whole = true;
        misfit
    }
}

type Result<T> = std::result::Result<T, Misfit>;

pub fn read<'de, S: DeserializeSeed<'de>>(seed: S, node: &Node) -> Result<S::Value> {
    LINE.set(node.line);
    seed.deserialize(node).map_err(|misfit| misfit.at(node))
}

/// JSON has no infinity.
pub fn finite(number: f64) -> Result<f64> {
    let too_large = || Misfit::new("is not a finite number; put text in quotes");
    number.is_finite().then_some(number).ok_or_else(too_large)
}

impl Node {
    pub(super) fn as_text(&self) -> Result<&str> {
        self.text().ok_or_else(|| match self.shape {
            Shape::Null => Misfit::new("has no value"),
            _ => Misfit::new(r#"must be text; put a value that starts with {{ in "quotes""#),
        })
    }

    /// `least` words the limit for the error.
    fn as_whole<T: TryFrom<i128>>(&self, least: &str) -> Result<T> {
        let number = match self.shape {
            Shape::Whole(number) => number.try_into().ok(),
            _ => None,
        };
        number.ok_or_else(|| Misfit::new(&format!("must be a whole number{least}, without quotes")))
    }

    fn as_entries(&self) -> Result<Entries<'_>> {
        match &self.shape {
            Shape::Mapping(entries) => Ok(Entries { left: entries.iter(), current: None }),
            _ => Err(Misfit::new("must be a mapping, such as {key: value}")),
        }
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.shape {
            Shape::Null => visitor.visit_unit(),
            Shape::Flag(flag) => visitor.visit_bool(*flag),
            Shape::Whole(number) => match i64::try_from(*number) {
                Ok(number) => visitor.visit_i64(number),
                Err(_) => visitor.visit_i128(*number),
            },
            Shape::Float(number) => visitor.visit_f64(finite(*number)?),
            Shape::Text(text) => visitor.visit_str(text),
            Shape::List(_) => self.deserialize_seq(visitor),
            Shape::Mapping(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.shape {
            Shape::Flag(flag) => visitor.visit_bool(flag),
            _ => Err(Misfit::new("must be true or false, without quotes")),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_i64(self.as_whole("")?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u32(self.as_whole(" from 0")?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.as_whole(" from 0")?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.shape {
            Shape::Whole(number) => visitor.visit_f64(number as f64),
            Shape::Float(number) => visitor.visit_f64(number),
            _ => Err(Misfit::new("must be a number, without quotes")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.as_text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.shape {
            Shape::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.shape {
            Shape::List(items) => visitor.visit_seq(Items(items.iter())),
            _ => Err(Misfit::new("must be a list, such as [a, b]")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self.as_entries()?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == yaml_json::NAME {
            return visitor.visit_newtype_struct(yaml_json::of(self)?).map_err(de::Error::custom);
        }
        visitor.visit_newtype_struct(self)
    }

    /// Every enum in a file is a choice of words.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(self.as_text()?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i128 u8 u16 u128 f32 char bytes byte_buf unit unit_struct tuple tuple_struct
    }
}

struct Items<'a>(slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Misfit;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| read(seed, item)).transpose()
    }
}

struct Entries<'a> {
    left: slice::Iter<'a, (Node, Node)>,
    current: Option<&'a (Node, Node)>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Misfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.current = self.left.next();
        self.current.map(|(key, _)| read(seed, key)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (key, value) = self.current.ok_or_else(|| Misfit::new("has no key"))?;
        read(seed, value).map_err(|misfit| misfit.under(key))
    }
}
