//! A tool's parameters as one plain object, since hosted servers refuse any other root.
//!
//! The object has the properties of every alternative, and requires what all of them require.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::config::References;
use crate::data::json::Object;
use crate::provider::wire::list;

const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const OTHERS_REFUSED: [&str; 4] = ["$ref", "not", "enum", "const"];

/// References can double at each step.
const MOST_PARTS: usize = 256;

/// An MCP server chooses the schema, so what is copied from it has a bound too.
const MOST_COPIED_BYTES: usize = 256 * 1024;

pub fn for_tool(schema: &Value) -> Object {
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let mut is_plain = true;
    for key in COMBINATIONS.into_iter().chain(OTHERS_REFUSED) {
        is_plain &= root.shift_remove(key).is_none();
    }
    root.insert("type".into(), "object".into());
    if is_plain {
        return root;
    }
    let references = References::within(schema);
    let shape = Reader { references, path: Vec::new(), parts_left: MOST_PARTS }.shape(schema);
    let mut room = MOST_COPIED_BYTES;
    let property = |Property { name, form, .. }| match form {
        Form::One(only) => (name, only.clone()),
        several => (name, several.written(&mut room)),
    };
    root.insert("properties".into(), shape.properties.into_iter().map(property).collect());
    if !shape.required.is_empty() {
        root.insert("required".into(), shape.required.into());
    }
    if !shape.notes.is_empty() {
        root.insert("description".into(), shape.notes.join("\n").into());
    }
    mend_references(&mut root, schema);
    root
}

/// The schemas that one property is given.
#[derive(PartialEq)]
enum Form<'a> {
    One(&'a Value),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<'a> Form<'a> {
    fn and(self, other: Self) -> Self {
        let parts = |form| if let Self::All(parts) = form { parts } else { vec![form] };
        Self::joined(parts(self), parts(other), Self::All)
    }

    fn or(self, other: Self) -> Self {
        let parts = |form| if let Self::Any(parts) = form { parts } else { vec![form] };
        Self::joined(parts(self), parts(other), Self::Any)
    }

    fn joined(mut parts: Vec<Self>, mut more: Vec<Self>, join: fn(Vec<Self>) -> Self) -> Self {
        more.retain(|part| !parts.contains(part));
        parts.extend(more);
        <[Self; 1]>::try_from(parts).map_or_else(join, |[only]| only)
    }

    fn only_value(&self) -> Option<&'a Value> {
        match self {
            Self::One(schema) => match list(&schema["enum"]) {
                [only] => Some(only),
                _ => schema.get("const"),
            },
            Self::All(parts) => parts.iter().find_map(Self::only_value),
            Self::Any(_) => None,
        }
    }

    fn written(&self, room: &mut usize) -> Value {
        let mut each = |parts: &[Self]| parts.iter().map(|part| part.written(room)).collect();
        match self {
            Self::Any(parts) => json!({"anyOf": Value::Array(each(parts))}),
            Self::All(parts) => all_of(each(parts)),
            Self::One(_) if *room == 0 => json!({}),
            Self::One(schema) => {
                *room = room.saturating_sub(schema.to_string().len());
                (*schema).clone()
            }
        }
    }
}

/// One schema if no keywords clash, since more servers understand that.
fn all_of(parts: Vec<Value>) -> Value {
    // What these mean depends on the keywords beside them.
    const RELATIVE: [&str; 3] = ["additionalProperties", "unevaluatedProperties", "$ref"];
    let mut merged = Object::new();
    for (key, value) in parts.iter().filter_map(Value::as_object).flatten() {
        let earlier = merged.insert(key.clone(), value.clone());
        if RELATIVE.contains(&key.as_str()) || earlier.is_some_and(|earlier| earlier != *value) {
            return json!({"allOf": parts});
        }
    }
    merged.into()
}

struct Property<'a> {
    name: &'a str,
    form: Form<'a>,
    /// Some alternative says nothing of it, so `form` need not hold.
    is_partial: bool,
}

#[derive(Default)]
struct Shape<'a> {
    properties: Vec<Property<'a>>,
    required: Vec<&'a str>,
    /// Descriptions, and in words what the plain object no longer says.
    notes: Vec<String>,
    /// It refers back to a schema that it is a part of.
    is_circular: bool,
}

impl<'a> Shape<'a> {
    fn has(&self, name: &str) -> bool {
        self.properties.iter().any(|own| own.name == name)
    }

    /// Adds `new`, or what `join` makes of it and the property of its name.
    fn add(&mut self, new: Property<'a>, join: fn(Property<'a>, Property<'a>) -> Property<'a>) {
        match self.properties.iter().position(|own| own.name == new.name) {
            Some(position) => {
                let own = self.properties.remove(position);
                self.properties.insert(position, join(own, new));
            }
            None => self.properties.push(new),
        }
    }

    fn and(&mut self, other: Self) {
        self.is_circular |= other.is_circular;
        for property in other.properties {
            self.add(property, |own, new| Property {
                name: own.name,
                is_partial: own.is_partial && new.is_partial,
                form: if own.is_partial || new.is_partial {
                    own.form.or(new.form)
                } else {
                    own.form.and(new.form)
                },
            });
        }
        for name in other.required {
            if !self.required.contains(&name) {
                self.required.push(name);
            }
        }
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    fn one_of(alternatives: Vec<Self>) -> Self {
        let mut any = Self::default();
        let mut lines = Vec::new();
        for (number, alternative) in alternatives.into_iter().enumerate() {
            lines.push(format!("- {}", alternative.in_words()));
            if number == 0 {
                any.required.clone_from(&alternative.required);
            }
            any.required.retain(|name| alternative.required.contains(name));
            for own in &mut any.properties {
                own.is_partial |= !alternative.has(own.name);
            }
            for mut property in alternative.properties {
                property.is_partial |= number > 0 && !any.has(property.name);
                any.add(property, |own, new| Property {
                    name: own.name,
                    is_partial: own.is_partial || new.is_partial,
                    form: own.form.or(new.form),
                });
            }
        }
        if lines.len() > 1 {
            any.notes
                .push(format!("Give the arguments in one of these forms:\n{}", lines.join("\n")));
        }
        any
    }

    fn in_words(&self) -> String {
        let word = |Property { name, form, .. }: &Property| match form.only_value() {
            Some(value) => format!("{name} = {value}"),
            None if self.required.contains(name) => (*name).to_owned(),
            None => format!("{name} (optional)"),
        };
        let unlisted = self.required.iter().filter(|name| !self.has(name));
        let listed = self.properties.iter().map(word);
        let words: Vec<_> = listed.chain(unlisted.map(|name| (*name).to_owned())).collect();
        let words = if words.is_empty() { "no more".into() } else { words.join(", ") };
        self.notes.iter().fold(words, |words, note| format!("{words}. {note}"))
    }
}

struct Reader<'a> {
    references: References<'a>,
    /// The schemas that are being read, from the root down.
    path: Vec<&'a Value>,
    parts_left: usize,
}

impl<'a> Reader<'a> {
    fn shape(&mut self, schema: &'a Value) -> Shape<'a> {
        let Some(left) = self.parts_left.checked_sub(1) else { return Shape::default() };
        self.parts_left = left;
        if self.path.iter().any(|outer| std::ptr::eq(*outer, schema)) {
            return Shape { is_circular: true, ..Shape::default() };
        }
        self.path.push(schema);
        let property = |(name, form): (&'a String, _)| Property {
            name,
            form: Form::One(form),
            is_partial: false,
        };
        let properties = schema["properties"].as_object().into_iter().flatten();
        let mut shape = Shape {
            properties: properties.map(property).collect(),
            required: list(&schema["required"]).iter().filter_map(Value::as_str).collect(),
            notes: schema["description"].as_str().map(str::to_owned).into_iter().collect(),
            is_circular: false,
        };
        for part in self.references.target(schema).into_iter().chain(list(&schema["allOf"])) {
            shape.and(self.shape(part));
        }
        for choice in ["anyOf", "oneOf"] {
            // Arguments are always an object, so an alternative such as `null` never applies.
            let can_apply =
                |part: &&Value| part["type"].as_str().is_none_or(|kind| kind == "object");
            let alternatives = list(&schema[choice]).iter().filter(can_apply);
            let shapes = alternatives.map(|part| self.shape(part));
            shape.and(Shape::one_of(shapes.filter(|one| !one.is_circular).collect()));
        }
        self.path.pop();
        shape
    }
}

fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8().ok()?)
}

/// Moves what references lead to in the removed alternatives to `$defs`.
fn mend_references(root: &mut Object, original: &Value) {
    let mut wanted = Vec::new();
    for value in root.values_mut() {
        redirect(value, &mut wanted);
    }
    let mut moved = HashSet::new();
    let mut room = MOST_COPIED_BYTES;
    while let Some(reference) = wanted.pop() {
        if !moved.insert(reference.clone()) {
            continue;
        }
        let found = target(original, &reference).filter(|_| room > 0);
        let mut definition = found.cloned().unwrap_or_else(|| json!({}));
        room = room.saturating_sub(definition.to_string().len());
        redirect(&mut definition, &mut wanted);
        if let Value::Object(definitions) = root.entry("$defs").or_insert_with(|| json!({})) {
            definitions.insert(moved_name(&reference), definition);
        }
    }
}

fn redirect(value: &mut Value, wanted: &mut Vec<String>) {
    if let Some(Value::String(reference)) = value.get_mut("$ref")
        && COMBINATIONS.iter().any(|key| reference.starts_with(&format!("#/{key}/")))
    {
        let moved = format!("#/$defs/{}", moved_name(reference));
        wanted.push(std::mem::replace(reference, moved));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redirect(item, wanted)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redirect(field, wanted)),
        _ => {}
    }
}

fn moved_name(reference: &str) -> String {
    format!("moved_{}", &crate::data::digest::of(reference.as_bytes())[..8])
}
