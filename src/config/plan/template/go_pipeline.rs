//! The pipelines of Go's templates, such as `eq (index .labels 0) "bug"`, as Jinja's expressions.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex::Regex;

use super::names;

/// Bounds the depth of brackets too.
const MOST_TOKENS: usize = 200;

const FUNCTIONS: &str = "and, or, not, eq, ne, lt, le, gt, ge, len and index";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|`[^`]*`|\)(?:\.[\w-]+)*|[^\s"`|()]+|\S"#)
        .expect("the pattern is valid")
});

static PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:\.|(\$\w*)?((?:\.[\w-]+)*))$").expect("the pattern is valid")
});

type Tokens<'a> = Peekable<std::vec::IntoIter<&'a str>>;

/// What `.` and each `$name` stand for at one place in a template.
#[derive(Default)]
pub struct Scope {
    /// `None` while it is the template's own variables.
    pub dot: Option<String>,
    pub variables: Vec<(String, String)>,
}

/// One value, in two spellings: Go tests a missing value as false, where printing it is an error here.
pub struct Operand {
    pub needed: String,
    /// Is undefined, and no error, if any step to it is missing.
    pub optional: String,
}

enum Term {
    /// All the variables, which Jinja has no name for.
    Root,
    Text(String),
    Value(Operand),
}

impl Operand {
    pub fn of(expression: String) -> Self {
        Self { needed: expression.clone(), optional: expression }
    }

    pub fn or_none(&self) -> String {
        format!("({}|default(none))", self.optional)
    }

    fn step(&self, step: &str) -> Self {
        Self { needed: format!("{}{step}", self.needed), optional: self.or_none() + step }
    }
}

impl Term {
    fn operand(self) -> Result<Operand, String> {
        match self {
            Self::Root => Err("the variables can only be read one by one, as `.name`".into()),
            Self::Text(text) => Ok(Operand::of(names::literal(&text))),
            Self::Value(operand) => Ok(operand),
        }
    }
}

impl Scope {
    pub fn pipeline(&self, text: &str) -> Result<Operand, String> {
        let tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
        if tokens.len() + text.matches('.').count() > MOST_TOKENS {
            return Err("it is too long".into());
        }
        let mut tokens = tokens.into_iter().peekable();
        let value = self.commands(&mut tokens)?;
        match tokens.next() {
            Some(_) => Err("a `)` closes nothing".into()),
            None => value.operand(),
        }
    }

    pub fn variable(&self, name: &str) -> Result<String, String> {
        let found = self.variables.iter().rfind(|(declared, _)| declared == name);
        found.map(|(_, place)| place.clone()).ok_or_else(|| format!("`{name}` is not declared"))
    }

    fn commands(&self, tokens: &mut Tokens) -> Result<Term, String> {
        let mut value = self.command(tokens, None)?;
        while tokens.next_if_eq(&"|").is_some() {
            value = self.command(tokens, Some(value))?;
        }
        Ok(value)
    }

    /// What is piped in becomes the last argument.
    fn command(&self, tokens: &mut Tokens, piped: Option<Term>) -> Result<Term, String> {
        let function = tokens.next_if(|token| {
            names::is_identifier(token) && !["true", "false", "nil"].contains(token)
        });
        let mut arguments = Vec::new();
        while let Some(token) = tokens.next_if(|token| !token.starts_with(['|', ')'])) {
            arguments.push(self.term(token, tokens)?);
        }
        arguments.extend(piped);
        match function {
            Some("index") => self.index(arguments),
            Some(function) => call(function, arguments),
            None if arguments.len() > 1 => Err("only a function takes arguments".into()),
            None => arguments.pop().ok_or_else(|| "a value is missing".into()),
        }
    }

    fn term(&self, token: &str, tokens: &mut Tokens) -> Result<Term, String> {
        let constant = |text: &str| Ok(Term::Value(Operand::of(text.to_owned())));
        if let Some(path) = PATH.captures(token) {
            let start = match path.get(1).map(|name| name.as_str()) {
                Some("$") => None,
                Some(name) => Some(self.variable(name)?),
                None => self.dot.clone(),
            };
            let start = start.map_or(Term::Root, |place| Term::Value(Operand::of(place)));
            return self.fields(start, path.get(2).map_or("", |fields| fields.as_str()));
        }
        match token {
            "(" => {
                let value = self.commands(tokens)?;
                let closing = tokens.next().ok_or("a `(` is never closed")?;
                self.fields(value, &closing[1..])
            }
            "true" | "false" => constant(token),
            "nil" => constant("none"),
            _ if token.len() > 1 && token.starts_with('`') => {
                Ok(Term::Text(token.trim_matches('`').into()))
            }
            _ => match serde_json::from_str(token) {
                Ok(serde_json::Value::String(text)) => Ok(Term::Text(text)),
                Ok(serde_json::Value::Number(_)) => constant(&format!("({token})")),
                _ => Err(format!("`{token}` is no value; a variable is written as `.name`")),
            },
        }
    }

    /// Follows `.a.b`. A number picks from a list.
    fn fields(&self, start: Term, path: &str) -> Result<Term, String> {
        path.split('.').skip(1).try_fold(start, |value, name| match (value, name.parse::<u32>()) {
            (Term::Value(list), Ok(position)) => {
                Ok(Term::Value(list.step(&format!("[{position}]"))))
            }
            (value, _) => self.field(value, name),
        })
    }

    fn field(&self, value: Term, name: &str) -> Result<Term, String> {
        Ok(Term::Value(match value {
            // Inside a `range`, Jinja has a `loop` of its own.
            Term::Root if name == "loop" && self.dot.is_some() => Operand::of(names::quoted(name)),
            Term::Root => Operand::of(names::variable(name)),
            _ if names::is_identifier(name) => value.operand()?.step(&format!(".{name}")),
            _ => value.operand()?.step(&format!("[{}]", names::literal(name))),
        }))
    }

    fn index(&self, arguments: Vec<Term>) -> Result<Term, String> {
        let mut arguments = arguments.into_iter();
        let collection = arguments.next().ok_or("`index` needs a list or a map")?;
        arguments.try_fold(collection, |value, key| match key {
            Term::Text(name) => self.field(value, &name),
            key => Ok(Term::Value(value.operand()?.step(&format!("[{}]", key.operand()?.needed)))),
        })
    }
}

fn call(function: &str, arguments: Vec<Term>) -> Result<Term, String> {
    let operands: Vec<_> = arguments.into_iter().map(Term::operand).collect::<Result<_, _>>()?;
    let list = |operands: &[Operand], joint: &str| {
        operands.iter().map(Operand::or_none).collect::<Vec<_>>().join(joint)
    };
    let expression = match (function, operands.as_slice()) {
        ("and" | "or", [_, ..]) => list(&operands, &format!(" {function} ")),
        ("not", [value]) => format!("not {}", value.or_none()),
        ("eq", [value, others @ ..]) if !others.is_empty() => {
            format!("{} in [{}]", value.or_none(), list(others, ", "))
        }
        ("ne", [_, _]) => list(&operands, " != "),
        ("lt", [left, right]) => format!("{} < {}", left.needed, right.needed),
        ("le", [left, right]) => format!("{} <= {}", left.needed, right.needed),
        ("gt", [left, right]) => format!("{} > {}", left.needed, right.needed),
        ("ge", [left, right]) => format!("{} >= {}", left.needed, right.needed),
        ("len", [value]) => format!("{}|length", value.needed),
        _ if FUNCTIONS.split([',', ' ']).any(|known| known == function) => {
            return Err(format!("`{function}` cannot take {} argument(s)", operands.len()));
        }
        _ => {
            return Err(format!(
                "`{function}` does not carry over, so write it in Jinja; the functions are {FUNCTIONS}"
            ));
        }
    };
    Ok(Term::Value(Operand::of(format!("({expression})"))))
}
