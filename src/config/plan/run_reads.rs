//! Which parts of `run` a tool's templates read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::template::Field;

const PARTS: [&str; 3] = ["id", "item_id", "payload"];

/// By itself, `run` is an argument like any other.
static A_PART: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\brun\s*[.\[]").expect("the pattern is valid"));

static ALLOWS_ABSENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{[{%][^}]*\b(default|if|or)\b").expect("the pattern is valid"));

/// Part of the store's format. Paths are such as `payload.org`, and empty for all of `run`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunReads {
    paths: BTreeSet<String>,
    /// Those for whose absence no template provides.
    pub needed: BTreeSet<String>,
}

impl RunReads {
    /// `None` if they read none.
    pub(in crate::config) fn of(fields: &[&Field]) -> Result<Option<Self>, String> {
        let mut reads = Self::default();
        let reading = fields.iter().filter(|field| field.variables().contains("run"));
        if !reading.clone().any(|field| A_PART.is_match(field.written_text())) {
            return Ok(None);
        }
        for field in reading {
            for name in field.paths() {
                let Some(path) = name.strip_prefix("run.").or((name == "run").then_some("")) else {
                    continue;
                };
                let part = path.split('.').next().unwrap_or_default();
                if !part.is_empty() && !PARTS.contains(&part) {
                    return Err(format!(
                        "a template uses `{name}`; there are `run.payload`, `run.item_id` and `run.id`"
                    ));
                }
                if path.contains('.') && !ALLOWS_ABSENCE.is_match(field.written_text()) {
                    reads.needed.insert(path.to_owned());
                }
                reads.paths.insert(path.to_owned());
            }
        }
        Ok(Some(reads))
    }

    /// Whether it reads that, something in it, or something that holds it.
    pub fn includes(&self, wanted: &[&str]) -> bool {
        let overlaps =
            |path: &String| path.split('.').zip(wanted).all(|(one, other)| one == *other);
        self.paths.iter().any(|path| path.is_empty() || overlaps(path))
    }
}
