//! One of a harness's own tools, as an agent grants it: `edit`, or `bash(git diff:*)`.

use serde::{Deserialize, Serialize};

/// Each has a meaning in one harness's rules.
const SPECIAL: [char; 7] = ['*', '?', '(', ')', ',', '\\', '\n'];

/// The tool's name is in lower case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Grant(String);

/// The one command that a grant of `bash` is for.
pub struct GrantedCommand<'a> {
    pub words: &'a str,
    pub takes_more: bool,
}

impl Grant {
    pub(in crate::config) fn read(written: &str) -> Result<Self, &'static str> {
        let Some((tool, rest)) = written.split_once('(') else {
            return Ok(Self(written.to_lowercase()));
        };
        if !tool.eq_ignore_ascii_case("bash") {
            return Err("names a command, as only `bash` can");
        }
        let inside = rest.strip_suffix(')').ok_or("lacks its closing bracket")?.trim();
        let start = inside.strip_suffix(":*").or(inside.strip_suffix(" *"));
        let words = start.unwrap_or(inside).trim();
        if words.is_empty() || words.contains(SPECIAL) {
            return Err(
                "must be `bash(COMMAND)` or `bash(COMMAND:*)`, with none of * ? ( ) , \\ in COMMAND",
            );
        }
        Ok(Self(format!("bash({words}{})", if start.is_some() { ":*" } else { "" })))
    }

    pub fn tool(&self) -> &str {
        self.0.split('(').next().unwrap_or_default()
    }

    /// `None` if the whole tool is granted.
    pub fn command(&self) -> Option<GrantedCommand<'_>> {
        let inside = self.0.strip_prefix("bash(")?.strip_suffix(')')?;
        let start = inside.strip_suffix(":*");
        Some(GrantedCommand { words: start.unwrap_or(inside), takes_more: start.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_plain_words_with_or_without_more() {
        for (written, read) in [
            ("Edit", "edit"),
            ("Bash(git log -S:*)", "bash(git log -S:*)"),
            ("bash( git diff * )", "bash(git diff:*)"),
            ("bash(npm run test:unit)", "bash(npm run test:unit)"),
        ] {
            assert_eq!(Grant::read(written).unwrap().0, read);
        }
        for written in ["bash()", "bash(*)", "bash(:*)", "bash(ls", "bash(a),Edit(b)", "edit(a)"] {
            assert!(Grant::read(written).is_err(), "{written}");
        }
    }
}
