//! The variables that a template uses, including those whose names Jinja cannot spell.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::super::template_values::BY_NAME;
use super::{FOR_PROMPTS, is_expression};

/// Jinja's own words and functions.
const RESERVED: [&str; 18] = [
    "true",
    "false",
    "none",
    "True",
    "False",
    "None",
    "not",
    "and",
    "or",
    "if",
    "else",
    "in",
    "is",
    "self",
    "range",
    "dict",
    "namespace",
    "debug",
];

static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r#"{BY_NAME}\[("(?:[^"\\]|\\.)*")\]"#)).expect("the pattern is valid")
});

/// What `name_or_difference` writes.
static AMBIGUOUS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r#"{BY_NAME}\["([\w-]+)"\] if {BY_NAME}\[[^}}]* else [\w-]+"#))
        .expect("the pattern is valid")
});

/// `text` as a string of Jinja's, which cannot be taken for a reference to a secret.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('{', "\\u007b")
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The expression that reads the variable of this name, whatever the name.
pub fn variable(name: &str) -> String {
    let is_ordinary = is_identifier(name) && !name.starts_with("__") && !RESERVED.contains(&name);
    if is_ordinary { name.to_owned() } else { quoted(name) }
}

pub(super) fn quoted(name: &str) -> String {
    format!("{BY_NAME}[{}]", literal(name))
}

/// `a-b` is a name to leather and a subtraction to Jinja. Only the values can tell which is meant.
pub(super) fn name_or_difference(name: &str) -> String {
    let named = quoted(name);
    let lacks_part: String =
        name.split('-').map(|part| format!(" or ({part}) is undefined")).collect();
    let either = format!("{named} if {named} is defined{lacks_part} else {name}");
    if is_expression(&either) { either } else { named }
}

/// Every name that it may read. With `nested`, a field is named as `a.b`.
pub(super) fn used(source: &str, nested: bool) -> BTreeSet<String> {
    let is_ours =
        |name: &str| ["__secrets", "__cell", BY_NAME, "range", "dict", "namespace"].contains(&name);
    let spelt = undeclared(source, nested).into_iter().filter(|name| !is_ours(name));
    let quoted =
        QUOTED.captures_iter(source).filter_map(|found| serde_json::from_str(&found[1]).ok());
    spelt.chain(quoted).collect()
}

/// The names that it uses and `is_known` denies. `a-b` counts once, unless it can be subtracted.
pub(super) fn unknown(
    source: &str,
    nested: bool,
    is_known: impl Fn(&str) -> bool,
) -> BTreeSet<String> {
    let all = used(source, false);
    let lacks_part =
        |name: &String| name.split('-').any(|part| all.contains(part) && !is_known(part));
    let ambiguous = AMBIGUOUS.captures_iter(source).map(|found| found[1].to_owned());
    let certain = used(&AMBIGUOUS.replace_all(source, "none"), nested);
    ambiguous.filter(lacks_part).chain(certain).filter(|name| !is_known(name)).collect()
}

/// Whether it computes a name. A cache key could then miss a variable that shapes the answer.
pub(super) fn hides_a_name(source: &str) -> bool {
    source.contains(BY_NAME)
        && undeclared(&QUOTED.replace_all(source, "none"), false).contains(BY_NAME)
}

fn undeclared(source: &str, nested: bool) -> BTreeSet<String> {
    crate::config::plan::slices::names_in(source, |source| {
        let template = FOR_PROMPTS.template_from_str(source);
        template.map(|template| template.undeclared_variables(nested)).unwrap_or_default()
    })
}
