//! Reading hand-written files, and YAML values that remember where they were written.

use std::cell::RefCell;
use std::fmt;
use std::io::Read as _;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer as _};
use serde::{Deserialize, Deserializer};

use super::problem::{Place, Problem};
use crate::data::text;

thread_local! {
    /// The file being parsed. Serde has no way to hand it to `At`.
    static FILE: RefCell<Place> = RefCell::new(Place::of_file(Path::new("")));
    /// That file's text, while it is being parsed.
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A file's text, with Unix line ends.
pub fn read(path: &Path, limit: usize) -> Result<String, Problem> {
    let place = Place::of_file(path);
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| place.problem(format!("cannot read the file: {error}")))?;
    if bytes.len() > limit {
        return Err(
            place.problem(format!("the file is over {limit} bytes (limits.definition_bytes)"))
        );
    }
    let text = text::decode(&bytes)
        .ok_or_else(|| place.problem("the file is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a file that is no definition. One that is empty, or all comments, has no keys.
pub fn read_yaml<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Problem> {
    let text = read(path, crate::data::limits::Limits::default().definition_bytes)?;
    let says_nothing =
        |line: &str| matches!(line.trim(), "" | "---") || line.trim().starts_with('#');
    if text.lines().all(says_nothing) { Ok(T::default()) } else { parse(path, &text) }
}

pub fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Problem> {
    let place = Place::of_file(path);
    FILE.set(place.clone());
    TEXT.set(text.to_owned());
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    TEXT.take();
    parsed.map_err(|error| {
        let place = place.at(error.location().map_or(1, |location| location.line().max(1)));
        match error.without_snippet() {
            serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
                let hint = text::suggestion(field, expected.iter().copied());
                place.problem(format!("unknown key `{field}`{hint}"))
            }
            error => {
                let message = error.to_string();
                let message =
                    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
                let message = in_plain_words(message);
                match key_path(&track.path()) {
                    key if key.is_empty() => place.problem(message),
                    key => place.problem_with(&key, message),
                }
            }
        }
    })
}

/// What is written at `location` in the file being parsed.
pub(super) fn text_at(location: serde_saphyr::Location) -> String {
    let start = location.span().byte_offset().unwrap_or_default() as usize;
    let length = location.span().byte_len().unwrap_or_default() as usize;
    TEXT.with_borrow(|text| text.get(start..start + length).unwrap_or_default().to_owned())
}

fn in_plain_words(message: &str) -> &str {
    let translations = [
        ("expected string scalar", r#"must be text; put a value that starts with {{ in "quotes""#),
        ("expected sequence start", "must be a list, such as [a, b]"),
        ("expected mapping start", "must be a mapping, such as {key: value}"),
        ("invalid i64", "must be a whole number, without quotes"),
        ("invalid u32", "must be a whole number from 0, without quotes"),
        ("invalid u64", "must be a whole number from 0, without quotes"),
        ("budget breached", "the file is too large or too deep, with its aliases expanded"),
        ("cannot deserialize null", "has no value"),
        ("unexpected end of input", "the file is empty, or ends too soon"),
    ];
    translations
        .into_iter()
        .find(|(jargon, _)| message.contains(jargon))
        .map_or(message, |(_, plain)| plain)
}

/// For a key whose absence turns something off: written with no value, it is more likely a slip.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// `a.b`, without list positions or the `value` field that `At` adds.
fn key_path(path: &serde_path_to_error::Path) -> String {
    let keys = path.iter().filter_map(|segment| match segment {
        serde_path_to_error::Segment::Map { key } if key != "value" => Some(key.as_str()),
        _ => None,
    });
    keys.collect::<Vec<_>>().join(".")
}

/// A value and where it was written.
#[derive(Debug, Clone)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::<T>::deserialize(deserializer)?;
        let place = FILE.with_borrow(|file| file.at(spanned.referenced.line()));
        Ok(Self { value: spanned.value, place })
    }
}

/// A list, or a lone value that stands for a list of one.
#[derive(Debug, Clone)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("one value or a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(text.into_deserializer()).map(|one| vec![one])
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(|one| vec![one])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData)).map(Self)
    }
}

/// A mapping, or a string as its short form.
#[derive(Debug, Clone)]
pub enum TextOr<T> {
    Text(String),
    Keys(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a mapping")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Keys)
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}

/// A mapping, or `true` or `false` as its short form. An untagged enum would not say which key is
/// misspelt.
#[derive(Debug, Clone)]
pub enum FlagOr<T> {
    Flag(bool),
    Keys(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FlagOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = FlagOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false or a mapping")
            }

            fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
                Ok(FlagOr::Flag(flag))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(FlagOr::Keys)
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}
