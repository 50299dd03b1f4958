//! minijinja does not count `body` among the variables of `body[1:]`.

use std::collections::{BTreeSet, HashSet};

/// What `undeclared` finds in `source`, with what is sliced there.
pub fn names_in(source: &str, undeclared: impl Fn(&str) -> HashSet<String>) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(undeclared(source));
    let indexed = as_indexes(source);
    if indexed != source {
        names.extend(undeclared(&indexed));
    }
    names
}

/// Turns `a[1:]` into `a[1 or 0]`, which names the same variables.
fn as_indexes(source: &str) -> String {
    let mut indexed = String::new();
    let mut open = Vec::new();
    for letter in source.chars() {
        let is_in_index = open.last() == Some(&'[');
        let lacks_bound = || {
            let before = indexed.trim_end();
            before.ends_with(" or") || (letter == ':' && before.ends_with('['))
        };
        if is_in_index && ":]".contains(letter) && lacks_bound() {
            indexed.push('0');
        }
        match letter {
            '[' | '{' => open.push(letter),
            ']' | '}' => _ = open.pop(),
            _ => {}
        }
        if is_in_index && letter == ':' { indexed += " or " } else { indexed.push(letter) }
    }
    indexed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_sliced_is_named() {
        let environment = minijinja::Environment::new();
        let undeclared = |source: &str| {
            let template = environment.template_from_str(source);
            template.map(|template| template.undeclared_variables(false)).unwrap_or_default()
        };
        for source in [
            "{{ a.x[1:] }} {{ b[ : c] }}",
            "See [this: {{ a[::-1] }} {{ b[c[0]:][:] }}",
            "{% if a[{'k': b}.k:c:2] in [] %}{% endif %}",
        ] {
            assert_eq!(Vec::from_iter(names_in(source, undeclared)), ["a", "b", "c"], "{source}");
        }
    }
}
