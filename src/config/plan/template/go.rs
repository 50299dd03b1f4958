//! Go's template actions, as Jinja's statements.

use std::sync::LazyLock;

use regex::Regex;

use super::go_pipeline::{Operand, Scope};

static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:(?<key>\$\w+)\s*,\s*)?(?<name>\$\w+)\s*(?<sign>:?=)")
        .expect("the pattern is valid")
});

pub enum Action {
    Print(String),
    Statements(Vec<String>),
}

/// Takes a template's actions in their order.
#[derive(Default)]
pub struct Translator {
    scope: Scope,
    blocks: Vec<Block>,
    /// Jinja's `if` has no scope, so each variable gets a name of its own.
    locals: usize,
}

/// An `if`, `with` or `range` whose `end` is still to come.
struct Block {
    keyword: &'static str,
    offset: usize,
    outer_dot: Option<String>,
    /// How many variables there were before it, and after its own declaration.
    outer_variables: usize,
    own_variables: usize,
    has_else: bool,
    /// It came as `else if`, and so shares the `end` of the block around it.
    is_chained: bool,
}

impl Translator {
    /// Outside a block, these words are ordinary variables.
    pub fn claims(&self, action: &str) -> bool {
        !self.blocks.is_empty() && ["else", "end", "break", "continue"].contains(&action)
    }

    pub fn unclosed(&self) -> Option<(usize, &str)> {
        let block = self.blocks.iter().rfind(|block| !block.is_chained)?;
        Some((block.offset, block.keyword))
    }

    pub fn translate(&mut self, action: &str, offset: usize) -> Result<Action, String> {
        let statements = match split_keyword(action) {
            _ if action.starts_with("/*") && action.ends_with("*/") => Vec::new(),
            ("end", "") => self.end(),
            ("else", rest) => self.otherwise(rest, offset)?,
            ("if", rest) => self.open("if", rest, offset, false)?,
            ("with", rest) => self.open("with", rest, offset, false)?,
            ("range", rest) => self.open("range", rest, offset, false)?,
            _ if DECLARATION.is_match(action) => self.evaluate(action)?.0,
            _ => return Ok(Action::Print(self.scope.pipeline(action)?.needed)),
        };
        Ok(Action::Statements(statements))
    }

    fn open(
        &mut self,
        keyword: &'static str,
        pipeline: &str,
        offset: usize,
        is_chained: bool,
    ) -> Result<Vec<String>, String> {
        let outer_dot = self.scope.dot.clone();
        let outer_variables = self.scope.variables.len();
        let statements = if keyword == "range" {
            vec![self.iterate(pipeline)?]
        } else {
            let (mut statements, value) = self.evaluate(pipeline)?;
            statements.push(format!("if {}", value.or_none()));
            if keyword == "with" {
                let dot = self.new_local();
                statements.push(format!("set {dot} = {}", value.optional));
                self.scope.dot = Some(dot);
            }
            statements
        };
        // A loop's variables have no value in its `else`.
        let own_variables =
            if keyword == "range" { outer_variables } else { self.scope.variables.len() };
        self.blocks.push(Block {
            keyword,
            offset,
            outer_dot,
            outer_variables,
            own_variables,
            has_else: false,
            is_chained,
        });
        Ok(statements)
    }

    fn iterate(&mut self, pipeline: &str) -> Result<String, String> {
        let declared = DECLARATION.captures(pipeline);
        let start = declared.as_ref().map_or(0, |found| found.get_match().end());
        let collection = self.scope.pipeline(&pipeline[start..])?.or_none();
        let key = self.new_local();
        let element = self.new_local();
        if let Some(found) = declared {
            if &found["sign"] == "=" {
                return Err("a `range` needs variables of its own; write `:=`".into());
            }
            let variables = &mut self.scope.variables;
            variables.extend(found.name("key").map(|name| (name.as_str().into(), key.clone())));
            variables.push((found["name"].into(), element.clone()));
        }
        let statement = format!("for {key}, {element} in {collection}|__pairs");
        self.scope.dot = Some(element);
        Ok(statement)
    }

    /// A pipeline's value, and the statements that store it if it starts with `$name :=` or `$name =`.
    fn evaluate(&mut self, pipeline: &str) -> Result<(Vec<String>, Operand), String> {
        let Some(found) = DECLARATION.captures(pipeline) else {
            return Ok((Vec::new(), self.scope.pipeline(pipeline)?));
        };
        if found.name("key").is_some() {
            return Err("only `range` declares two variables".into());
        }
        let name = &found["name"];
        let value = self.scope.pipeline(&pipeline[found.get_match().end()..])?.optional;
        // In a cell, since what Jinja sets inside a loop is lost after it.
        let statement = if &found["sign"] == ":=" {
            let cell = self.new_local();
            self.scope.variables.push((name.into(), format!("{cell}.value")));
            format!("set {cell} = __cell(value={value})")
        } else {
            let place = self.scope.variable(name)?;
            if !place.ends_with(".value") {
                return Err(format!("`{name}` belongs to a `range`, and cannot be set"));
            }
            format!("set {place} = {value}")
        };
        Ok((vec![statement], Operand::of(self.scope.variable(name)?)))
    }

    fn otherwise(&mut self, rest: &str, offset: usize) -> Result<Vec<String>, String> {
        let block = self.blocks.last_mut().ok_or("no `if`, `with` or `range` is open")?;
        if std::mem::replace(&mut block.has_else, true) {
            return Err(format!("its `{}` has had an `else`", block.keyword));
        }
        self.scope.dot = block.outer_dot.clone();
        self.scope.variables.truncate(block.own_variables);
        let chained = match split_keyword(rest) {
            ("", "") => Vec::new(),
            ("if", pipeline) => self.open("if", pipeline, offset, true)?,
            ("with", pipeline) => self.open("with", pipeline, offset, true)?,
            _ => return Err("only `if` or `with` can follow `else`".into()),
        };
        Ok([vec!["else".to_owned()], chained].concat())
    }

    fn end(&mut self) -> Vec<String> {
        let mut statements = Vec::new();
        while let Some(block) = self.blocks.pop() {
            statements.push(if block.keyword == "range" { "endfor" } else { "endif" }.to_owned());
            self.scope.dot = block.outer_dot;
            self.scope.variables.truncate(block.outer_variables);
            if !block.is_chained {
                break;
            }
        }
        statements
    }

    fn new_local(&mut self) -> String {
        self.locals += 1;
        format!("__go{}", self.locals)
    }
}

fn split_keyword(action: &str) -> (&str, &str) {
    let end = action.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(action.len());
    (&action[..end], action[end..].trim_start())
}
