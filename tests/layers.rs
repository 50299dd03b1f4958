//! No module imports one above it. Each list is lowest first.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

const TOP: &str = "system data sandbox config run telemetry process store broker provider harness workspace \
    access tool route worker trial api cli fuzz simulation";
const WORKER: &str = "request_error concern lifecycle plans budgets hides queues base observe outbox journal \
    executor scheduler health waits intake fleet upkeep inspect control erase reload trial";
const CONFIG: &str = "syntax plan settings definitions load cases describe tests";

fn pattern(written: &str) -> Regex {
    Regex::new(written).unwrap()
}

static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(crate::|(?:super::)+)((?:\w+::)*)(\{[^;]*\}|\w+|\*)"));
static NAME_IN_BRACES: LazyLock<Regex> = LazyLock::new(|| pattern(r"[{,]\s*(\w+)"));
static NESTED_BRACES: LazyLock<Regex> = LazyLock::new(|| pattern(r"::\{[^{}]*\}"));
static INLINE_MODULE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?ms)^(pub )?mod \w+ \{$.*?^\}"));

/// The first two parts of every path that `source` spells from `crate` or `super`, made absolute.
fn imports(module: &[&str], source: &str) -> Vec<Vec<String>> {
    let inline_modules: Vec<_> = INLINE_MODULE.find_iter(source).map(|it| it.range()).collect();
    let mut imports = Vec::new();
    for found in PATH.captures_iter(source) {
        let position = found.get_match().start();
        // `pub(in crate::config)` imports nothing.
        if source[..position].ends_with("pub(in ") {
            continue;
        }
        let is_inline = inline_modules.iter().any(|module| module.contains(&position));
        let depth = match &found[1] {
            "crate::" => 0,
            supers => module.len() + usize::from(is_inline) - supers.matches("super").count(),
        };
        let start = module.iter().take(depth).copied().chain(found[2].split_terminator("::"));
        let start: Vec<_> = start.map(String::from).collect();
        let end = NESTED_BRACES.replace_all(&found[3], "");
        let names: Vec<_> = if end.starts_with('{') {
            NAME_IN_BRACES.captures_iter(&end).map(|name| name[1].to_owned()).collect()
        } else {
            vec![end.into_owned()]
        };
        for name in names {
            imports.push(start.iter().cloned().chain([name]).take(2).collect());
        }
    }
    imports
}

/// What is in no list, such as a name that a folder's `mod.rs` re-exports, is above all the rest.
fn rank(layers: &str, name: &str) -> usize {
    layers.split(' ').position(|layer| layer == name).unwrap_or(usize::MAX)
}

fn faults(module: &[&str], source: &str) -> Vec<String> {
    let inner_layers = match module {
        ["worker", _, ..] => Some(WORKER),
        ["config", _, ..] => Some(CONFIG),
        _ => None,
    };
    if rank(TOP, module[0]) == usize::MAX
        || inner_layers.is_some_and(|layers| rank(layers, module[1]) == usize::MAX)
    {
        return vec!["is in no layer".into()];
    }
    // These hold the whole of their folder.
    let is_topmost = matches!(module, ["worker", "reload" | "trial"] | ["config", "tests", ..]);
    let is_upward = |import: &Vec<String>| match inner_layers {
        Some(layers) if import[0] == module[0] => {
            let part = import.get(1).map_or("", String::as_str);
            !is_topmost && rank(layers, part) > rank(layers, module[1])
        }
        _ => rank(TOP, &import[0]) > rank(TOP, module[0]),
    };
    let upward = imports(module, source).into_iter().filter(is_upward);
    upward.map(|import| format!("imports {}", import.join("::"))).collect()
}

#[test]
fn no_module_imports_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut all_faults = Vec::new();
    for entry in walkdir::WalkDir::new(&root) {
        let file = entry.unwrap().into_path();
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(module) = name.strip_suffix(".rs") else { continue };
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let module: Vec<_> = module.split('/').filter(|part| *part != "mod").collect();
        for fault in faults(&module, &std::fs::read_to_string(&file).unwrap()) {
            all_faults.push(format!("src/{name} {fault}"));
        }
    }
    assert!(all_faults.is_empty(), "{}", all_faults.join("\n"));
}

#[test]
fn an_upward_import_is_found_however_it_is_spelt() {
    for (module, source, expected) in [
        ("run/step", "use crate::store::Store;", "imports store::Store"),
        ("run/step", "use crate::{data::{json, text}, worker};", "imports worker"),
        ("run/step", "let x = super::super::api::f();", "imports api::f"),
        (
            "worker/journal/writer",
            "use crate::worker::scheduler::Scheduler;",
            "imports worker::scheduler",
        ),
        ("worker/outbox", "use super::{plans::Plans, Worker};", "imports worker::Worker"),
        ("config/syntax/yaml", "use crate::config::Plan;", "imports config::Plan"),
        ("worker/loose", "", "is in no layer"),
        ("worker/intake/consume", "use super::Intake; use crate::worker::queues::Queues;", ""),
        ("worker/health", "mod tests {\n    use super::*;\n}", ""),
    ] {
        let module: Vec<_> = module.split('/').collect();
        assert_eq!(faults(&module, source).join(", "), expected, "{source}");
    }
}
