//! Definitions of one kind, by name.

use std::collections::BTreeMap;

use super::problem::Problem;
use super::yaml::At;
use crate::data::text;

pub struct Catalogue<T> {
    kind: &'static str,
    entries: BTreeMap<String, At<T>>,
}

impl<T> Catalogue<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, entries: BTreeMap::new() }
    }

    pub fn add(&mut self, name: &At<String>, value: T) -> Result<(), Problem> {
        if name.trim().is_empty() {
            return Err(name.place.problem_with("name", "must not be empty"));
        }
        if let Some(first) = self.entries.get(name.as_str()) {
            let message =
                format!("the {} `{}` is also defined at {}", self.kind, name.value, first.place);
            return Err(name.place.problem_with("name", message));
        }
        self.entries.insert(name.value.clone(), At { value, place: name.place.clone() });
        Ok(())
    }

    /// Looks up a name that was written under `key`.
    pub fn get(&self, key: &str, name: &At<String>) -> Result<&T, Problem> {
        self.entries.get(name.as_str()).map(|entry| &entry.value).ok_or_else(|| {
            let hint = text::suggestion(name, self.entries.keys().map(String::as_str));
            name.place
                .problem_with(key, format!("there is no {} `{}`{hint}", self.kind, name.value))
        })
    }

    pub fn get_mut(&mut self, key: &str, name: &At<String>) -> Result<&mut T, Problem> {
        self.get(key, name)?;
        Ok(&mut self.entries.get_mut(name.as_str()).expect("it was just found").value)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        self.entries.iter().map(|(name, entry)| (name, &entry.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut().map(|entry| &mut entry.value)
    }

    pub fn into_map(self) -> BTreeMap<String, T> {
        self.entries.into_iter().map(|(name, entry)| (name, entry.value)).collect()
    }
}
