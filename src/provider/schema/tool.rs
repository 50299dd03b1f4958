//! A tool's parameters as one plain object, since hosted servers refuse any other root.
//!
//! The object has the properties of every alternative, and requires what all of them require.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::data::json::Object;
use crate::provider::wire::{list, text};

const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const OTHERS_REFUSED: [&str; 4] = ["$ref", "not", "enum", "const"];

/// References can form a cycle, or double at each step.
const MOST_PARTS: usize = 256;

/// An MCP server chooses the schema, so what is copied from it has a bound too.
const MOST_MOVED_BYTES: usize = 256 * 1024;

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
    let shape = Reader { root: schema, parts_left: MOST_PARTS }.shape(schema);
    let property = |(name, forms): (&str, Vec<&Value>)| match forms[..] {
        [only] => (name.to_owned(), only.clone()),
        _ => (name.to_owned(), json!({"anyOf": forms})),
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

#[derive(Default)]
struct Shape<'a> {
    /// Each with the schemas that the alternatives give it.
    properties: Vec<(&'a str, Vec<&'a Value>)>,
    required: Vec<&'a str>,
    /// Descriptions, and in words what the plain object no longer says.
    notes: Vec<String>,
}

impl<'a> Shape<'a> {
    fn forms_of(&mut self, name: &'a str) -> &mut Vec<&'a Value> {
        let known = self.properties.iter().position(|(own, _)| *own == name);
        let position = known.unwrap_or(self.properties.len());
        if known.is_none() {
            self.properties.push((name, Vec::new()));
        }
        &mut self.properties[position].1
    }

    /// Both must hold, so either one's schema for a property allows all that is valid.
    fn and(&mut self, other: Self) {
        for (name, forms) in other.properties {
            let own = self.forms_of(name);
            if own.iter().all(|form| form.as_object().is_none_or(Object::is_empty)) {
                *own = forms;
            }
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
            for (name, forms) in alternative.properties {
                let own = any.forms_of(name);
                let new: Vec<_> = forms.into_iter().filter(|form| !own.contains(form)).collect();
                own.extend(new);
            }
        }
        if lines.len() > 1 {
            any.notes
                .push(format!("Give the arguments in one of these forms:\n{}", lines.join("\n")));
        }
        any
    }

    fn in_words(&self) -> String {
        let word = |name: &str, forms: &[&Value]| match forms {
            [only] if only.get("const").is_some() => format!("{name} = {}", only["const"]),
            [only] if list(&only["enum"]).len() == 1 => format!("{name} = {}", only["enum"][0]),
            _ if self.required.contains(&name) => name.to_owned(),
            _ => format!("{name} (optional)"),
        };
        let is_listed = |name: &str| self.properties.iter().any(|(own, _)| *own == name);
        let unlisted = self.required.iter().filter(|name| !is_listed(name));
        let listed = self.properties.iter().map(|(name, forms)| word(name, forms));
        let words: Vec<_> = listed.chain(unlisted.map(|name| (*name).to_owned())).collect();
        let words = if words.is_empty() { "no more".into() } else { words.join(", ") };
        self.notes.iter().fold(words, |words, note| format!("{words}. {note}"))
    }
}

struct Reader<'a> {
    root: &'a Value,
    parts_left: usize,
}

impl<'a> Reader<'a> {
    fn shape(&mut self, schema: &'a Value) -> Shape<'a> {
        let Some(left) = self.parts_left.checked_sub(1) else { return Shape::default() };
        self.parts_left = left;
        let properties = schema["properties"].as_object().into_iter().flatten();
        let mut shape = Shape {
            properties: properties.map(|(name, form)| (name.as_str(), vec![form])).collect(),
            required: list(&schema["required"]).iter().filter_map(Value::as_str).collect(),
            notes: schema["description"].as_str().map(str::to_owned).into_iter().collect(),
        };
        for part in
            target(self.root, text(&schema["$ref"])).into_iter().chain(list(&schema["allOf"]))
        {
            shape.and(self.shape(part));
        }
        for choice in ["anyOf", "oneOf"] {
            // Arguments are always an object, so an alternative such as `null` never applies.
            let can_apply =
                |part: &&Value| part["type"].as_str().is_none_or(|kind| kind == "object");
            let alternatives = list(&schema[choice]).iter().filter(can_apply);
            shape.and(Shape::one_of(alternatives.map(|part| self.shape(part)).collect()));
        }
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
    let mut room = MOST_MOVED_BYTES;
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
