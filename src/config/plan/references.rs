//! Where the references within one JSON Schema lead.

use std::collections::HashMap;

use reqwest::Url;
use serde_json::Value;

/// Each name holds a copy of the `$id` above it, and an MCP server chooses both.
const LONGEST_ID: usize = 1024;

#[derive(Default)]
pub struct References<'a> {
    /// By `$id` and by anchor.
    named: HashMap<Url, &'a Value>,
    /// The whole address of each schema's `$ref`.
    wanted: HashMap<*const Value, Url>,
}

impl<'a> References<'a> {
    pub fn within(root: &'a Value) -> Self {
        let base = Url::parse("schema:///").expect("the URL is valid");
        let mut references = Self::default();
        references.named.insert(base.clone(), root);
        references.read(root, &base);
        references
    }

    fn read(&mut self, schema: &'a Value, base: &Url) {
        let id = schema["$id"].as_str().and_then(|id| base.join(id).ok());
        let id = id.filter(|id| id.as_str().len() <= LONGEST_ID);
        let base = id.as_ref().unwrap_or(base);
        let anchors = ["$anchor", "$dynamicAnchor"]
            .into_iter()
            .filter_map(|key| base.join(&format!("#{}", schema[key].as_str()?)).ok());
        for mut name in anchors.chain(id.clone()) {
            if name.fragment() == Some("") {
                name.set_fragment(None);
            }
            self.named.entry(name).or_insert(schema);
        }
        if let Some(wanted) = schema["$ref"].as_str().and_then(|to| base.join(to).ok()) {
            self.wanted.insert(schema, wanted);
        }
        match schema {
            Value::Array(items) => items.iter().for_each(|item| self.read(item, base)),
            Value::Object(fields) => fields.values().for_each(|field| self.read(field, base)),
            _ => {}
        }
    }

    /// What the `$ref` of `schema`, which is a part of the root, leads to.
    pub fn target(&self, schema: &Value) -> Option<&'a Value> {
        let wanted = self.wanted.get(&std::ptr::from_ref(schema))?;
        self.named.get(wanted).copied().or_else(|| {
            let pointer = percent_encoding::percent_decode_str(wanted.fragment()?);
            let mut resource = wanted.clone();
            resource.set_fragment(None);
            self.named.get(&resource)?.pointer(&pointer.decode_utf8().ok()?)
        })
    }
}
